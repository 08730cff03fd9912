//! Moving a message's large fields out to the blob store ("spilling"), putting them back, and finding
//! the blobs that a record refers to.

use std::mem;

use borsh::{BorshDeserialize, BorshSerialize};
use bytes::Bytes;
use prost::Message as _;
use sha2::{Digest, Sha256};

use crate::{
    limits::{INLINE_FIELD_BYTES, INLINE_MESSAGE_BYTES},
    prefix,
    v1::*,
};

const PREVIEW_BYTES: usize = 200;
/// A smaller field stays inline, because its reference would be about as large as it is.
const SMALLEST_SPILL_BYTES: usize = 512;

/// A field's content, on its way to the blob store.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Blob {
    pub sha256: String,
    pub data: Bytes,
}

impl Blob {
    pub fn new(data: impl Into<Bytes>) -> Self {
        let data = data.into();
        Self { sha256: sha256(&data), data }
    }

    pub fn reference(&self) -> BlobRef {
        BlobRef { sha256: self.sha256.clone(), size_bytes: self.data.len() as u64, preview: String::new() }
    }
}

/// The SHA-256 of `data`, in lower-case hex.
pub fn sha256(data: &[u8]) -> String {
    hex::encode(Sha256::digest(data))
}

/// A field that holds its content inline or as a blob.
pub trait Field: Send {
    fn inline_bytes(&self) -> usize;
    fn blob(&self) -> Option<&BlobRef>;
    /// Replaces the content with a reference to it.
    fn spill(&mut self) -> Blob;
    /// Replaces the reference with its content.
    ///
    /// Text is not read with `text::decode`, which would remove a leading byte-order mark that the
    /// inline field had. Invalid UTF-8 is replaced, so that one bad upload leaves a transcript readable.
    fn fill(&mut self, data: Bytes);
}

/// Makes a blob of `data`, and stores the reference to it in `reference`.
fn spill_bytes(data: Bytes, preview: String, reference: &mut Option<BlobRef>) -> Blob {
    let blob = Blob::new(data);
    *reference = Some(BlobRef { preview, ..blob.reference() });
    blob
}

fn spill_text(text: &mut String, reference: &mut Option<BlobRef>) -> Blob {
    let preview = prefix(text, PREVIEW_BYTES).to_owned();
    spill_bytes(mem::take(text).into(), preview, reference)
}

impl Field for Part {
    fn inline_bytes(&self) -> usize {
        self.text.len() + self.data.len()
    }

    fn blob(&self) -> Option<&BlobRef> {
        self.blob.as_ref()
    }

    fn spill(&mut self) -> Blob {
        if self.is_textual() {
            spill_text(&mut self.text, &mut self.blob)
        } else {
            spill_bytes(mem::take(&mut self.data), String::new(), &mut self.blob)
        }
    }

    fn fill(&mut self, data: Bytes) {
        self.blob = None;
        if self.is_textual() {
            self.text = String::from_utf8_lossy(&data).into_owned();
        } else {
            self.data = data;
        }
    }
}

impl Field for ToolCall {
    fn inline_bytes(&self) -> usize {
        self.arguments.len()
    }

    fn blob(&self) -> Option<&BlobRef> {
        self.arguments_blob.as_ref()
    }

    fn spill(&mut self) -> Blob {
        spill_text(&mut self.arguments, &mut self.arguments_blob)
    }

    fn fill(&mut self, data: Bytes) {
        self.arguments_blob = None;
        self.arguments = String::from_utf8_lossy(&data).into_owned();
    }
}

impl Message {
    /// Every field that can be a blob.
    pub fn fields_mut(&mut self) -> impl Iterator<Item = &mut dyn Field> {
        let parts = self.parts.iter_mut().map(|part| part as &mut dyn Field);
        parts.chain(self.tool_calls.iter_mut().map(|call| call as &mut dyn Field))
    }

    pub fn blobs(&self) -> impl Iterator<Item = &BlobRef> {
        self.parts.iter().filter_map(Field::blob).chain(self.tool_calls.iter().filter_map(Field::blob))
    }

    /// The size of the message together with its blobs.
    pub fn total_bytes(&self) -> usize {
        self.blobs().fold(self.encoded_len(), |total, blob| total.saturating_add(blob.size_bytes as usize))
    }

    /// Turns large fields into blobs, largest first, until the message fits in a record.
    pub fn spill(&mut self) -> Vec<Blob> {
        let mut blobs = Vec::new();
        let mut size_bytes = self.encoded_len();
        while size_bytes > INLINE_FIELD_BYTES {
            let keep_bytes =
                if size_bytes > INLINE_MESSAGE_BYTES { SMALLEST_SPILL_BYTES } else { INLINE_FIELD_BYTES };
            match self.fields_mut().max_by_key(|field| field.inline_bytes()) {
                Some(field) if field.inline_bytes() > keep_bytes => blobs.push(field.spill()),
                _ => break,
            }
            size_bytes = self.encoded_len();
        }
        blobs
    }
}

impl Record {
    /// The blobs that the record's event refers to.
    pub fn blobs(&self) -> Vec<&BlobRef> {
        let Some(kind) = self.event.as_ref().and_then(|event| event.kind.as_ref()) else {
            return Vec::new();
        };
        match kind {
            event::Kind::Session(event) => session_blobs(event),
            event::Kind::Board(event) => match &event.kind {
                Some(board_event::Kind::Attached(attachment)) => Vec::from_iter(attachment.content()),
                _ => Vec::new(),
            },
            event::Kind::Workflow(event) => match &event.kind {
                Some(workflow_event::Kind::Launched(workflow) | workflow_event::Kind::Amended(workflow)) => {
                    Vec::from_iter(&workflow.source)
                }
                _ => Vec::new(),
            },
            event::Kind::Schedule(event) => match &event.kind {
                Some(schedule_event::Kind::Created(_) | schedule_event::Kind::Changed(_)) => {
                    event.schedule.iter().flat_map(|schedule| &schedule.action).collect()
                }
                _ => Vec::new(),
            },
            event::Kind::Settings(event) => match &event.kind {
                Some(settings_event::Kind::GraphSaved(graph)) => Vec::from_iter(&graph.source),
                _ => Vec::new(),
            },
            event::Kind::Server(event) => match &event.kind {
                Some(server_event::Kind::ToolsListed(_)) => {
                    event.server.iter().flat_map(|server| &server.tools).collect()
                }
                _ => Vec::new(),
            },
            event::Kind::Connection(_) => Vec::new(),
        }
    }

    /// The message that the record adds to a transcript, if it does.
    pub fn into_message(self) -> Option<Message> {
        match self.event?.kind? {
            event::Kind::Session(event) => match event.kind? {
                session_event::Kind::MessageAdded(added) => added.message,
                _ => None,
            },
            _ => None,
        }
    }
}

fn session_blobs(event: &SessionEvent) -> Vec<&BlobRef> {
    use session_event::Kind;
    match &event.kind {
        Some(Kind::MessageAdded(added)) => added.message.iter().flat_map(Message::blobs).collect(),
        Some(Kind::InputQueued(queued)) => queued.message.iter().flat_map(Message::blobs).collect(),
        Some(Kind::Created(created)) => {
            let system_prompt = created.session.as_ref().and_then(|session| session.system_prompt.as_ref());
            Vec::from_iter(system_prompt.and_then(Field::blob))
        }
        _ => Vec::new(),
    }
}
