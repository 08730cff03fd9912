//! Which sessions a search may show. It deals in lineages: a session with its forks, continuations and
//! subagents, named by the id of the one that they all come from.

use std::collections::HashSet;

use runstead_domain::Caller;
use runstead_proto::{
    Result,
    time::micros,
    v1::{Error, Reason, SearchFilter, Session},
};

use crate::{Listings, settings::ProfileFilter};

const EXCLUDED_SESSIONS: usize = 20;
const HIDDEN_SOURCES: [&str; 2] = ["subagent", "tool"];

pub struct Filter<'a> {
    listings: &'a Listings,
    profiles: ProfileFilter<'a>,
    asked: SearchFilter,
    excluded_roots: HashSet<String>,
    /// The caller's own session and those that it continues. What compaction took from them is
    /// out of the caller's context, so it is worth finding although its lineage is left out.
    own_past: HashSet<String>,
    own_root: Option<String>,
}

impl<'a> Filter<'a> {
    pub async fn new(listings: &'a Listings, caller: &'a Caller, asked: SearchFilter) -> Result<Self> {
        let profiles = listings.settings.profile_filter(caller, &asked.profile)?;
        if asked.exclude_session_ids.len() > EXCLUDED_SESSIONS {
            return Err(Error::new(
                Reason::TooLarge,
                format!("at most {EXCLUDED_SESSIONS} sessions can be excluded"),
            ));
        }
        let mut excluded_roots = HashSet::new();
        for id in &asked.exclude_session_ids {
            excluded_roots.insert(listings.root_id(visible(listings, caller, id).await?).await?);
        }
        let mut own_past = HashSet::new();
        let mut own_root = None;
        if !asked.current_session_id.is_empty() {
            let current = visible(listings, caller, &asked.current_session_id).await?;
            own_past.extend(listings.continued(current.clone()).await?.into_iter().map(|session| session.id));
            own_root = Some(listings.root_id(current).await?);
        }
        Ok(Self { listings, profiles, asked, excluded_roots, own_past, own_root })
    }

    pub fn exclude(&mut self, root_id: String) {
        self.excluded_roots.insert(root_id);
    }

    /// Returns the id of the session's lineage. It returns `None` if the session must not be shown: the
    /// filter rejects it, or its lineage is excluded or is the caller's own.
    pub async fn lineage_if_shown(&self, session: &Session) -> Result<Option<String>> {
        Ok(self.lineage_if_passes(session).await?.filter(|root_id| Some(root_id) != self.own_root.as_ref()))
    }

    /// As [`Self::lineage_if_shown`], but a match in the caller's own past passes too.
    pub async fn lineage_if_match_shown(&self, session: &Session) -> Result<Option<String>> {
        if self.own_past.contains(&session.id) {
            return self.lineage_if_passes(session).await;
        }
        self.lineage_if_shown(session).await
    }

    async fn lineage_if_passes(&self, session: &Session) -> Result<Option<String>> {
        let asked = &self.asked;
        let started = micros(session.started_at);
        let passes = self.profiles.passes_session(session)
            && (asked.include_subagents || !HIDDEN_SOURCES.contains(&session.source.as_str()))
            && (asked.after.is_none() || started >= micros(asked.after))
            && (asked.before.is_none() || started < micros(asked.before));
        if !passes {
            return Ok(None);
        }
        let root_id = self.listings.root_id(session.clone()).await?;
        if self.excluded_roots.contains(&root_id) { Ok(None) } else { Ok(Some(root_id)) }
    }
}

async fn visible(listings: &Listings, caller: &Caller, id: &str) -> Result<Session> {
    let session = listings.session(id).await?.filter(|session| caller.sees_session(session));
    session.ok_or_else(|| Error::not_found("session", id))
}
