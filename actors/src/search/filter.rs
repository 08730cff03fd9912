use std::collections::HashSet;

use runstead_domain::Caller;
use runstead_proto::{
    Result,
    time::micros,
    v1::{Error, Reason, SearchFilter, Session, TaskRef},
};

use crate::Runtime;

const EXCLUDED_SESSIONS: usize = 20;
const HIDDEN_SOURCES: [&str; 2] = ["subagent", "tool"];

type InProfile<'a> = Box<dyn Fn(&str, Option<&TaskRef>) -> bool + Send + Sync + 'a>;

/// Which sessions a search may show.
pub struct Filter<'a> {
    runtime: &'a Runtime,
    in_profile: InProfile<'a>,
    asked: SearchFilter,
    excluded_roots: HashSet<String>,
    /// The caller's own session and those that it continues. What compaction took from them is
    /// out of the caller's context, so it is worth finding although its lineage is left out.
    pub own_past: HashSet<String>,
    own_root: Option<String>,
}

impl<'a> Filter<'a> {
    pub async fn new(runtime: &'a Runtime, caller: &'a Caller, asked: SearchFilter) -> Result<Self> {
        let in_profile = Box::new(runtime.profile_filter(caller, &asked.profile)?);
        if asked.exclude_session_ids.len() > EXCLUDED_SESSIONS {
            return Err(Error::new(
                Reason::TooLarge,
                format!("at most {EXCLUDED_SESSIONS} sessions can be excluded"),
            ));
        }
        let catalog = &runtime.catalog;
        let visible = async |id: &str| {
            let session = catalog.session(id).await?.filter(|session| caller.sees_session(session));
            session.ok_or_else(|| Error::not_found("session", id))
        };
        let (mut excluded_roots, mut own_past, mut own_root) = (HashSet::new(), HashSet::new(), None);
        for id in &asked.exclude_session_ids {
            excluded_roots.insert(catalog.root_id(visible(id).await?).await?);
        }
        if !asked.current_session_id.is_empty() {
            let current = visible(&asked.current_session_id).await?;
            own_past.extend(catalog.continued(current.clone()).await?.into_iter().map(|session| session.id));
            own_root = Some(catalog.root_id(current).await?);
        }
        Ok(Self { runtime, in_profile, asked, excluded_roots, own_past, own_root })
    }

    pub fn exclude(&mut self, root_id: String) {
        self.excluded_roots.insert(root_id);
    }

    /// The id of the session's lineage, if the session passes and the lineage is not the caller's.
    pub async fn lineage_of(&self, session: &Session) -> Result<Option<String>> {
        Ok(self.any_lineage_of(session).await?.filter(|root_id| Some(root_id) != self.own_root.as_ref()))
    }

    /// As [`Self::lineage_of`], letting the caller's own lineage through.
    pub async fn any_lineage_of(&self, session: &Session) -> Result<Option<String>> {
        let (asked, started) = (&self.asked, micros(session.started_at));
        let passes = (self.in_profile)(&session.profile, session.task.as_ref())
            && (asked.include_subagents || !HIDDEN_SOURCES.contains(&session.source.as_str()))
            && (asked.after.is_none() || started >= micros(asked.after))
            && (asked.before.is_none() || started < micros(asked.before));
        if !passes {
            return Ok(None);
        }
        Ok(Some(self.runtime.catalog.root_id(session.clone()).await?)
            .filter(|id| !self.excluded_roots.contains(id)))
    }
}
