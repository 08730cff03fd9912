//! A board at one durable `seq`, with the cold rows and records that go with it.

use async_stream::try_stream;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use prost::Message;
use runstead_domain::{
    Caller,
    board::{BoardState, keys, records},
};
use runstead_proto::{
    Result, StreamName,
    limits::ID_BYTES,
    v1::{board_event::Kind as Happened, *},
};
use runstead_store::Scan;

use super::board_stream;
use crate::{
    At, Runtime,
    actor::Mail,
    error::{corrupt, stored},
    rows::{self, Keyed},
    state::Unreadable,
};

const LISTED_CHILDREN: usize = 10_000;

pub struct Reader<'a> {
    pub runtime: &'a Runtime,
    pub stream: StreamName,
    pub at: At<BoardState>,
}

/// Items from a task's records, each with its record's `seq`.
pub type Chain<'a, T> = BoxStream<'a, Result<(u64, T)>>;

impl Runtime {
    /// Unlike other reads this loads the actor, since a large board is too dear to fold each time.
    pub(crate) async fn read_board(&self, caller: &Caller, board: &str) -> Result<Reader<'_>> {
        let stream = board_stream(caller, board)?;
        if self.owns(stream.as_str()) {
            self.board_actors.send(self, &stream, Mail::Wake);
        }
        match self.latest::<BoardState>(&stream).await {
            Ok(at) => {
                at.state.require_visible(&stream, caller).map(|()| Reader { runtime: self, stream, at })
            }
            Err(error) => {
                Err(Unreadable::new(self, &stream, error).await.told_to::<BoardState>(&stream, caller, None))
            }
        }
    }
}

impl Reader<'_> {
    /// Any task, whoever may see it.
    pub async fn find(&self, id: &str) -> Result<Option<Task>> {
        if let Some(task) = self.at.state.task(id) {
            return Ok(Some(Task::clone(task)));
        }
        if id.len() > ID_BYTES {
            return Ok(None);
        }
        let row = self.runtime.log.row(self.stream.as_str(), &keys::task(id)).await.map_err(stored)?;
        self.once_durable(&row.unwrap_or_default()).await
    }

    /// A cold row can be ahead of the state, and of the disk.
    pub async fn once_durable(&self, row: &[u8]) -> Result<Option<Task>> {
        let task = keys::decode_task(row);
        if task.as_ref().is_some_and(|task| records(task).last > self.at.seq) {
            self.runtime.latest::<BoardState>(&self.stream).await?;
        }
        Ok(task)
    }

    pub async fn task(&self, caller: &Caller, id: &str) -> Result<Task> {
        self.find(id).await?.filter(|task| caller.sees_task(task)).ok_or_else(|| Error::not_found("task", id))
    }

    pub fn rows(&self, scan: Scan) -> Keyed<'_, Bytes> {
        rows::all(&*self.runtime.log, self.stream.as_str(), scan)
    }

    async fn record(&self, seq: u64) -> Result<Record> {
        self.runtime.record(&self.stream, seq).await
    }

    async fn happened(&self, seq: u64) -> Result<Option<Happened>> {
        Ok(if seq == 0 { None } else { happened(self.record(seq).await?) })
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
                let is_own = record.board_event().and_then(|event| event.task.as_ref()).is_some_and(|task| task.id == task_id);
                let Some((item, previous_seq)) = step(record).filter(|(_, previous)| is_own && *previous < seq) else { break };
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
        // They name no `seq`, so all that is in flight is waited for.
        self.runtime.latest::<BoardState>(&self.stream).await.map(|_| attachments)
    }

    pub async fn child_ids(&self, caller: &Caller, task: &Task) -> Result<Vec<String>> {
        let (mut ids, mut links) =
            (Vec::new(), self.rows(rows::under(keys::children(&task.id), None)).take(LISTED_CHILDREN));
        while let Some((_, id)) = links.try_next().await? {
            let child = self.find(&String::from_utf8_lossy(&id)).await?;
            ids.extend(
                child
                    .filter(|child| caller.sees_task(child) && child.parent_ids.contains(&task.id))
                    .map(|child| child.id),
            );
        }
        Ok(ids)
    }
}

fn happened(record: Record) -> Option<Happened> {
    match record.event?.kind? {
        event::Kind::Board(event) => event.kind,
        _ => None,
    }
}
