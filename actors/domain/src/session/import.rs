//! Importing a session from another system. Importing it again adds only what is new.

use std::collections::{BTreeSet, HashSet};

use runstead_proto::{
    Result,
    limits::BATCH_ITEMS,
    time::timestamp,
    v1::{session_event::Kind as Happened, *},
};

use super::{SessionState, keys, lifecycle, messages, view::Ids};
use crate::{Context, Decision, Need, validate};

impl SessionState {
    /// The rows and blobs that the engine must look up before this import can be decided.
    pub(super) fn import_needs(&self, request: &ImportSessionRequest, context: &Context) -> Vec<Need> {
        let Some(source) = &request.session else { return Vec::new() };
        let profile = if self.exists() {
            &self.session.profile
        } else {
            lifecycle::profile_for(&source.profile, context.caller)
        };
        let batch = &request.messages[..request.messages.len().min(BATCH_ITEMS)];
        let mut needs = messages::needs(batch, profile);
        if let Some(blob) = source.system_prompt.as_ref().and_then(|part| part.blob.as_ref()) {
            needs.push(messages::blob_need(blob, profile));
        }
        // A session that exists may have some of these messages already.
        if self.exists() {
            let valid = batch.iter().filter(|message| message.source_id.len() <= validate::LABEL_BYTES);
            needs.extend(valid.map(|message| Need::Row(keys::source_id(&message.source_id))));
        }
        needs
    }

    pub(super) fn import(&self, request: ImportSessionRequest, context: &Context) -> Result<Decision> {
        let source = validate::required("session", request.session)?;
        validate::count("messages in one batch", request.messages.len(), BATCH_ITEMS)?;
        validate::labels([("end_reason", &source.end_reason)])?;
        validate::time("ended_at", source.ended_at)?;
        validate::usage(source.imported_usage)?;
        validate::known::<Relation>("relation", source.relation)?;
        self.require_copied()?;
        let mut decision = Decision::default();
        // A title that is too long is cut, since an import cannot ask for another.
        let title: String = validate::one_line(&source.title).chars().take(lifecycle::TITLE_CHARS).collect();
        if !self.exists() {
            lifecycle::begin(as_created(source.clone(), title), None, context, &mut decision)?;
        } else if self.session.title.is_empty() && !title.is_empty() {
            decision.record(Happened::Titled(SessionTitled { title }));
        }
        let (added_count, hidden_count) = self.import_messages(request.messages, context, &mut decision)?;
        // Usage only grows, so a smaller report comes from an older copy of the source.
        let known_usage = self.session.imported_usage.unwrap_or_default();
        if source.imported_usage.is_some_and(|usage| usage.minus(known_usage) != Usage::default()) {
            decision.record(Happened::UsageImported(UsageImported { usage: source.imported_usage }));
        }
        if source.status() == SessionStatus::Ended && self.running_turn().is_none() {
            let time = source.ended_at.or(Some(timestamp(context.now)));
            self.finish(SessionEnded { reason: source.end_reason, time }, context, &mut decision);
        }
        decision.replying(&ImportSessionResponse {
            receipt: None,
            created: !self.exists(),
            added_count,
            hidden_count,
        })
    }

    /// Adds the messages that are new, and hides those that the source has hidden since the last import.
    /// Returns the count of each.
    fn import_messages(
        &self,
        batch: Vec<Message>,
        context: &Context,
        decision: &mut Decision,
    ) -> Result<(u64, u64)> {
        let mut source_ids = HashSet::new();
        let mut used_keys = HashSet::new();
        let mut added_count = 0;
        let mut hidden = BTreeSet::new();
        for mut message in batch {
            validate::filled("an imported message's source_id", &message.source_id, validate::LABEL_BYTES)?;
            validate::filled("the role", &message.role, validate::LABEL_BYTES)?;
            let status =
                validate::known::<MessageStatus>("status", message.status)?.max(MessageStatus::Active);
            if !source_ids.insert(message.source_id.clone()) {
                continue;
            }
            if let Some(row) = context.found.rows.get(&keys::source_id(&message.source_id)) {
                let id = keys::decode_number(row)?;
                if status != MessageStatus::Active && self.view().status(id) == MessageStatus::Active {
                    hidden.insert((status, id));
                }
                continue;
            }
            // The source may hold one key twice. Both messages are kept; the key finds the first.
            if self.find_key(&message.key, context)?.is_some()
                || (!message.key.is_empty() && !used_keys.insert(message.key.clone()))
            {
                message.attributes.insert("repeated_key".to_owned(), std::mem::take(&mut message.key));
            }
            added_count += 1;
            let source_id = message.source_id.clone();
            let message = messages::prepare(message, context, decision)
                .map_err(|error| Error { message: format!("message {source_id}: {error}"), ..error })?;
            messages::add(
                decision,
                Message { id: self.message_count() + added_count, status: status.into(), ..message },
            );
        }
        for status in [MessageStatus::Compacted, MessageStatus::Rewound] {
            let ids: Ids = hidden
                .iter()
                .filter(|(of, _)| *of == status)
                .map(|&(_, id)| Span { first: id, last: id })
                .collect();
            if !ids.is_empty() {
                decision.record(Happened::MessagesHidden(MessagesHidden {
                    spans: ids.spans().into(),
                    status: status.into(),
                }));
            }
        }
        if added_count > 0 || !hidden.is_empty() {
            // Only a running turn's writer may change the transcript. An import holds no turn, which the
            // epoch 0 stands for, so this call refuses it.
            if self.running_turn().is_some() {
                self.decision_for_sole_writer(0)?;
            }
            self.require_room_in_view()?;
        }
        Ok((added_count, hidden.len() as u64))
    }
}

/// The session as it was at its start; later events bring its usage and its end.
fn as_created(source: Session, title: String) -> Session {
    Session {
        title,
        ended_at: None,
        end_reason: String::new(),
        preview: String::new(),
        imported_usage: None,
        copying: None,
        task: None,
        fork_error: String::new(),
        ..source
    }
}
