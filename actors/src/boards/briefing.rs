//! Gathering what a task's prompt tells of.

use futures::{StreamExt, TryStreamExt};
use prost::Message;
use runstead_domain::{
    Caller,
    board::{Briefing, ParentWork, keys, records},
};
use runstead_proto::{Result, v1::*};
use runstead_store::Scan;

use super::{Reader, reader::Chain};
use crate::{
    error::{corrupt, stored},
    now,
};

/// How far back the run that a review approved is looked for.
const RUNS_SEARCHED: usize = 20;

async fn latest<T>(chain: Chain<'_, T>, count: usize) -> Result<Vec<T>> {
    chain.take(count).map_ok(|(_, item)| item).try_collect().await
}

impl Reader<'_> {
    /// For the task's own run, which sees its whole tenant.
    pub async fn briefing(&self, task: &Task) -> Result<Briefing> {
        self.briefing_for(&Caller::system(), task).await
    }

    pub async fn briefing_for(&self, caller: &Caller, task: &Task) -> Result<Briefing> {
        let mut parents = Vec::new();
        for id in &task.parent_ids {
            match self
                .find(id)
                .await?
                .filter(|parent| Briefing::tells_of(task, parent) && caller.sees_task(parent))
            {
                Some(parent) if parents.len() < Briefing::PARENTS => {
                    parents.push(self.work_of(parent).await?)
                }
                // There is no room for it, but it is counted.
                Some(parent) => parents.push(ParentWork { task: parent, ..ParentWork::default() }),
                None => {}
            }
        }
        Ok(Briefing {
            board: self.at.state.board(&self.stream),
            body: self.body(task).await?,
            attachments: self.attachments(task).await?,
            runs: latest(self.runs(&task.id, records(task).run), Briefing::RUNS).await?,
            parents,
            completions: if task.is_owned() { Vec::new() } else { self.completions(task).await? },
            comments: latest(self.comments(&task.id, records(task).comment), Briefing::comment_limit(task))
                .await?,
            task: task.clone(),
            now: now(),
        })
    }

    async fn work_of(&self, task: Task) -> Result<ParentWork> {
        let (mut runs, mut earlier) =
            (Vec::<Run>::new(), self.runs(&task.id, records(&task).run).take(RUNS_SEARCHED));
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

    async fn completions(&self, task: &Task) -> Result<Vec<keys::Completion>> {
        let durable = Scan::floor(keys::completions(task), keys::completion(task, self.at.seq));
        let rows = self
            .runtime
            .log
            .scan(self.stream.as_str(), Scan { limit: Briefing::COMPLETIONS + 1, ..durable })
            .await;
        let decode = |(_, row)| keys::Completion::decode(row).map_err(|cause| corrupt("a completion", cause));
        let mut completions = rows.map_err(stored)?.into_iter().map(decode).collect::<Result<Vec<_>>>()?;
        completions.retain(|done| done.task_id != task.id && !task.parent_ids.contains(&done.task_id));
        completions.truncate(Briefing::COMPLETIONS);
        Ok(completions)
    }
}
