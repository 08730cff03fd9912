//! Walking from a session to its relatives. No walk leaves the session's profile, board or tenant.
//!
//! A lineage is an original session with all of its forks, subagents and continuations.

use std::collections::HashSet;

use futures::TryStreamExt;
use runstead_proto::{
    Result,
    time::micros,
    v1::{Relation, Session},
};

use super::{Listings, decode_id, keys};

/// Generations followed in either direction.
const DEPTH: usize = 10_000;

fn is_in_same_scope(parent: &Session, child: &Session) -> bool {
    let [above, below] =
        [parent, child].map(|session| session.task.as_ref().map(|task| (&task.board, &task.tenant)));
    parent.profile == child.profile && above == below
}

impl Listings {
    /// The session itself, then its parent, and so on.
    pub async fn ancestry(&self, session: Session) -> Result<Vec<Session>> {
        // Imports name their own parents, so the way up can be a circle.
        let mut seen = HashSet::from([session.id.clone()]);
        let mut ancestry = vec![session];
        while seen.len() < DEPTH
            && let Some(child) = ancestry.last()
            && !child.parent_id.is_empty()
        {
            let Some(parent) = self.session(&child.parent_id).await? else { break };
            if !is_in_same_scope(&parent, child) || !seen.insert(parent.id.clone()) {
                break;
            }
            ancestry.push(parent);
        }
        Ok(ancestry)
    }

    /// The id that all sessions of one lineage share.
    pub async fn root_id(&self, session: Session) -> Result<String> {
        let own_id = session.id.clone();
        Ok(self.ancestry(session).await?.pop().map_or(own_id, |root| root.id))
    }

    pub async fn children(&self, parent: &Session) -> Result<Vec<Session>> {
        let mut children = Vec::new();
        let mut rows = self.rows(keys::children(&parent.id), None);
        while let Some((_, id)) = rows.try_next().await? {
            if let Some(child) = self.session(decode_id(&id)?).await?
                && is_in_same_scope(parent, &child)
            {
                children.push(child);
            }
        }
        Ok(children)
    }

    /// The id of a fork that is still copying this session's messages.
    pub async fn copying_child(&self, id: &str) -> Result<Option<String>> {
        let Some(parent) = self.session(id).await? else { return Ok(None) };
        let mut children = self.children(&parent).await?.into_iter();
        Ok(children.find(|child| child.copying.is_some()).map(|child| child.id))
    }

    /// The session, and the earlier ones that it continues, latest first.
    pub async fn continued(&self, session: Session) -> Result<Vec<Session>> {
        let mut ancestry = self.ancestry(session).await?;
        let start = ancestry.iter().position(|session| session.relation() != Relation::Continuation);
        ancestry.truncate(start.map_or(usize::MAX, |index| index + 1));
        Ok(ancestry)
    }

    /// The ids of a session's whole chain of continuations, from its start to its tip.
    pub async fn chain(&self, id: &str) -> Result<Vec<String>> {
        let Some(mut tip) = self.session(id).await? else { return Ok(Vec::new()) };
        let mut chain: Vec<_> =
            self.continued(tip.clone()).await?.into_iter().rev().map(|session| session.id).collect();
        while chain.len() < DEPTH {
            let children = self.children(&tip).await?.into_iter();
            let continuations = children
                .filter(|child| child.relation() == Relation::Continuation && !chain.contains(&child.id));
            let Some(next) = continuations.max_by_key(|child| micros(child.started_at)) else {
                break;
            };
            chain.push(next.id.clone());
            tip = next;
        }
        Ok(chain)
    }
}
