//! Reading a board as of one durable `seq`. Unfinished tasks are in its state, and finished tasks, texts and
//! history are read from the log.

use async_stream::try_stream;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use prost::Message;
use runstead_domain::{
    Caller,
    board::{BoardState, keys, records},
};
use runstead_engine::{
    At,
    error::{corrupt, stored},
    rows::{self, Keyed},
};
use runstead_proto::{
    Result, StreamName,
    limits::ID_BYTES,
    v1::{board_event::Kind as Happened, *},
};
use runstead_store::Scan;

use super::Boards;

const LISTED_CHILDREN: usize = 10_000;

pub struct BoardReader<'a> {
    pub(super) boards: &'a Boards,
    pub stream: StreamName,
    pub at: At<BoardState>,
}

/// Items from a task's records, latest first, each with its record's `seq`.
pub type Chain<'a, T> = BoxStream<'a, Result<(u64, T)>>;

impl BoardReader<'_> {
    /// Any task, whoever may see it.
    pub async fn find(&self, id: &str) -> Result<Option<Task>> {
        if let Some(task) = self.at.state.task(id) {
            return Ok(Some(Task::clone(task)));
        }
        if id.len() > ID_BYTES {
            return Ok(None);
        }
        match self.boards.log.row(self.stream.as_str(), &keys::task(id)).await.map_err(stored)? {
            Some(row) => self.decode_once_durable(&row).await,
            None => Ok(None),
        }
    }

    /// For a row that holds a task's id.
    pub(super) async fn find_by_row(&self, id: &[u8]) -> Result<Option<Task>> {
        self.find(str::from_utf8(id).map_err(|cause| corrupt("a task's id", cause))?).await
    }

    /// Decodes a finished task's row. The row may come from a commit that is later than this state and not
    /// yet durable, and then this waits for that commit.
    pub(super) async fn decode_once_durable(&self, row: &[u8]) -> Result<Option<Task>> {
        let task = keys::decode_task(row)?;
        if task.as_ref().is_some_and(|task| records(task).last > self.at.seq) {
            self.wait_for_commits().await?;
        }
        Ok(task)
    }

    async fn wait_for_commits(&self) -> Result<()> {
        self.boards.actors.latest(&self.stream).await?;
        Ok(())
    }

    pub async fn task(&self, caller: &Caller, id: &str) -> Result<Task> {
        self.find(id).await?.filter(|task| caller.sees_task(task)).ok_or_else(|| Error::not_found("task", id))
    }

    pub fn rows(&self, scan: Scan) -> Keyed<'_, Bytes> {
        rows::all(&*self.boards.log, self.stream.as_str(), scan)
    }

    async fn record(&self, seq: u64) -> Result<Record> {
        runstead_engine::records::one(&*self.boards.log, &self.stream, seq).await
    }

    async fn happened(&self, seq: u64) -> Result<Option<Happened>> {
        if seq == 0 {
            return Ok(None);
        }
        Ok(happened(self.record(seq).await?))
    }

    pub async fn body(&self, task: &Task) -> Result<String> {
        Ok(match self.happened(records(task).body).await? {
            Some(Happened::Created(created)) => created.body,
            Some(Happened::Edited(edited)) => edited.body.unwrap_or_default(),
            _ => String::new(),
        })
    }

    pub async fn result(&self, task: &Task) -> Result<String> {
        Ok(match self.happened(records(task).result).await? {
            Some(Happened::RunEnded(ended)) => ended.result,
            Some(Happened::Created(created)) => created.result,
            Some(Happened::Edited(edited)) => edited.result.unwrap_or_default(),
            _ => String::new(),
        })
    }

    /// Follows records backwards from `seq`. `step` gives a record's item and the record before it.
    fn chain<T: Send + 'static>(
        &self,
        task_id: &str,
        mut seq: u64,
        step: fn(Record) -> Option<(T, u64)>,
    ) -> Chain<'_, T> {
        let task_id = task_id.to_owned();
        Box::pin(try_stream! {
            while seq > 0 {
                let record = self.record(seq).await?;
                // The start can come from a page token, which anyone can make.
                if !is_about_task(&record, &task_id) {
                    break;
                }
                let Some((item, previous_seq)) = step(record) else { break };
                if previous_seq >= seq {
                    break;
                }
                yield (seq, item);
                seq = previous_seq;
            }
        })
    }

    pub fn runs(&self, task_id: &str, from_seq: u64) -> Chain<'_, Run> {
        self.chain(task_id, from_seq, |record| match happened(record)? {
            Happened::RunEnded(ended) => Some((ended.run?, ended.previous_seq)),
            _ => None,
        })
    }

    pub fn comments(&self, task_id: &str, from_seq: u64) -> Chain<'_, Comment> {
        self.chain(task_id, from_seq, |record| match happened(record)? {
            Happened::Commented(commented) => Some((commented.comment?, commented.previous_seq)),
            _ => None,
        })
    }

    pub fn history(&self, task_id: &str, from_seq: u64) -> Chain<'_, Record> {
        self.chain(task_id, from_seq, |record| {
            let previous_seq = record.board_event()?.previous_seq;
            Some((Record { changes: Vec::new(), ..record }, previous_seq))
        })
    }

    pub async fn attachments(&self, task: &Task) -> Result<Vec<Attachment>> {
        if task.attachment_count == 0 {
            return Ok(Vec::new());
        }
        let decode =
            |(_, row)| async { Attachment::decode(row).map_err(|cause| corrupt("an attachment", cause)) };
        let attachments =
            self.rows(rows::under(keys::attachments(&task.id), None)).and_then(decode).try_collect().await?;
        // Attachments' rows have no `seq` that shows whether they are durable, so this waits for all commits.
        self.wait_for_commits().await?;
        Ok(attachments)
    }

    pub async fn child_ids(&self, caller: &Caller, task: &Task) -> Result<Vec<String>> {
        let mut ids = Vec::new();
        let mut links = self.rows(rows::under(keys::children(&task.id), None)).take(LISTED_CHILDREN);
        while let Some((_, id)) = links.try_next().await? {
            if let Some(child) = self.find_by_row(&id).await?
                && caller.sees_task(&child)
                && child.parent_ids.contains(&task.id)
            {
                ids.push(child.id);
            }
        }
        Ok(ids)
    }
}

fn is_about_task(record: &Record, task_id: &str) -> bool {
    let task = record.board_event().and_then(|event| event.task.as_ref());
    task.is_some_and(|task| task.id == task_id)
}

fn happened(record: Record) -> Option<Happened> {
    match record.event?.kind? {
        event::Kind::Board(event) => event.kind,
        _ => None,
    }
}
