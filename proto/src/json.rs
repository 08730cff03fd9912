//! The JSON form of any message, for `--json`, exports and HTTP.
//!
//! It differs from the canonical protobuf mapping where that is awkward to script against: keys are
//! snake_case, enums are plain lower-case words, and 64-bit integers are numbers. The canonical
//! spellings are read too.

use std::sync::LazyLock;

use base64::{Engine, prelude::BASE64_STANDARD};
use prost::Name;
use prost_reflect::{
    DescriptorPool, DynamicMessage, EnumDescriptor, FieldDescriptor, Kind, MapKey, MessageDescriptor,
    ReflectMessage, Value,
};
use prost_types::Timestamp;
use serde_json::{Map, Value as Json};

use crate::{DESCRIPTORS, Result, v1::Error};

const TIMESTAMP: &str = "google.protobuf.Timestamp";

#[doc(hidden)]
pub static POOL: LazyLock<DescriptorPool> =
    LazyLock::new(|| DescriptorPool::decode(DESCRIPTORS).expect("the build script wrote valid descriptors"));

/// What to do with fields that hold their default.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Defaults {
    Omit,
    /// Every key is always there, with `null` for an absent message.
    Keep,
}

fn descriptor<M: Name>() -> MessageDescriptor {
    POOL.get_message_by_name(&M::full_name()).expect("generated types have descriptors")
}

pub fn to_json<M: Name>(message: &M, defaults: Defaults) -> Map<String, Json> {
    let dynamic = DynamicMessage::decode(descriptor::<M>(), message.encode_to_vec().as_slice());
    object(&dynamic.expect("a message matches its own descriptor"), defaults)
}

/// Refuses unknown keys, so that nothing is dropped silently.
pub fn from_json<M: Name + Default>(json: &Json) -> Result<M> {
    let dynamic = parse_message(&descriptor::<M>(), json).map_err(Error::invalid)?;
    dynamic.transcode_to().map_err(|cause| Error::invalid(cause.to_string()))
}

/// [`to_json`] for a message whose type is known only at run time.
#[doc(hidden)]
pub fn object(message: &DynamicMessage, defaults: Defaults) -> Map<String, Json> {
    let mut object = Map::new();
    for field in message.descriptor().fields() {
        let is_set = message.has_field(&field);
        if !is_set && (defaults == Defaults::Omit || field.containing_oneof().is_some()) {
            continue;
        }
        let is_absent = !is_set && field.supports_presence();
        let json =
            if is_absent { Json::Null } else { print(&message.get_field(&field), &field.kind(), defaults) };
        object.insert(field.name().to_owned(), json);
    }
    object
}

fn print(value: &Value, kind: &Kind, defaults: Defaults) -> Json {
    match value {
        Value::Bool(value) => (*value).into(),
        Value::I32(value) => (*value).into(),
        Value::I64(value) => (*value).into(),
        Value::U32(value) => (*value).into(),
        Value::U64(value) => (*value).into(),
        Value::F32(value) => (*value).into(),
        Value::F64(value) => (*value).into(),
        Value::String(value) => value.as_str().into(),
        Value::Bytes(value) => BASE64_STANDARD.encode(value).into(),
        Value::EnumNumber(number) => {
            let word = kind.as_enum().and_then(|descriptor| word(descriptor, *number));
            word.map_or((*number).into(), Json::from)
        }
        Value::Message(message) if message.descriptor().full_name() == TIMESTAMP => {
            message.transcode_to::<Timestamp>().map_or(Json::Null, |time| time.to_string().into())
        }
        Value::Message(message) => object(message, defaults).into(),
        Value::List(items) => items.iter().map(|item| print(item, kind, defaults)).collect(),
        Value::Map(entries) => {
            let mut entries: Vec<_> =
                entries.iter().filter_map(|(key, item)| Some((key.as_str()?, item))).collect();
            entries.sort_by_key(|(key, _)| *key);
            entries.into_iter().map(|(key, item)| (key, print(item, kind, defaults))).collect()
        }
    }
}

/// An enum's value without its prefix and in lower case: `TURN_STATUS_RUNNING` is `running`. The prefix
/// is taken from the zero value, which `buf lint` requires to be `PREFIX_UNSPECIFIED`.
fn word(descriptor: &EnumDescriptor, number: i32) -> Option<String> {
    let zero = descriptor.default_value();
    let prefix = zero.name().strip_suffix("UNSPECIFIED")?;
    let value = descriptor.get_value(number)?;
    Some(value.name().strip_prefix(prefix)?.to_ascii_lowercase())
}

