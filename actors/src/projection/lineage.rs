//! Walking from a session to its relatives. No walk leaves the session's profile, board or tenant.

use std::{collections::HashSet, ops::Bound};

use runstead_proto::{
    Result,
    v1::{Relation, Session},
};
use runstead_store::Scan;

use super::{Catalog, catalog::children_prefix};

/// Generations followed in either direction.
const DEPTH: usize = 10_000;
const CHILDREN_PER_SCAN: usize = 256;

fn is_in_same_scope(parent: &Session, child: &Session) -> bool {
    let [above, below] =
        [parent, child].map(|session| session.task.as_ref().map(|task| (&task.board, &task.tenant)));
    parent.profile == child.profile && above == below
}

impl Catalog {
    /// The session itself, then its parent, and so on.
    pub async fn ancestry(&self, session: Session) -> Result<Vec<Session>> {
        // Imports name their own parents, so the way up can be a circle.
        let mut seen = HashSet::from([session.id.clone()]);
        let mut ancestry = vec![session];
        while let Some(child) =
            ancestry.last().filter(|child| !child.parent_id.is_empty() && seen.len() < DEPTH)
        {
            match self.session(&child.parent_id).await? {
                Some(parent) if is_in_same_scope(&parent, child) && seen.insert(parent.id.clone()) => {
                    ancestry.push(parent)
                }
                _ => break,
            }
        }
        Ok(ancestry)
    }

    /// The id that all sessions of one lineage share.
    pub async fn root_id(&self, session: Session) -> Result<String> {
        Ok(self.ancestry(session).await?.pop().map(|root| root.id).unwrap_or_default())
    }

    pub async fn children(&self, parent: &Session) -> Result<Vec<Session>> {
        let (mut children, mut from) = (Vec::new(), Bound::Unbounded);
        loop {
            let rows =
                self.scan(Scan::prefix(children_prefix(&parent.id), CHILDREN_PER_SCAN).from(from)).await?;
            for (_, id) in &rows {
                let child = self.session(&String::from_utf8_lossy(id)).await?;
                children.extend(child.filter(|child| is_in_same_scope(parent, child)));
            }
            match rows.into_iter().nth(CHILDREN_PER_SCAN - 1) {
                Some((last_key, _)) => from = Bound::Excluded(last_key),
                None => return Ok(children),
            }
        }
    }

    pub async fn copying_child(&self, id: &str) -> Result<Option<String>> {
        let Some(parent) = self.session(id).await? else { return Ok(None) };
        Ok(self
            .children(&parent)
            .await?
            .into_iter()
            .find(|child| child.copying.is_some())
            .map(|child| child.id))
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
            let Some(next) = continuations.max_by_key(|child| runstead_proto::time::micros(child.started_at))
            else {
                break;
            };
            chain.push(next.id.clone());
            tip = next;
        }
        Ok(chain)
    }
}
