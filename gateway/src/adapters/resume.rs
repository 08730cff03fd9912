//! Lets a client resume a stream of server-sent events with the `Last-Event-ID` header.
//!
//! An event's id holds one cursor for each stream of a subscription, with commas between. A feed, such as
//! `WatchSessions`, has a single cursor.

use prost_reflect::MessageDescriptor;
use runstead_proto::{
    Result,
    v1::{Error, Reason},
};
use serde_json::Value;

/// The most streams in one call. Every event's id has a cursor for each, and an id must fit in a header.
const STREAMS: usize = 64;

/// The name and the latest cursor of each stream. For a feed, the name is JSON's `null`.
#[derive(Default)]
pub struct Cursors(Vec<(Value, String)>);

impl Cursors {
    /// Points the request past the event that the client saw last.
    pub fn resume(input: &MessageDescriptor, request: &mut Value, last_id: Option<&str>) -> Result<Self> {
        let starts: Vec<_> = match input.get_field_by_name("cursor") {
            Some(_) => vec![request],
            None => {
                request.get_mut("subscriptions").and_then(Value::as_array_mut).into_iter().flatten().collect()
            }
        };
        if starts.len() > STREAMS {
            return Err(Error::invalid(format!("over HTTP, one call follows at most {STREAMS} streams"))
                .with_value(starts.len()));
        }
        let given: Vec<_> = match last_id {
            Some(id) if !id.is_empty() && !starts.is_empty() => id.split(',').collect(),
            _ => vec![""; starts.len()],
        };
        if given.len() != starts.len() {
            return Err(Error::new(
                Reason::CursorInvalid,
                "the Last-Event-ID is from a call for other streams",
            ));
        }
        let mut cursors = Vec::new();
        for (start, cursor) in starts.into_iter().zip(given) {
            if !cursor.is_empty()
                && let Some(start) = start.as_object_mut()
            {
                start.retain(|key, _| !["after_seq", "afterSeq"].contains(&key.as_str()));
                start.insert("cursor".to_owned(), cursor.into());
            }
            cursors.push((start["stream"].clone(), cursor.to_owned()));
        }
        Ok(Self(cursors))
    }

    /// Records the response's cursor, and returns the id for its event. `None` if the response has no cursor.
    pub fn advance(&mut self, response: &Value) -> Option<String> {
        let cursor = response["cursor"].as_str().filter(|cursor| !cursor.is_empty())?;
        cursor.clone_into(&mut self.0.iter_mut().find(|(stream, _)| *stream == response["stream"])?.1);
        Some(self.0.iter().map(|(_, cursor)| cursor.as_str()).collect::<Vec<_>>().join(","))
    }
}
