//! Applying a session's events to its state, the rows that subscribers follow, and its cold rows, which stay
//! in the store until a command needs them.
//!
//! Applying cannot fail, so an event that lacks the part which it is about is skipped.

use prost::Message as _;
use runstead_proto::{
    prefix,
    time::{micros, timestamp},
    v1::{session_event::Kind as Happened, *},
};

use super::{SessionState, keys, rows, view::Ids};
use crate::{Changes, Stamp, validate::one_line};

const PREVIEW_BYTES: usize = 160;

impl SessionState {
    pub(super) fn apply_event(
        &mut self,
        happened: &Happened,
        text: &str,
        stamp: &Stamp,
        changes: &mut Changes,
    ) {
        match happened {
            Happened::MessageAdded(added) => self.add_message(added, stamp, changes),
            Happened::ReplyExtended(extended) => self.extend_reply(extended.kind(), text, changes),
            Happened::Created(created) => self.begin(created, changes),
            Happened::Titled(titled) => self.edit(changes, |session| session.title.clone_from(&titled.title)),
            Happened::Archived(archived) => {
                self.edit(changes, |session| session.archived = archived.archived)
            }
            Happened::Ended(ended) => self.edit(changes, |session| {
                session.set_status(SessionStatus::Ended);
                session.ended_at = ended.time;
                session.end_reason.clone_from(&ended.reason);
            }),
            Happened::ConnectionShown(connection) => self.put_connection(connection, changes),
            Happened::AgentCalled(call) => {
                changes.upsert(rows::agent_call(self.agent_call.insert(call.clone())))
            }
            Happened::AgentDismissed(_) => {
                self.agent_call = None;
                changes.remove("agent_call");
            }
            Happened::ToolProgressed(progress) => {
                changes.upsert(rows::tool_progress(self.tool_progress.insert(progress.clone())))
            }
            Happened::UsageImported(imported) => self.import_usage(imported.usage, changes),
            Happened::ForkCopied(copied) => self.finish_copying(copied, changes),
            Happened::InputQueued(queued) => {
                let Some(message) = &queued.message else { return };
                changes.upsert(rows::input(stamp.seq, message));
                self.inputs.insert(stamp.seq, message.clone());
            }
            Happened::TurnBegan(began) => self.begin_or_take_over(began, stamp, changes),
            Happened::TurnClosed(closed) => self.mark_turn_closed(closed, changes),
            Happened::PromptOpened(opened) => {
                let Some(prompt) = &opened.prompt else { return };
                self.put_prompt(prompt.clone(), changes);
            }
            Happened::AnswersLocked(locked) => {
                let Some(prompt) = self.prompts.get(&locked.prompt_id) else { return };
                self.put_prompt(super::prompts::with_answers(prompt.clone(), &locked.answers), changes);
            }
            Happened::PromptSettled(settled) => {
                let Some(prompt) = &settled.prompt else { return };
                self.settle(prompt, stamp, changes);
            }
            Happened::GrantSaved(saved) => {
                let Some(grant) = self.grants.get_mut(&saved.grant_seq) else { return };
                grant.saving = false;
                changes.upsert(rows::grant(grant));
            }
            Happened::TodoSet(set) => {
                let Some(todo) = &set.todo else { return };
                changes.upsert(rows::todo(todo));
                self.todos.insert(todo.id.clone(), todo.clone());
            }
            Happened::TodosRevised(revised) => {
                let Some(order) = &revised.order else { return };
                self.order_todos(order.clone(), changes);
            }
            Happened::Rewound(rewound) => {
                let Some(hidden) = self.view().active_from(rewound.message_id) else { return };
                self.set_view(self.view().hiding(&hidden, MessageStatus::Rewound), changes);
            }
            Happened::Compacted(SessionCompacted { first_message_id, last_message_id }) => {
                let Some(view) = self.view().compacting(*first_message_id, *last_message_id) else { return };
                self.set_view(view, changes);
            }
            Happened::MessagesHidden(hidden) => {
                let ids = hidden.spans.iter().copied().collect();
                self.set_view(self.view().hiding(&ids, hidden.status()), changes);
            }
        }
    }

    fn finish_copying(&mut self, copied: &ForkCopied, changes: &mut Changes) {
        self.edit(changes, |session| {
            session.copying = None;
            session.fork_error.clone_from(&copied.error);
        });
        self.set_view(self.view().trimmed(), changes);
    }

    fn mark_turn_closed(&mut self, closed: &TurnClosed, changes: &mut Changes) {
        let Some(turn) = &mut self.turn else { return };
        turn.status = closed.status;
        turn.expired = closed.expired;
        turn.reason.clone_from(&closed.reason);
        changes.upsert(rows::turn(turn));
    }

    fn begin(&mut self, created: &SessionCreated, changes: &mut Changes) {
        let Some(new) = &created.session else { return };
        self.edit(changes, |session| session.clone_from(new));
        self.totals.last_active = self.session.started_at;
        changes.upsert(self.totals_row());
        // Only a fork starts with a view. In the default one, the model sees every message.
        self.set_view(created.view.clone().unwrap_or_default(), changes);
    }

    fn edit(&mut self, changes: &mut Changes, edit: impl FnOnce(&mut Session)) {
        edit(&mut self.session);
        changes.upsert(self.session_row());
    }

    fn set_view(&mut self, view: View, changes: &mut Changes) {
        if self.view != view {
            self.view = view;
            match self.view_row() {
                Some(row) => changes.upsert(row),
                None => changes.remove("view"),
            }
        }
    }

