//! Turning what a user types for an id (the whole id, a unique prefix, or sometimes a name) into the id.
//!
//! Text that matches nothing is usually returned as it is, so that the gateway says what is wrong with it.

use anyhow::{Result, bail, ensure};
use futures::TryStreamExt;
use runstead_client::{Client, StreamKind, StreamName, v1::*};

use crate::reply::Required;

const LISTED_CANDIDATES: u32 = 5;

/// The one id that is `prefix` or begins with it, if there is any.
pub fn pick<'a>(noun: &str, prefix: &str, ids: impl IntoIterator<Item = &'a str>) -> Result<Option<&'a str>> {
    let candidates: Vec<_> =
        ids.into_iter().filter(|id| !prefix.is_empty() && id.starts_with(prefix)).collect();
    match &candidates[..] {
        [] => Ok(None),
        [only] => Ok(Some(only)),
        several => match several.iter().find(|id| **id == prefix) {
            Some(exact) => Ok(Some(exact)),
            None => {
                let some = several[..several.len().min(LISTED_CANDIDATES as usize)].join(", ");
                bail!("{prefix:?} begins more than one {noun} id ({some}); give more of it")
            }
        },
    }
}

/// Parses a message's number, or a count of messages.
pub fn positive(text: &str) -> Result<u64, &'static str> {
    text.parse().ok().filter(|number| *number > 0).ok_or("give a whole number, 1 or more")
}

/// The session that the prefix means. If sessions cannot be listed, the prefix is taken for the whole id.
pub async fn session(client: &Client, prefix: &str) -> Result<String> {
    let prefix = prefix.strip_prefix("session/").unwrap_or(prefix);
    StreamName::session(prefix)?;
    let request = ListSessionsRequest {
        id_prefix: prefix.to_owned(),
        include_archived: true,
        page_size: LISTED_CANDIDATES,
        ..Default::default()
    };
    // If the token may not list sessions, or the listing is broken, a whole id must still work. So these
    // errors count as an empty list, and the command's own call reports any error that remains.
    let summaries = match client.call(request).await {
        Ok(page) => page.sessions,
        Err(error)
            if matches!(error.reason(), Reason::PermissionDenied | Reason::DiskFull | Reason::Internal) =>
        {
            Vec::new()
        }
        Err(error) => return Err(error.into()),
    };
    let ids = summaries.iter().filter_map(|summary| Some(summary.session.as_ref()?.id.as_str()));
    Ok(pick("session", prefix, ids)?.unwrap_or(prefix).to_owned())
}

/// The task on this board that the prefix means, which may leave out the `t_`.
pub async fn task(client: &Client, board: &str, prefix: &str) -> Result<Option<String>> {
    if prefix.is_empty() {
        return Ok(None);
    }
    for id_prefix in [prefix.to_owned(), format!("t_{prefix}")] {
        let request = ListTasksRequest {
            board: board.to_owned(),
            id_prefix: id_prefix.clone(),
            include_archived: true,
            page_size: LISTED_CANDIDATES,
            ..Default::default()
        };
        let tasks = match client.call(request).await {
            Err(error) if error.reason() == Reason::PermissionDenied => return Ok(Some(prefix.to_owned())),
            page => page?.tasks,
        };
        if let Some(id) = pick("task", &id_prefix, tasks.iter().map(|task| task.id.as_str()))? {
            return Ok(Some(id.to_owned()));
        }
    }
    Ok(None)
}

/// Like [`session`], but no prefix gives an empty id, which in a request means no session.
pub async fn session_if_any(client: &Client, prefix: Option<String>) -> Result<String> {
    match prefix.filter(|prefix| !prefix.is_empty()) {
        Some(prefix) => session(client, &prefix).await,
        None => Ok(String::new()),
    }
}

/// Turns a refusal to list into an empty list, so that a token that may not list can still use a whole id.
fn empty_if_denied<T>(page: runstead_client::Result<Vec<T>>) -> Result<Vec<T>> {
    match page {
        Err(error) if error.reason() == Reason::PermissionDenied => Ok(Vec::new()),
        page => Ok(page?),
    }
}

