//! A unique prefix serves for an id.

use anyhow::{Result, bail};
use runstead_client::{
    Client, StreamName,
    v1::{ListSessionsRequest, Reason},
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

/// What matches nothing is passed on as it is, for the gateway to say what is wrong with it.
pub async fn session(client: &Client, prefix: &str) -> Result<String> {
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

pub async fn stream(client: &Client, name: &str) -> Result<String> {
    let name: StreamName = name.parse()?;
    Ok(if name.is_session() {
        format!("session/{}", session(client, name.id()).await?)
    } else {
        name.to_string()
    })
}