/// [`from_json`] for a message whose type is known only at run time.
#[doc(hidden)]
pub fn parse_message(descriptor: &MessageDescriptor, json: &Json) -> Result<DynamicMessage, String> {
    let mut message = DynamicMessage::new(descriptor.clone());
    if descriptor.full_name() == TIMESTAMP {
        let time: Timestamp =
            json.as_str().and_then(|text| text.parse().ok()).ok_or("expected an RFC 3339 time")?;
        message.transcode_from(&time).map_err(|cause| cause.to_string())?;
        return Ok(message);
    }
    for (name, json) in json.as_object().ok_or("expected an object")? {
        let field = descriptor
            .get_field_by_name(name)
            .or_else(|| descriptor.get_field_by_json_name(name))
            .ok_or_else(|| unknown_field(descriptor, name))?;
        if json.is_null() {
            continue;
        }
        // A field may be given twice under its two spellings, or beside another of its `oneof`.
        let exclusive_fields = match field.containing_oneof() {
            Some(oneof) => oneof.fields().collect(),
            None => vec![field.clone()],
        };
        if let Some(given) = exclusive_fields.iter().find(|other| message.has_field(other)) {
            return Err(format!("give only one of {} and {name}", given.name()));
        }
        let value = parse_field(&field, json).map_err(|cause| format!("{name}: {cause}"))?;
        message.try_set_field(&field, value).map_err(|_| format!("{name} is not valid"))?;
    }
    Ok(message)
}

fn unknown_field(descriptor: &MessageDescriptor, name: &str) -> String {
    let names: Vec<_> = descriptor.fields().map(|field| field.name().to_owned()).collect();
    let known = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
    format!("unknown field {name:?}; {} has {known}", descriptor.name())
}

fn parse_field(field: &FieldDescriptor, json: &Json) -> Result<Value, String> {
    match field.kind() {
        Kind::Message(entry) if field.is_map() => {
            let kind = entry.map_entry_value_field().kind();
            let entries = json.as_object().ok_or("expected an object")?.iter();
            let entries = entries.map(|(key, item)| Ok((MapKey::String(key.clone()), parse(&kind, item)?)));
            entries.collect::<Result<_, String>>().map(Value::Map)
        }
        kind if field.is_list() => {
            let items = json.as_array().ok_or("expected a list")?.iter();
            items.map(|item| parse(&kind, item)).collect::<Result<_, _>>().map(Value::List)
        }
        kind => parse(&kind, json),
    }
}

/// Reads a number, or digits in a string, which is how JavaScript keeps all 64 bits.
fn integer<T: std::str::FromStr>(json: &Json) -> Option<T> {
    match json {
        Json::Number(number) => number.to_string().parse().ok(),
        Json::String(digits) => digits.parse().ok(),
        _ => None,
    }
}

/// Reads either the plain word or the full protobuf name.
fn parse_enum(descriptor: &EnumDescriptor, json: &Json) -> Result<Value, String> {
    for value in descriptor.values() {
        if *json == value.name() || word(descriptor, value.number()).is_some_and(|word| *json == word) {
            return Ok(Value::EnumNumber(value.number()));
        }
    }
    let words: Vec<_> =
        descriptor.values().skip(1).filter_map(|value| word(descriptor, value.number())).collect();
    Err(format!("expected one of {}", words.join(", ")))
}

/// Reads one value. No error repeats the value, because it may be a secret.
fn parse(kind: &Kind, json: &Json) -> Result<Value, String> {
    let (value, expected) = match kind {
        Kind::Message(descriptor) => return parse_message(descriptor, json).map(Value::Message),
        Kind::Enum(descriptor) => return parse_enum(descriptor, json),
        Kind::Bool => (json.as_bool().map(Value::Bool), "true or false"),
        Kind::Int32 => (integer(json).map(Value::I32), "a whole number of 32 bits"),
        Kind::Int64 => (integer(json).map(Value::I64), "a whole number"),
        Kind::Uint32 => (integer(json).map(Value::U32), "a whole number from 0 to 4294967295"),
        Kind::Uint64 => (integer(json).map(Value::U64), "a whole number, 0 or more"),
        Kind::Double => (json.as_f64().map(Value::F64), "a number"),
        Kind::String => (json.as_str().map(|text| Value::String(text.to_owned())), "a string"),
        Kind::Bytes => (
            json.as_str()
                .and_then(|text| BASE64_STANDARD.decode(text).ok())
                .map(|bytes| Value::Bytes(bytes.into())),
            "base64",
        ),
        _ => (None, "a type that the contract does not use"),
    };
    value.ok_or_else(|| format!("expected {expected}"))
}
