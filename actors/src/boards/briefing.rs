//! Gathering a task's briefing: the body, earlier runs, comments, parents' results and completions that go
//! into its prompt. A completion is a one-line summary of a task that the same assignee completed earlier.

use futures::{StreamExt, TryStreamExt};
use prost::Message;
use runstead_domain::{
    Caller,
    board::{Briefing, ParentWork, keys, records},
};
use runstead_engine::{
    error::{corrupt, stored},
    now,
};
use runstead_proto::{Result, v1::*};
use runstead_store::Scan;

use super::{BoardReader, Chain};

/// How far back the run that a review approved is looked for.
const RUNS_SEARCHED: usize = 20;

async fn latest<T>(chain: Chain<'_, T>, count: usize) -> Result<Vec<T>> {
    chain.take(count).map_ok(|(_, item)| item).try_collect().await
}

impl BoardReader<'_> {
    /// For the task's own run, which sees its whole tenant.
    pub async fn briefing(&self, task: &Task) -> Result<Briefing> {
        self.briefing_for(&Caller::system(), task).await
    }

    /// Gathers the briefing as `caller` may see it. The caller must already be allowed to see `task`.
    pub async fn briefing_for(&self, caller: &Caller, task: &Task) -> Result<Briefing> {
        let mut parents = Vec::new();
        for id in &task.parent_ids {
            let Some(parent) = self.find(id).await? else { continue };
            if !Briefing::includes_parent(task, &parent) || !caller.sees_task(&parent) {
                continue;
            }
            if parents.len() < Briefing::PARENTS {
                parents.push(self.work_of(parent).await?);
            } else {
                // There is no room for its work, but it is counted.
                parents.push(ParentWork { task: parent, ..ParentWork::default() });
            }
        }
        Ok(Briefing {
            board: self.at.state.board(&self.stream),
            body: self.body(task).await?,
            attachments: self.attachments(task).await?,
            runs: latest(self.runs(&task.id, records(task).run), Briefing::RUNS).await?,
            parents,
            // A task that another stream owns, such as a workflow's, is prompted only with its body and any
            // steering, so it needs no completions.
            completions: if task.is_owned() { Vec::new() } else { self.completions(task).await? },
            comments: latest(self.comments(&task.id, records(task).comment), Briefing::comment_limit(task))
                .await?,
            task: task.clone(),
            now: now(),
        })
    }

    async fn work_of(&self, task: Task) -> Result<ParentWork> {
        // The last run is shown, and if that was a review, so is the run whose work it approved.
        let mut runs = Vec::<Run>::new();
        let mut earlier = self.runs(&task.id, records(&task).run).take(RUNS_SEARCHED);
        while runs.last().is_none_or(|run| run.is_review)
            && let Some((_, run)) = earlier.try_next().await?
        {
            if runs.is_empty() || (run.outcome() == RunOutcome::ReviewRequested && !run.is_review) {
                runs.push(run);
            }
        }
        Ok(ParentWork {
            runs,
            result: self.result(&task).await?,
            attachments: self.attachments(&task).await?,
            task,
        })
    }

    /// Returns the assignee's latest completions, except those of the task and its parents, which have their
    /// own sections in the prompt.
    ///
    /// They need no access check. `Caller::sees_task` decides by assignee or by tenant, and the rows are
    /// keyed by both, so whoever sees `task` could see each of these tasks when it was completed.
    async fn completions(&self, task: &Task) -> Result<Vec<keys::Completion>> {
        // The scan runs backwards from this reader's `seq`, so it skips rows that were written since.
        let latest_first = Scan::floor(keys::completions(task), keys::completion(task, self.at.seq));
        // One more row is read for the task and for each parent, because their rows are dropped below.
        let scan = Scan { limit: Briefing::COMPLETIONS + 1 + task.parent_ids.len(), ..latest_first };
        let mut completions = Vec::new();
        for (_, row) in self.boards.log.scan(self.stream.as_str(), scan).await.map_err(stored)? {
            completions.push(keys::Completion::decode(row).map_err(|cause| corrupt("a completion", cause))?);
        }
        completions.retain(|done| done.task_id != task.id && !task.parent_ids.contains(&done.task_id));
        completions.truncate(Briefing::COMPLETIONS);
        Ok(completions)
    }
}
