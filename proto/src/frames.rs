//! `Frames`, the batch of encoded records that a subscriber gets, and a quick way to read the text of
//! the messages in it.

use std::borrow::Cow;

use bytes::Bytes;
use prost::{Message as _, encoding::decode_varint};

use crate::{
    Result,
    v1::{Error, Message, PartKind, Reason, Record},
};

/// Consecutive records, still encoded. On the wire this is `runstead.v1.Frames`; keeping the bytes
/// lets the gateway pass on what is stored without decoding it.
#[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
pub struct Frames {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub records: Vec<Bytes>,
}

/// A message's id, role and text, borrowed from its encoded record where that is possible.
#[derive(Clone, PartialEq, Eq, Default, Debug)]
#[non_exhaustive]
pub struct MessageText<'a> {
    pub id: u64,
    pub role: Cow<'a, str>,
    /// As [`Message::text`] returns it.
    pub text: Cow<'a, str>,
}

impl Frames {
    /// Decodes the records in order.
    pub fn decoded(&self) -> impl Iterator<Item = Result<Record>> + '_ {
        self.records.iter().map(decode)
    }

    /// The messages that the records add to a transcript. A message with a single inline text part is
    /// read in place, which is several times as quick as decoding its record.
    pub fn texts(&self) -> impl Iterator<Item = Result<MessageText<'_>>> {
        let owned = |message: Message| MessageText {
            id: message.id,
            text: message.text().into(),
            role: message.role.into(),
        };
        self.records.iter().filter_map(move |record| match plain_text(record) {
            Some(text) => Some(Ok(text)),
            None => decode(record).map(|record| record.into_message().map(owned)).transpose(),
        })
    }
}

fn decode(record: &Bytes) -> Result<Record> {
    Record::decode(record.clone())
        .map_err(|cause| Error::new(Reason::Corrupt, format!("a record cannot be decoded: {cause}")))
}

/// The field numbers that lead from a record to the message that it adds: `Record.event`,
/// `Event.session`, `SessionEvent.message_added` and `MessageAdded.message`.
const PATH_TO_MESSAGE: [u64; 4] = [5, 1, 1, 1];
const MESSAGE_ID: u64 = 1;
const MESSAGE_ROLE: u64 = 2;
const MESSAGE_PARTS: u64 = 3;
const PART_KIND: u64 = 1;
const PART_TEXT: u64 = 2;

const WIRE_TYPE_VARINT: u64 = 0;
const WIRE_TYPE_LENGTH_DELIMITED: u64 = 2;

/// One field of an encoded protobuf message.
struct WireField<'a> {
    number: u64,
    /// The value of an integer field, or the length of `content`.
    varint: u64,
    /// The bytes of a string or a nested message. It is empty for an integer.
    content: &'a [u8],
}

/// Takes the next field off `bytes`. `None` if there is none, or it is of a fixed-width type.
fn next_field<'a>(bytes: &mut &'a [u8]) -> Option<WireField<'a>> {
    let key = decode_varint(bytes).ok()?;
    let varint = decode_varint(bytes).ok()?;
    let content = match key & 7 {
        WIRE_TYPE_VARINT => &[],
        WIRE_TYPE_LENGTH_DELIMITED => bytes.split_off(..usize::try_from(varint).ok()?)?,
        _ => return None,
    };
    Some(WireField { number: key >> 3, varint, content })
}

/// The content of the first field with this number.
fn find_field(mut bytes: &[u8], number: u64) -> Option<&[u8]> {
    loop {
        let field = next_field(&mut bytes)?;
        if field.number == number {
            return Some(field.content);
        }
    }
}

/// Reads a record in place. `None` unless it adds a message whose one part is inline text.
fn plain_text(record: &[u8]) -> Option<MessageText<'_>> {
    let mut bytes = record;
    for number in PATH_TO_MESSAGE {
        bytes = find_field(bytes, number)?;
    }
    let mut message = MessageText::default();
    let mut only_part = None;
    while !bytes.is_empty() {
        let field = next_field(&mut bytes)?;
        match field.number {
            MESSAGE_ID => message.id = field.varint,
            MESSAGE_ROLE => message.role = str::from_utf8(field.content).ok()?.into(),
            MESSAGE_PARTS if only_part.is_some() => return None,
            MESSAGE_PARTS => only_part = Some(field.content),
            _ => {}
        }
    }
    message.text = inline_text(only_part?)?.into();
    Some(message)
}

/// The text of an encoded part. `None` unless it is a text part with no other field.
fn inline_text(mut part: &[u8]) -> Option<&str> {
    let kind = next_field(&mut part)?;
    let text = next_field(&mut part)?;
    let is_text = kind.number == PART_KIND && kind.varint == PartKind::Text as u64;
    if !is_text || text.number != PART_TEXT || !part.is_empty() {
        return None;
    }
    str::from_utf8(text.content).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1::*;

    #[test]
    fn texts_are_those_of_the_decoded_messages() {
        let text = Part::new(PartKind::Text, "é");
        let thought = Part::new(PartKind::Reasoning, "hm");
        let blob = Some(BlobRef { preview: "The start".into(), ..BlobRef::default() });
        let spilled = Part { blob, ..Part::new(PartKind::Text, "") };
        let all = [vec![text.clone()], vec![], vec![thought], vec![text.clone(), text], vec![spilled]];
        let messages = all.map(|parts| Message { id: 7, parts, ..Message::from_text("user", "") });
        let adding = |message: &Message| {
            let added = MessageAdded { message: Some(message.clone()), ..MessageAdded::default() };
            session_event::Kind::MessageAdded(added)
        };
        let events = messages.iter().map(adding).chain([session_event::Kind::AgentDismissed(1)]);
        let record = |kind| {
            let kind = Some(event::Kind::Session(SessionEvent { kind: Some(kind) }));
            Record { seq: 9, event: Some(Event { kind, ..Event::default() }), ..Record::default() }
        };
        let frames = Frames { records: events.map(|event| record(event).encode_to_vec().into()).collect() };
        let texts: Vec<_> = frames.texts().flatten().collect();
        let expected =
            messages.map(|message| MessageText { id: 7, role: "user".into(), text: message.text().into() });
        assert_eq!(texts, expected);
        assert!(matches!(texts[0].text, Cow::Borrowed(_)));
        let cut = Frames { records: vec![frames.records[0].slice(..12)] };
        assert!(cut.texts().next().is_some_and(|text| text.is_err()));
    }
}
