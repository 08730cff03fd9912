//! Compiles the `.proto` files with protox, so that building needs no `protoc`. Besides the types, it
//! writes the lists that `src/rpc.rs`, `src/command.rs` and `src/wire.rs` expand.

use std::{env, error::Error, fmt::Write, fs, path::PathBuf};

use prost::Message;
use prost_reflect::{DescriptorPool, MethodDescriptor, Value, prost_types::FileDescriptorSet};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const PACKAGE: &str = "runstead.v1";

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=runstead");
    let mut files = Vec::new();
    for entry in fs::read_dir("runstead/v1")? {
        files.push(entry?.path());
    }
    files.sort();
    let mut compiler = protox::Compiler::new(["."])?;
    compiler.include_imports(true).include_source_info(true).open_files(files)?;

    let out = PathBuf::from(env::var("OUT_DIR")?);
    let contract = out.join("contract.bin");
    fs::write(&contract, compiler.encode_file_descriptor_set())?;
    println!("cargo::metadata=contract={}", contract.display());

    let pool = compiler.descriptor_pool();
    fs::write(out.join("rpc.rs"), method_list(&pool)?)?;
    fs::write(out.join("command.rs"), command_list(&pool)?)?;
    fs::write(out.join("wire.rs"), message_list(&pool))?;

    let mut descriptors = compiler.file_descriptor_set();
    for file in &mut descriptors.file {
        // Every start of the program decodes these, and Google's comments are long.
        if file.package() != PACKAGE {
            file.source_code_info = None;
        }
    }
    fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;
    write_types(descriptors)
}

fn methods(pool: &DescriptorPool) -> Vec<MethodDescriptor> {
    let mut methods = Vec::new();
    for service in pool.services() {
        methods.extend(service.methods());
    }
    methods
}

/// The value of one of the options in `rpc_options.proto`.
fn option(method: &MethodDescriptor, name: &str) -> Result<Value> {
    let extension = method.parent_pool().get_extension_by_name(&format!("{PACKAGE}.{name}"));
    let extension = extension.ok_or_else(|| format!("there is no option {name}"))?;
    Ok(method.options().get_extension(&extension).into_owned())
}

fn flag(method: &MethodDescriptor, name: &str) -> Result<bool> {
    Ok(option(method, name)? == Value::Bool(true))
}

/// The Rust path of an enum's value: `PERMISSION_USE_TOOLS` gives `Permission::UseTools`.
fn variant(pool: &DescriptorPool, enum_name: &str, value: &Value) -> Result<String> {
    let values = pool.get_enum_by_name(&format!("{PACKAGE}.{enum_name}")).ok_or("an enum is missing")?;
    let value = value.as_enum_number().and_then(|number| values.get_value(number));
    let mut name = String::new();
    for word in value.ok_or("an option has an unknown value")?.name().split('_') {
        name += &word[..1];
        name += &word[1..].to_lowercase();
    }
    Ok(name.replacen(enum_name, &format!("{enum_name}::"), 1))
}

/// A command is a method whose request has the field `options`, which carries the command's id.
fn is_command(method: &MethodDescriptor) -> bool {
    method.input().get_field_by_name("options").is_some()
}

/// The call of `methods!` in `src/rpc.rs`, with each method's types and options.
fn method_list(pool: &DescriptorPool) -> Result<String> {
    let mut list = String::new();
    for method in methods(pool) {
        let path = format!("/{}/{}", method.parent_service().full_name(), method.name());
        let mut permissions = Vec::new();
        for permission in option(&method, "permission")?.as_list().unwrap_or_default() {
            permissions.push(variant(pool, "Permission", permission)?);
        }
        if permissions.is_empty() != flag(&method, "any_token")? {
            return Err(format!("{path} must have either the option `permission` or `any_token`").into());
        }
        let is_unary = !method.is_client_streaming() && !method.is_server_streaming();
        writeln!(
            list,
            "{request} => {response} {unary} {command}, Method {{
                path: {path:?},
                permissions: &[{permissions}],
                run_token: {run_token},
                is_client_streaming: {is_client_streaming},
                needs_store: {needs_store},
                is_safe_to_repeat: {is_safe_to_repeat},
                needs_command_id: {needs_command_id},
            }};",
            request = method.input().name(),
            response = method.output().name(),
            unary = if is_unary { "[Unary]" } else { "[]" },
            command = if is_command(&method) { "[options]" } else { "[]" },
            permissions = permissions.join(", "),
            run_token = variant(pool, "RunTokenUse", &option(&method, "run_token")?)?,
            is_client_streaming = method.is_client_streaming(),
            needs_store = !flag(&method, "needs_no_store")?,
            is_safe_to_repeat = !flag(&method, "unsafe_to_repeat")?,
            needs_command_id = !flag(&method, "needs_no_command_id")?,
        )?;
    }
    Ok(format!("methods! {{ {list} }}"))
}

/// The call of `commands!` in `src/command.rs`. `as NAME` marks a command that can be pipelined.
fn command_list(pool: &DescriptorPool) -> Result<String> {
    let pipelined = pool.get_message_by_name("runstead.v1.PipelinedCommand").ok_or("no PipelinedCommand")?;
    let mut list = String::new();
    for method in methods(pool).into_iter().filter(is_command) {
        write!(list, "{} => {}", method.input().name(), method.output().name())?;
        if pipelined.fields().any(|field| field.kind().as_message() == Some(&method.input())) {
            write!(list, " as {}", method.name())?;
        }
        list += ",\n";
    }
    Ok(format!("commands! {{ {list} }}"))
}

/// The call of `messages!` in `src/wire.rs`.
fn message_list(pool: &DescriptorPool) -> String {
    let mut names = Vec::new();
    for file in pool.files().filter(|file| file.package_name() == PACKAGE) {
        names.extend(file.messages().map(|message| message.name().to_owned()));
    }
    format!("messages!({});", names.join(" "))
}

fn write_types(descriptors: FileDescriptorSet) -> Result<()> {
    prost_build::Config::new()
        .bytes(["."])
        // A retry is compared with the original by its bytes, so equal maps must encode alike.
        .btree_map(["."])
        // Unboxed, these would make every event and row of every kind as large as a task.
        .boxed(".runstead.v1.Event.kind.board")
        .boxed(".runstead.v1.Event.kind.workflow")
        .boxed(".runstead.v1.Event.kind.schedule")
        .boxed(".runstead.v1.Event.kind.connection")
        .boxed(".runstead.v1.Event.kind.server")
        .boxed(".runstead.v1.SessionEvent.kind.connection_shown")
        .boxed(".runstead.v1.SettingsEvent.kind.catalog_saved")
        .boxed(".runstead.v1.Row.value.connection")
        .boxed(".runstead.v1.Row.value.server")
        .boxed(".runstead.v1.Row.value.catalog_entry")
        .boxed(".runstead.v1.Row.value.task")
        .boxed(".runstead.v1.Row.value.workflow")
        .boxed(".runstead.v1.Row.value.node")
        .boxed(".runstead.v1.Row.value.schedule")
        .boxed(".runstead.v1.Task.node")
        .enum_attribute(
            ".runstead.v1.Permission",
            "#[derive(borsh::BorshSerialize, borsh::BorshDeserialize)] #[borsh(use_discriminant = true)]",
        )
        .enable_type_names()
        .extern_path(".runstead.v1.Frames", "crate::Frames")
        .compile_fds(descriptors)?;
    Ok(())
}
