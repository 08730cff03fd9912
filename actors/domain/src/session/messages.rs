//! Adding whole messages to a session, and hiding them from the model by a rewind or a compaction.

use prost::Message as _;
use runstead_proto::{
    Result,
    limits::{INLINE_MESSAGE_BYTES, KIB, MESSAGE_BYTES},
    time::timestamp,
    v1::{session_event::Kind as Happened, *},
};

use super::{SessionState, keys};
use crate::{Context, Decision, Need, settings, validate, wrong_state};

const ROLES: [&str; 5] = ["system", "developer", "user", "assistant", "tool"];
/// The limit on a message's parts, and on its tool calls.
const FIELDS: usize = 512;
const URL_BYTES: usize = 8 * KIB;
const QUEUED_INPUTS: usize = 64;
/// The most ranges of message ids in the view, which says which messages the model sees. Each rewind adds one
/// or two, and the view is a single row that must stay small.
const VIEW_SPANS: usize = 4096;

impl SessionState {
    /// Adds a message to the transcript. A user's message that arrives during someone else's turn is queued
    /// instead, and one whose key is known already changes nothing.
    pub(super) fn append_message(
        &self,
        request: AppendMessageRequest,
        context: &Context,
    ) -> Result<Decision> {
        let message = validate::required("message", request.message)?;
        check_role(&message.role)?;
        if request.wants_reply && (message.role != "user" || request.epoch != 0) {
            return Err(Error::invalid("wants_reply goes with a user message that has no epoch"));
        }
        let mut reply = AppendMessageResponse::default();
        if let Some(message_id) = self.find_key(&message.key, context)? {
            reply = AppendMessageResponse { message_id, queued: message_id == 0, duplicate: true, ..reply };
            return Decision::default().replying(&reply);
        }
        reply.queued = request.epoch == 0 && message.role == "user" && self.running_turn().is_some();
        let mut decision =
            if reply.queued { Decision::default() } else { self.decision_for_sole_writer(request.epoch)? };
        let message = prepare(fresh(message), context, &mut decision)?;
        if reply.queued {
            validate::room(
                "queued messages",
                self.inputs.len(),
                QUEUED_INPUTS,
                "wait for the turn, or interrupt it",
            )?;
            decision.record(Happened::InputQueued(InputQueued { message: Some(message) }));
        } else {
            reply.message_id = self.message_count() + 1;
            add(&mut decision, Message { id: reply.message_id, ..message });
        }
        if request.wants_reply {
            self.call_agent(context, &mut decision)?;
        }
        decision.replying(&reply)
    }

    pub(super) fn rewind(&self, request: &RewindRequest) -> Result<Decision> {
        let mut decision = self.decision_for_sole_writer(request.epoch)?;
        let hidden_count = self.view().active().count() - self.position_in_view(request.message_id)?;
        self.require_room_in_view()?;
        decision.record(Happened::Rewound(SessionRewound { message_id: request.message_id }));
        decision.replying(&RewindResponse { receipt: None, hidden_count })
    }

    pub(super) fn compact(&self, request: CompactRequest, context: &Context) -> Result<Decision> {
        let mut decision = self.decision_for_sole_writer(request.epoch)?;
        let active = self.view().active();
        let Some((start, end)) = active.spans().first().zip(active.spans().last()) else {
            return Err(wrong_state("there is no message to compact"));
        };
        let first = if request.first_message_id == 0 { start.first } else { request.first_message_id };
        let last = if request.last_message_id == 0 { end.last } else { request.last_message_id };
        let last_position = self.position_in_view(last)?;
        let Some(between) = last_position.checked_sub(self.position_in_view(first)?) else {
            return Err(
                Error::invalid(format!("message {last} comes before message {first}")).with_value(last)
            );
        };
        let mut summary = request
            .summary
            .filter(|summary| !summary.parts.is_empty())
            .ok_or_else(|| Error::invalid("a compaction needs a summary"))?;
        if summary.role.is_empty() {
            "user".clone_into(&mut summary.role);
        }
        check_role(&summary.role)?;
        self.require_new_key(&summary.key, context)?;
        self.require_room_in_view()?;
        let summary_message_id = self.message_count() + 1;
        let summary = prepare(fresh(summary), context, &mut decision)?;
        add(&mut decision, Message { id: summary_message_id, summary: true, ..summary });
        decision
            .record(Happened::Compacted(SessionCompacted { first_message_id: first, last_message_id: last }));
        decision.replying(&CompactResponse { receipt: None, summary_message_id, hidden_count: between + 1 })
    }

    /// The id of the message that has this key, if one has it. The id is 0 while that message is queued.
    pub(super) fn find_key(&self, key: &str, context: &Context) -> Result<Option<u64>> {
        if key.is_empty() {
            return Ok(None);
        }
        if let Some(row) = context.found.rows.get(&keys::message_key(key)) {
            return Ok(Some(keys::decode_number(row)?));
        }
        let is_queued = self.inputs.values().any(|input| input.key == key);
        Ok(is_queued.then_some(0))
    }

    pub(super) fn require_new_key(&self, key: &str, context: &Context) -> Result<()> {
        match self.find_key(key, context)? {
            Some(_) => {
                Err(Error::new(Reason::AlreadyExists, format!("a message has the key {key:?}"))
                    .with_value(key))
            }
            None => Ok(()),
        }
    }

