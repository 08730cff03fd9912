//! Generates the gRPC services from the `.proto` files, so that no method is listed by hand.
//! `src/services.rs` describes what each generated method calls.

use std::{env, error::Error, fmt::Write, fs, path::PathBuf};

use heck::ToSnakeCase;
use prost_reflect::{DescriptorPool, MethodDescriptor, ServiceDescriptor};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let contract = env::var("DEP_RUNSTEAD_PROTO_CONTRACT")?;
    println!("cargo::rerun-if-changed={contract}");
    let pool = DescriptorPool::decode(&fs::read(contract)?[..])?;

    let mut code = String::new();
    let mut routes = String::new();
    for service in pool.services() {
        let name = service.name();
        let stub = format!("runstead_client::stubs::{}_server::{name}", name.to_snake_case());
        writeln!(code, "#[tonic::async_trait]\nimpl {stub} for Services {{")?;
        for method in service.methods() {
            code += &method_code(&service, &method)?;
        }
        writeln!(code, "}}")?;
        writeln!(
            routes,
            ".add_service({stub}Server::new(services.clone()).max_decoding_message_size(REQUEST_BYTES))"
        )?;
    }
    writeln!(code, "fn own_routes(services: &Services) -> Routes {{ Routes::default(){routes} }}")?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("services.rs"), code)?;
    Ok(())
}

/// The source of one method of a service's trait.
fn method_code(service: &ServiceDescriptor, method: &MethodDescriptor) -> Result<String> {
    let name = method.name();
    let call = call_code(service, method)?;
    let mut request = method.input().name().to_owned();
    let mut open = "open";
    if method.is_client_streaming() {
        request = format!("Streaming<{request}>");
        open = "open_stream";
    }
    let mut response = method.output().name().to_owned();
    let mut code = String::new();
    let answer = if method.is_server_streaming() {
        writeln!(code, "type {name}Stream = Responses<{response}>;")?;
        response = format!("Self::{name}Stream");
        format!(
            "let responses = access.during({call}).await; answer(responses.map(|responses| access.guard(responses)))"
        )
    } else if method.input().get_field_by_name("options").is_some() {
        format!("answer({call}.await)")
    } else {
        format!("answer(access.during({call}).await)")
    };
    writeln!(
        code,
        "async fn {}(&self, request: Request<{request}>) -> Answer<{response}> {{
            let (access, request) = {open}(request)?;
            {answer}
        }}",
        name.to_snake_case()
    )?;
    Ok(code)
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
        return Ok(format!("self.runtime.{own}.{}(&access.caller, request)", name.to_snake_case()));
    };
    let id_field = match id.strip_prefix('{').and_then(|id| id.strip_suffix('}')) {
        Some(field) => format!("|request| &request.{field}, "),
        None => String::new(),
    };
    Ok(format!(
        "self.runtime.{kind}.send(&access.caller, request, {id_field}runstead_domain::{kind}::Command::{name})"
    ))
}