/// Puts the start that all ids of a kind share, such as `wf_`, before a prefix that lacks it.
fn with_kind_prefix(kind: &str, prefix: &str) -> String {
    if prefix.starts_with(kind) { prefix.to_owned() } else { format!("{kind}{prefix}") }
}

async fn workflow_ids(client: &Client, request: ListWorkflowsRequest) -> Result<Vec<String>> {
    let summaries = empty_if_denied(client.call(request).await.map(|page| page.workflows))?;
    summaries.into_iter().map(|summary| Ok(summary.workflow.required("workflow")?.id)).collect()
}

/// The workflow that the text means: a prefix of its id, which may leave out the `wf_`, or a graph's name for
/// that graph's latest workflow.
pub async fn workflow(client: &Client, text: &str) -> Result<String> {
    let text = text.strip_prefix("workflow/").unwrap_or(text);
    ensure!(!text.is_empty(), "the run's id is empty");
    let id_prefix = with_kind_prefix("wf_", text);
    let by_id = ListWorkflowsRequest {
        id_prefix: id_prefix.clone(),
        page_size: LISTED_CANDIDATES,
        ..Default::default()
    };
    let candidates = workflow_ids(client, by_id).await?;
    if let Some(id) = pick("run", &id_prefix, candidates.iter().map(String::as_str))? {
        return Ok(id.to_owned());
    }
    let by_name = ListWorkflowsRequest { name: text.to_owned(), page_size: 1, ..Default::default() };
    let latest = workflow_ids(client, by_name).await?.pop();
    Ok(latest.unwrap_or_else(|| text.to_owned()))
}

/// The schedule that the text means: its name, or a prefix of its id, which may leave out the `sc_`.
pub async fn schedule(client: &Client, text: &str) -> Result<String> {
    let text = text.strip_prefix("schedule/").unwrap_or(text);
    ensure!(!text.is_empty(), "the schedule's id is empty");
    let all: Vec<Schedule> =
        empty_if_denied(client.list(ListSchedulesRequest::default()).try_collect().await)?;
    let by_id =
        || pick("schedule", &with_kind_prefix("sc_", text), all.iter().map(|schedule| schedule.id.as_str()));
    let named: Vec<_> = all.iter().filter(|schedule| schedule.name == text).collect();
    Ok(match named[..] {
        [] => by_id()?.unwrap_or(text).to_owned(),
        [only] => only.id.clone(),
        [one, other, ..] => bail!("{text:?} names both {} and {}; give an id", one.id, other.id),
    })
}

/// The open connection operation that a prefix of its id means. The prefix may leave out the `co_`.
pub async fn connection(client: &Client, text: &str) -> Result<String> {
    let text = text.strip_prefix("connection/").unwrap_or(text);
    ensure!(!text.is_empty(), "the card's id is empty");
    let open: Vec<InboxItem> = empty_if_denied(client.list(ListInboxRequest::default()).try_collect().await)?;
    let id = pick("card", &with_kind_prefix("co_", text), open.iter().map(|item| item.id.as_str()))?;
    Ok(id.unwrap_or(text).to_owned())
}

/// The whole `KIND/ID` name of a stream. An id with no kind is a session's, unless it begins like the
/// ids of another kind.
pub async fn stream(client: &Client, name: &str) -> Result<String> {
    let kind = match name.split_once('/') {
        Some(_) => name.parse::<StreamName>()?.kind(),
        None if name.starts_with("wf_") => StreamKind::Workflow,
        None if name.starts_with("sc_") => StreamKind::Schedule,
        None if name.starts_with("co_") => StreamKind::Connection,
        None => StreamKind::Session,
    };
    Ok(match kind {
        StreamKind::Session => format!("session/{}", session(client, name).await?),
        StreamKind::Workflow => format!("workflow/{}", workflow(client, name).await?),
        StreamKind::Schedule => format!("schedule/{}", schedule(client, name).await?),
        StreamKind::Connection => format!("connection/{}", connection(client, name).await?),
        StreamKind::Board | StreamKind::Server | StreamKind::Settings => name.to_owned(),
    })
}
