//! The inbox: prompts, gates, ended runs, held slots and connection cards from the catalog,
//! merged with the tasks that boards hold.

use futures::{StreamExt, TryStreamExt, stream};
use runstead_domain::{Caller, board};
use runstead_proto::{Result, StreamName, time::Micros, v1::*};

use super::{
    DEFAULT_PAGE, MOST_PAGE,
    catalog::{INBOX, decode, ordered},
    listings::page,
    page_size,
};
use crate::{Runtime, cursor};

const LISTING: &str = "the inbox";

/// Items with their places, which are the catalog's keys or are made like them.
type Items = Vec<(Vec<u8>, InboxItem)>;

fn time_of(key: &[u8]) -> Option<Micros> {
    Some((u64::from_be_bytes(*key.strip_prefix(INBOX)?.first_chunk()?) ^ ordered(0)) as Micros)
}

impl Runtime {
    pub async fn list_inbox(&self, caller: &Caller, request: ListInboxRequest) -> Result<ListInboxResponse> {
        let in_profile = self.profile_filter(caller, &request.profile)?;
        let (after, size) = (
            cursor::resolve_page(LISTING, &request.page_token)?,
            page_size(request.page_size, DEFAULT_PAGE, MOST_PAGE),
        );
        self.catalog.catch_up(&request.min_position).await?;
        // One more than a page from each source shows whether there is a next page.
        let (mut items, mut prompts) = (Items::new(), self.catalog.rows(INBOX.to_vec(), after.clone()));
        while items.len() <= size
            && let Some((key, item)) = prompts.try_next().await?
        {
            let item: InboxItem = decode(item)?;
            let stream: StreamName = item.stream.parse()?;
            let is_wanted = if let Some(inbox_item::Kind::Connection(connection)) = &item.kind {
                in_profile(&connection.profile, connection.task.as_ref())
            } else if let Some(inbox_item::Kind::Schedule(schedule)) = &item.kind {
                schedule.origin.as_ref().is_some_and(|origin| caller.sees_work_of(origin))
                    && (request.profile.is_empty() || request.profile == item.profile)
            } else if stream.is_workflow() {
                let origin =
                    self.catalog.run(stream.id()).await?.and_then(|summary| summary.workflow?.origin);
                origin.is_some_and(|origin| caller.sees_work_of(&origin))
                    && (request.profile.is_empty() || request.profile == item.profile)
            } else {
                self.catalog
                    .origin_of(&stream)
                    .await
                    .is_some_and(|(profile, task)| in_profile(&profile, task.as_ref()))
            };
            items.extend(is_wanted.then_some((key, item)));
        }
        for BoardSummary { board, counts, .. } in self.catalog.boards().await?.into_values() {
            let may_have_items =
                ["blocked", "triage", "review"].iter().any(|status| counts.get(*status) > Some(&0));
            let Some(board) =
                board.filter(|board| may_have_items && !board.archived && caller.sees_board(&board.id))
            else {
                continue;
            };
            match self.waiting_tasks(caller, &board.id, &request.profile, after.as_deref(), size + 1).await {
                Ok(waiting) => items.extend(waiting),
                // One damaged board must not take the whole inbox with it.
                Err(error) if matches!(error.reason(), Reason::Corrupt | Reason::Purged) => {}
                Err(error) => return Err(error),
            }
            items.sort_by(|(one, _), (other, _)| one.cmp(other));
            items.truncate(size + 1);
        }
        let (items, next_page_token) =
            page(LISTING, stream::iter(items).map(Ok).boxed(), size, |_| true).await?;
        Ok(ListInboxResponse { items, next_page_token })
    }

    async fn waiting_tasks(
        &self,
        caller: &Caller,
        board_id: &str,
        profile: &str,
        after: Option<&[u8]>,
        limit: usize,
    ) -> Result<Items> {
        let board = self.read_board(caller, board_id).await?;
        let waiting = board.at.state.inbox((after.and_then(time_of).unwrap_or(Micros::MIN), "".into()));
        let wanted = waiting
            .filter(|(_, task)| caller.sees_task(task) && (profile.is_empty() || profile == task.assignee))
            .map(|((since, id), task)| {
                (
                    [INBOX, &ordered(*since).to_be_bytes(), id.as_bytes(), b"\0", board_id.as_bytes()]
                        .concat(),
                    task,
                )
            })
            .filter(|(key, _)| after.is_none_or(|after| &key[..] > after));
        Ok(wanted.take(limit).map(|(key, task)| (key, task_item(&board.stream, task))).collect())
    }
}

/// The id names the hold or the request for review, so that a late answer cannot land on the next one.
pub fn task_item(stream: &StreamName, task: &Task) -> InboxItem {
    let occasion = task.hold.as_ref().map_or(board::records(task).run, |hold| hold.id);
    InboxItem {
        id: format!("{}.{occasion}", task.id),
        stream: stream.to_string(),
        profile: task.assignee.clone(),
        title: task.title.clone(),
        kind: Some(inbox_item::Kind::Task(task.clone())),
    }
}

pub fn prompt_item(stream: &StreamName, session: &Session, prompt: &Prompt) -> InboxItem {
    InboxItem {
        id: prompt.id.clone(),
        stream: stream.to_string(),
        profile: session.profile.clone(),
        title: session.title.clone(),
        kind: Some(inbox_item::Kind::Prompt(prompt.clone())),
    }
}

pub fn gate_item(stream: &StreamName, workflow: &Workflow, gate: &Gate) -> InboxItem {
    InboxItem {
        id: format!("{}.{}.{}", workflow.id, gate.node_id, gate.hold_id),
        stream: stream.to_string(),
        profile: workflow.origin.as_ref().map(|origin| origin.profile.clone()).unwrap_or_default(),
        title: workflow.name.clone(),
        kind: Some(inbox_item::Kind::Gate(gate.clone())),
    }
}

pub fn run_item(stream: &StreamName, workflow: &Workflow) -> InboxItem {
    InboxItem {
        id: workflow.id.clone(),
        stream: stream.to_string(),
        profile: workflow.origin.as_ref().map(|origin| origin.profile.clone()).unwrap_or_default(),
        title: workflow.name.clone(),
        kind: Some(inbox_item::Kind::Workflow(workflow.clone())),
    }
}

pub fn slot_item(stream: &StreamName, schedule: &Schedule) -> InboxItem {
    InboxItem {
        id: schedule.id.clone(),
        stream: stream.to_string(),
        profile: schedule.origin.as_ref().map(|origin| origin.profile.clone()).unwrap_or_default(),
        title: schedule.name.clone(),
        kind: Some(inbox_item::Kind::Schedule(schedule.clone())),
    }
}

/// `None` if nobody is asked, or no longer.
pub fn card_item(stream: &StreamName, connection: &Connection) -> Option<InboxItem> {
    let names: Vec<_> = connection.targets.iter().map(|target| &*target.name).collect();
    (!connection.no_card && !connection.is_settled()).then(|| InboxItem {
        id: connection.id.clone(),
        stream: stream.to_string(),
        profile: connection.profile.clone(),
        title: format!("Connect {}", names.join(", ")),
        kind: Some(inbox_item::Kind::Connection(connection.clone())),
    })
}
