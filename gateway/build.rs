//! Generates a handler for each gRPC method from the `.proto` files, so that no method is listed by hand.
//! `src/services.rs` describes what each handler calls.

use std::{env, error::Error, fmt::Write, fs, path::PathBuf};

use heck::ToSnakeCase;
use prost_reflect::{DescriptorPool, MethodDescriptor, ServiceDescriptor};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let contract = env::var("DEP_RUNSTEAD_PROTO_CONTRACT")?;
    println!("cargo::rerun-if-changed={contract}");
    let pool = DescriptorPool::decode(&fs::read(contract)?[..])?;

    let mut handlers = String::new();
    for service in pool.services() {
        for method in service.methods() {
            writeln!(
                handlers,
                "({}::METHOD.path, {}),",
                method.input().name(),
                handler_code(&service, &method)?
            )?;
        }
    }
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("handlers.rs"), format!("vec![{handlers}]"))?;
    Ok(())
}

/// The source of a method's `Handler`.
fn handler_code(service: &ServiceDescriptor, method: &MethodDescriptor) -> Result<String> {
    let is_command = method.input().get_field_by_name("options").is_some();
    let (variant, read, write) = match (method.is_client_streaming(), method.is_server_streaming()) {
        (false, false) if is_command => ("Command", "decode(input)?", "erase"),
        (false, false) => ("Unary", "decode(input)?", "erase"),
        (false, true) => ("ServerStreaming", "decode(input)?", "erase_each"),
        (true, false) => ("ClientStreaming", "decode_each(input)", "erase"),
        (true, true) => ("Streaming", "decode_each(input)", "erase_each"),
    };
    let call = call_code(service, method)?;
    Ok(format!(
        "Handler::{variant}(|runtime, caller, input| Box::pin(async move {{
            let request = {read};
            Ok({write}({call}.await?))
        }}))"
    ))
}

/// The source of the expression that does a method's work, which is a future.
fn call_code(service: &ServiceDescriptor, method: &MethodDescriptor) -> Result<String> {
    let option =
        method.parent_pool().get_extension_by_name("runstead.v1.target_stream").ok_or("no target_stream")?;
    let options = method.options();
    let target = options.get_extension(&option);
    let name = method.name();
    let Some((kind, id)) = target.as_str().and_then(|target| target.split_once('/')) else {
        let own = service.name().trim_end_matches("Service").to_snake_case();
        return Ok(format!("runtime.{own}.{}(caller, request)", name.to_snake_case()));
    };
    let id_field = match id.strip_prefix('{').and_then(|id| id.strip_suffix('}')) {
        Some(field) => format!("|request| &request.{field}, "),
        None => String::new(),
    };
    Ok(format!("runtime.{kind}.send(caller, request, {id_field}runstead_domain::{kind}::Command::{name})"))
}