    fn add_message(&mut self, added: &MessageAdded, stamp: &Stamp, changes: &mut Changes) {
        let Some(message) = &added.message else { return };
        if added.ends_reply {
            for kind in self.reply.keys() {
                changes.remove(rows::reply_key(*kind));
            }
            self.reply.clear();
        }
        if self.inputs.remove(&added.queued_at_seq).is_some() {
            changes.remove(format!("input/{}", added.queued_at_seq));
        }
        if self.tool_progress.take_if(|progress| progress.tool_call_id == message.tool_call_id).is_some() {
            changes.remove("tool_progress");
        }
        self.index_message(message, stamp, changes);
        let totals = &mut self.totals;
        totals.message_count = message.id;
        totals.last_message_seq = stamp.seq;
        totals.tool_call_count += message.tool_calls.len() as u64;
        if let Some(usage) = message.usage {
            totals.usage = Some(usage.plus(totals.usage.unwrap_or_default()));
        }
        if micros(message.time) > micros(totals.last_active) {
            totals.last_active = message.time;
        }
        changes.upsert(self.totals_row());
        if self.session.preview.is_empty() && message.role == "user" {
            let line = one_line(prefix(&message.text(), 8 * PREVIEW_BYTES));
            let preview = prefix(&line, PREVIEW_BYTES).to_owned();
            if !preview.is_empty() {
                self.edit(changes, |session| session.preview = preview);
            }
        }
        if matches!(message.status(), MessageStatus::Compacted | MessageStatus::Rewound) {
            self.set_view(self.view().hiding(&Ids::range(message.id, message.id), message.status()), changes);
        }
    }

    /// Writes the cold rows by which a message is found from its id, its key or its source's id.
    fn index_message(&self, message: &Message, stamp: &Stamp, changes: &mut Changes) {
        let block = |seq| seq / keys::BLOCK_RECORDS;
        if self.totals.message_count == 0 || block(stamp.seq) != block(self.totals.last_message_seq) {
            changes.store(keys::message_index(message.id), keys::from_number(stamp.seq));
        }
        if !message.key.is_empty() {
            changes.store(keys::message_key(&message.key), keys::from_number(message.id));
        }
        if !message.source_id.is_empty() {
            changes.store(keys::source_id(&message.source_id), keys::from_number(message.id));
        }
    }

    /// Replaces the imported share of the session's usage, and keeps what was used here.
    fn import_usage(&mut self, usage: Option<Usage>, changes: &mut Changes) {
        let own =
            self.totals.usage.unwrap_or_default().minus(self.session.imported_usage.unwrap_or_default());
        self.totals.usage = Some(own.plus(usage.unwrap_or_default()));
        self.edit(changes, |session| session.imported_usage = usage);
        changes.upsert(self.totals_row());
    }

    fn extend_reply(&mut self, kind: PartKind, text: &str, changes: &mut Changes) {
        let kind = if kind == PartKind::Reasoning { kind } else { PartKind::Text };
        let draft = self.reply.entry(kind).or_insert_with(|| {
            changes.upsert(rows::reply(kind, ""));
            String::new()
        });
        changes.append(rows::reply_key(kind), draft.len());
        draft.push_str(text);
    }

    fn begin_or_take_over(&mut self, began: &TurnBegan, stamp: &Stamp, changes: &mut Changes) {
        let started_at = match &self.turn {
            Some(earlier) if began.took_over => earlier.started_at,
            _ => Some(timestamp(stamp.time)),
        };
        let turn = self.turn.insert(Turn {
            epoch: began.epoch,
            status: TurnStatus::Running.into(),
            writer: Some(stamp.author.clone()),
            lease_ms: began.lease_ms,
            started_at,
            ..Turn::default()
        });
        changes.upsert(rows::turn(turn));
    }

    fn put_prompt(&mut self, prompt: Prompt, changes: &mut Changes) {
        changes.upsert(rows::prompt(&prompt));
        self.prompts.insert(prompt.id.clone(), prompt);
    }

    /// Moves a settled prompt to a cold row. An approval for the session or for always leaves a grant.
    fn settle(&mut self, prompt: &Prompt, stamp: &Stamp, changes: &mut Changes) {
        changes.store(keys::prompt(&prompt.id), prompt.encode_to_vec());
        // A prompt that was never open was approved by an earlier grant, and makes no new one.
        if self.prompts.remove(&prompt.id).is_none() {
            return;
        }
        changes.remove(format!("prompt/{}", prompt.id));
        if let Some(prompt::Kind::Approval(approval)) = &prompt.kind
            && matches!(approval.choice(), ApprovalChoice::Session | ApprovalChoice::Always)
        {
            let saving = approval.choice() == ApprovalChoice::Always;
            let grant = Grant { seq: stamp.seq, pattern: approval.pattern.clone(), saving };
            changes.upsert(rows::grant(&grant));
            self.grants.insert(stamp.seq, grant);
        }
    }

    fn order_todos(&mut self, order: TodoOrder, changes: &mut Changes) {
        for (id, _) in self.todos.extract_if(.., |id, _| !order.ids.contains(id)) {
            changes.remove(format!("todo/{id}"));
        }
        self.todo_order = order;
        match self.todo_order_row() {
            Some(row) => changes.upsert(row),
            None => changes.remove("todos"),
        }
    }
}
