//! A test that generates `docs/api.md` from the comments and options in the `.proto` files, and checks that
//! the page is current.

#![allow(clippy::unwrap_used)]

use std::fmt::Write;

use prost_reflect::{
    EnumDescriptor, FieldDescriptor, FileDescriptor, Kind, MessageDescriptor, MethodDescriptor,
};
use runstead_proto::{json::POOL, rpc::METHODS, word};

const OPENING: &str = "# API reference

This page is generated from [the `.proto` files](../proto/runstead/v1), by `UPDATE_DOCS=1 cargo test --workspace --lib reference`. A method is `/runstead.v1.SERVICE/METHOD` over gRPC, and `/v1/SERVICE/METHOD` [over HTTP](http.md). It needs one of the [permissions](operations.md#profiles-and-tokens) that are named with it.
";

fn comment(file: &FileDescriptor, path: &[i32]) -> String {
    let mut locations = file.file_descriptor_proto().source_code_info.iter().flat_map(|info| &info.location);
    let text =
        locations.find(|location| location.path == path).map_or("", |location| location.leading_comments());
    text.split_whitespace().collect::<Vec<_>>().join(" ").replace('|', "\\|")
}

fn link(name: &str) -> String {
    format!("[{name}](#{})", name.to_lowercase())
}

fn type_of(field: &FieldDescriptor) -> String {
    let name = match field.kind() {
        Kind::Message(entry) if field.is_map() => {
            return format!("map of {}", type_of(&entry.map_entry_value_field()));
        }
        Kind::Message(message) if message.name() == "Timestamp" => "time".to_owned(),
        Kind::Message(message) => link(message.name()),
        Kind::Enum(words) => link(words.name()),
        scalar => format!("{scalar:?}"),
    };
    match field.containing_oneof() {
        _ if field.is_list() => format!("list of {name}"),
        Some(oneof) if oneof.is_synthetic() => format!("optional {name}"),
        Some(oneof) => format!("{name}, one of `{}`", oneof.name()),
        None => name,
    }
}

fn method_row(method: &MethodDescriptor) -> String {
    let path = format!("/{}/{}", method.parent_service().full_name(), method.name());
    let permissions = METHODS.iter().find(|known| known.path == path).unwrap().permissions;
    let words: Vec<_> = permissions.iter().map(|permission| word(*permission)).collect();
    let needs = if words.is_empty() { "any token".to_owned() } else { words.join(", ") };
    let side = |message: MessageDescriptor, label: &str, streams: bool| {
        format!("[{label}{}](#{})", if streams { "s" } else { "" }, message.name().to_lowercase())
    };
    let input = side(method.input(), "request", method.is_client_streaming());
    let output = side(method.output(), "response", method.is_server_streaming());
    format!(
        "| `{}` | {input}, {output} | {needs} | {} |\n",
        method.name(),
        comment(&method.parent_file(), method.path())
    )
}

/// A heading, a comment, and a line for each member.
fn entry(name: &str, about: String, members: impl Iterator<Item = (String, String)>) -> String {
    let members: String = members
        .map(|(member, about)| format!("- {member}{}{about}\n", if about.is_empty() { "" } else { ". " }))
        .collect();
    format!("\n### {name}\n\n{about}\n{}{members}", if members.is_empty() { "" } else { "\n" })
}

fn message_entry(message: MessageDescriptor) -> String {
    let file = message.parent_file();
    let fields = message
        .fields()
        .map(|field| (format!("`{}`: {}", field.name(), type_of(&field)), comment(&file, field.path())));
    entry(message.name(), comment(&file, message.path()), fields)
}

fn enum_entry(words: EnumDescriptor) -> String {
    let file = words.parent_file();
    let zero = words.default_value();
    let plain = |name: &str| {
        format!("`{}`", name.trim_start_matches(zero.name().trim_end_matches("UNSPECIFIED")).to_lowercase())
    };
    entry(
        words.name(),
        comment(&file, words.path()),
        words.values().map(|value| (plain(value.name()), comment(&file, value.path()))),
    )
}

fn page() -> String {
    let mut page = OPENING.to_owned();
    for service in POOL.services() {
        let about = comment(&service.parent_file(), service.path());
        write!(
            page,
            "\n## {}\n\n{about}\n\n| Method | Messages | Needs | Does |\n|---|---|---|---|\n",
            service.name()
        )
        .unwrap();
        page.extend(service.methods().map(|method| method_row(&method)));
    }
    for file in POOL.files().filter(|file| file.package_name() == "runstead.v1") {
        write!(page, "\n## {}\n", file.name().trim_start_matches("runstead/v1/")).unwrap();
        page.extend(file.messages().map(message_entry).chain(file.enums().map(enum_entry)));
    }
    page
}

#[test]
fn the_reference_page_is_what_the_contract_says() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/api.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, page()).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == page(),
        "docs/api.md is stale; its first lines say how to write it again"
    );
}
