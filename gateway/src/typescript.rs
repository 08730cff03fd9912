//! A test that generates the dashboard's TypeScript types for the API's JSON, and checks that they are
//! current.

#![allow(clippy::unwrap_used)]

use prost_reflect::{EnumDescriptor, FieldDescriptor, Kind, MessageDescriptor};
use runstead_proto::json::POOL;

const OPENING: &str =
    "// Generated from the .proto files, by `UPDATE_DOCS=1 cargo test --workspace --lib typescript`.\n";

fn type_of(field: &FieldDescriptor) -> String {
    let name = match field.kind() {
        Kind::Message(entry) if field.is_map() => {
            return format!("{{ [key: string]: {} }}", type_of(&entry.map_entry_value_field()));
        }
        Kind::Message(message) if message.name() != "Timestamp" => message.name().to_owned(),
        Kind::Enum(words) => words.name().to_owned(),
        Kind::Message(_) | Kind::String | Kind::Bytes => "string".to_owned(),
        Kind::Bool => "boolean".to_owned(),
        _ => "number".to_owned(),
    };
    if field.is_list() { format!("{name}[]") } else { name }
}

fn interface(message: MessageDescriptor) -> String {
    let field = |field: FieldDescriptor| match (field.containing_oneof(), field.supports_presence()) {
        (Some(_), _) => format!(" {}?: {};", field.name(), type_of(&field)),
        (None, true) => format!(" {}: {} | null;", field.name(), type_of(&field)),
        (None, false) => format!(" {}: {};", field.name(), type_of(&field)),
    };
    format!("export interface {} {{{} }}\n", message.name(), message.fields().map(field).collect::<String>())
}

fn union(words: EnumDescriptor) -> String {
    let prefix_bytes = words.default_value().name().len() - "UNSPECIFIED".len();
    let all: Vec<_> =
        words.values().map(|value| format!("{:?}", value.name()[prefix_bytes..].to_lowercase())).collect();
    format!("export type {} = {};\n", words.name(), all.join(" | "))
}

fn module() -> String {
    let mut text = OPENING.to_owned();
    for file in POOL.files().filter(|file| file.package_name() == "runstead.v1") {
        text.extend(file.messages().map(interface).chain(file.enums().map(union)));
    }
    text += "export interface Methods {\n";
    for method in POOL.services().flat_map(|service| Vec::from_iter(service.methods())) {
        let service = method.parent_service();
        let input = method.input();
        let output = method.output();
        text +=
            &format!("  \"{}/{}\": [{}, {}];\n", service.name(), method.name(), input.name(), output.name());
    }
    text + "}\n"
}

#[test]
fn the_dashboards_types_are_what_the_contract_says() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/web/src/api/v1.ts");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, module()).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == module(),
        "v1.ts is stale; its first line says how to write it again"
    );
}
