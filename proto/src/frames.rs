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

/// What a message says.
#[derive(Clone, PartialEq, Eq, Default, Debug)]
#[non_exhaustive]
pub struct MessageText<'a> {
    pub id: u64,
    pub role: Cow<'a, str>,
    /// As [`Message::text`] gives it.
    pub text: Cow<'a, str>,
}

impl Frames {
    /// Decodes the records in order.
    pub fn decoded(&self) -> impl Iterator<Item = Result<Record>> + '_ {
        self.records.iter().map(decode)
    }

    /// The messages that the records add to a transcript. A plain one is read in place, which is
    /// several times as quick as decoding its record.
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

/// Takes a field off `bytes`: its number, its varint, and what that is the length of.
fn next_field<'a>(bytes: &mut &'a [u8]) -> Option<(u64, u64, &'a [u8])> {
    let (key, varint) = (decode_varint(bytes).ok()?, decode_varint(bytes).ok()?);
    match key & 7 {
        0 => Some((key >> 3, varint, &[])),
        2 => Some((key >> 3, varint, bytes.split_off(..usize::try_from(varint).ok()?)?)),
        _ => None,
    }
}

/// `None` unless the record adds a message whose one part is inline text.
fn plain_text(mut bytes: &[u8]) -> Option<MessageText<'_>> {
    // Record.event, Event.session, SessionEvent.message_added, MessageAdded.message.
    for wanted in [5, 1, 1, 1] {
        bytes = std::iter::from_fn(|| next_field(&mut bytes)).find(|field| field.0 == wanted)?.2;
    }
    let (mut message, mut only_part) = (MessageText::default(), None);
    while !bytes.is_empty() {
        match next_field(&mut bytes)? {
            (1, id, _) => message.id = id,
            (2, _, role) => message.role = str::from_utf8(role).ok()?.into(),
            (3, _, part) if only_part.replace(part).is_some() => return None,
            _ => {}
        }
    }
    let mut part = only_part?;
    let ((1, kind, _), (2, _, text)) = (next_field(&mut part)?, next_field(&mut part)?) else { return None };
    message.text = str::from_utf8(text).ok()?.into();
    (kind == PartKind::Text as u64 && part.is_empty()).then_some(message)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1::*;

    #[test]
    fn texts_are_those_of_the_decoded_messages() {
        let (text, thought) = (Part::new(PartKind::Text, "é"), Part::new(PartKind::Reasoning, "hm"));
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
        assert!(texts == expected && matches!(texts[0].text, Cow::Borrowed(_)));
        let cut = Frames { records: vec![frames.records[0].slice(..12)] };
        assert!(cut.texts().next().is_some_and(|text| text.is_err()));
    }
}
