//! A unique prefix serves for an id.

use anyhow::{Result, bail};
use runstead_client::{
    Client, StreamName,
    v1::{ListSessionsRequest, ListTasksRequest, Reason},
};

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

/// What matches nothing is passed on as it is, for the gateway to say what is wrong with it.
pub async fn session(client: &Client, prefix: &str) -> Result<String> {
    let prefix = prefix.strip_prefix("session/").unwrap_or(prefix);
    StreamName::session(prefix)?;
    let request = ListSessionsRequest {
        id_prefix: prefix.to_owned(),
        include_archived: true,
        page_size: LISTED_CANDIDATES,
        ..Default::default()
    };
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
    for id_prefix in [prefix.to_owned(), format!("t_{prefix}")].into_iter().filter(|_| !prefix.is_empty()) {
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

/// An id with no kind is a session's.
pub async fn stream(client: &Client, name: &str) -> Result<String> {
    if name.contains('/') && !name.parse::<StreamName>()?.is_session() {
        return Ok(name.to_owned());
    }
    Ok(format!("session/{}", session(client, name).await?))
}