    pub fn require_message(&self, id: u64) -> Result<()> {
        let count = self.message_count();
        if (1..=count).contains(&id) {
            return Ok(());
        }
        let message =
            format!("session {} has no message {id}; it has {count}, counted from 1", self.session.id);
        Err(Error::new(Reason::NotFound, message).with_value(id))
    }

    /// How many messages the model sees before this one.
    pub fn position_in_view(&self, id: u64) -> Result<u64> {
        self.require_message(id)?;
        self.view().active().position(id).ok_or_else(|| {
            wrong_state(format!("message {id} was compacted or rewound; fork at it to go back there"))
                .with_value(id)
        })
    }

    pub(super) fn require_room_in_view(&self) -> Result<()> {
        validate::room(
            "rewound or compacted stretches",
            self.view().span_count(),
            VIEW_SPANS,
            "start a new session",
        )
    }
}

pub(super) fn add(decision: &mut Decision, message: Message) {
    decision
        .record(Happened::MessageAdded(MessageAdded { message: Some(message), ..MessageAdded::default() }));
}

/// What the engine must look up before these messages can be checked: their keys, and their blobs.
pub(super) fn needs<'a>(messages: impl IntoIterator<Item = &'a Message>, profile: &str) -> Vec<Need> {
    let mut needs = Vec::new();
    for message in messages {
        if (1..=validate::LABEL_BYTES).contains(&message.key.len()) {
            needs.push(Need::Row(keys::message_key(&message.key)));
        }
        needs.extend(message.blobs().take(2 * FIELDS).map(|blob| blob_need(blob, profile)));
    }
    needs
}

pub(super) fn blob_need(blob: &BlobRef, profile: &str) -> Need {
    Need::Blob { scope: settings::blob_scope(profile), sha256: blob.sha256.clone() }
}

fn check_role(role: &str) -> Result<()> {
    if ROLES.contains(&role) {
        return Ok(());
    }
    Err(Error::invalid(format!("{role:?} is not a role; use one of {}", ROLES.join(", "))).with_value(role))
}

/// Clears the fields of a client's message that only the gateway or an import may set.
pub(super) fn fresh(message: Message) -> Message {
    Message {
        id: 0,
        status: MessageStatus::Active.into(),
        summary: false,
        source_id: String::new(),
        ..message
    }
}

/// Checks a message, fills in its time and moves its large fields to blobs.
pub(super) fn prepare(mut message: Message, context: &Context, decision: &mut Decision) -> Result<Message> {
    validate::labels([
        ("the role", &message.role),
        ("tool_call_id", &message.tool_call_id),
        ("tool_name", &message.tool_name),
        ("finish_reason", &message.finish_reason),
        ("the model", &message.model),
        ("the key", &message.key),
        ("source_id", &message.source_id),
    ])?;
    validate::attributes(&message.attributes)?;
    validate::usage(message.usage)?;
    validate::time("the message's time", message.time)?;
    validate::count("parts", message.parts.len(), FIELDS)?;
    validate::count("tool calls", message.tool_calls.len(), FIELDS)?;
    for part in &mut message.parts {
        check_part(part, context)?;
    }
    for call in &message.tool_calls {
        validate::labels([("a tool call's id", &call.id), ("a tool call's name", &call.name)])?;
        check_blob(call.arguments_blob.as_ref(), call.arguments.is_empty(), context)?;
    }
    let total_bytes = message.total_bytes();
    if total_bytes > MESSAGE_BYTES {
        return Err(Error::too_large("the message", total_bytes, MESSAGE_BYTES));
    }
    message.time.get_or_insert(timestamp(context.now));
    if total_bytes > runstead_proto::limits::INLINE_FIELD_BYTES {
        decision.blobs.extend(message.spill());
        if message.encoded_len() > INLINE_MESSAGE_BYTES {
            return Err(Error::too_large(
                "the message, less its blobs,",
                message.encoded_len(),
                INLINE_MESSAGE_BYTES,
            ));
        }
    }
    Ok(message)
}

pub(super) fn check_part(part: &mut Part, context: &Context) -> Result<()> {
    if validate::known::<PartKind>("kind of part", part.kind)? == PartKind::Unspecified {
        part.set_kind(PartKind::Text);
    }
    validate::labels([("media_type", &part.media_type), ("a part's name", &part.name)])?;
    validate::size("a part's url (send media in `data`)", &part.url, URL_BYTES)?;
    match (part.is_textual(), part.text.is_empty(), part.data.is_empty()) {
        (true, _, false) => Err(Error::invalid("a part with `data` needs the kind image, audio or file")),
        (false, false, _) => {
            Err(Error::invalid("an image, audio or file part takes `data` or `url`, not `text`"))
        }
        (_, no_text, no_data) => check_blob(part.blob.as_ref(), no_text && no_data, context),
    }
}

/// Checks that a field's blob has been uploaded. `is_alone` says that the field has no inline content.
fn check_blob(blob: Option<&BlobRef>, is_alone: bool, context: &Context) -> Result<()> {
    let Some(BlobRef { sha256, size_bytes, preview }) = blob else { return Ok(()) };
    validate::labels([("a blob's preview", preview)])?;
    if !is_alone {
        return Err(Error::invalid("a field has both content and a blob; send one or the other"));
    }
    if context.found.blob_sizes.get(sha256) == Some(size_bytes) {
        return Ok(());
    }
    let message =
        format!("this profile has no blob {sha256:?} of {size_bytes} bytes; send it with PutBlob first");
    Err(Error::new(Reason::NotFound, message).with_value(sha256))
}
