//! Pages of tasks, and of a task's runs, comments and records.

use std::cmp::Reverse;

use async_stream::try_stream;
use futures::{StreamExt, TryStreamExt};
use prost::Message;
use runstead_domain::{
    Caller,
    board::{Rank, keys, records},
};
use runstead_proto::{Result, limits::ID_BYTES, v1::*};
use runstead_store::Scan;

use super::{Reader, reader::Chain};
use crate::{
    Runtime, cursor,
    projection::{DEFAULT_PAGE, MOST_PAGE, page, page_size},
    rows::{self, Keyed},
};

/// The last task of a page in the usual order.
#[derive(Message)]
struct Place {
    #[prost(enumeration = "TaskStatus", tag = "1")]
    status: i32,
    #[prost(int64, tag = "2")]
    priority: i64,
    #[prost(int64, tag = "3")]
    created: i64,
    /// Of its creation, or for a finished task of its finish.
    #[prost(uint64, tag = "4")]
    seq: u64,
}

fn placed(task: Task) -> (Vec<u8>, Task) {
    let Rank { priority, created, created_seq } = Rank::of(&task);
    let seq = if task.status().is_finished() { records(&task).finished } else { created_seq };
    (Place { status: task.status, priority: priority.0, created, seq }.encode_to_vec(), task)
}

type Wanted<'a> = &'a (dyn Fn(&Task) -> bool + Sync);

impl Reader<'_> {
    fn by_column<'a>(
        &'a self,
        statuses: &'a [TaskStatus],
        after: Place,
        is_wanted: Wanted<'a>,
    ) -> Keyed<'a, Task> {
        Box::pin(try_stream! {
            for status in statuses.iter().filter(|status| **status >= after.status()) {
                let rank = Rank { priority: Reverse(after.priority), created: after.created, created_seq: after.seq };
                for task in self.at.state.column(*status, (*status == after.status()).then_some(rank)).filter(|task| is_wanted(task)) {
                    yield placed(Task::clone(task));
                }
            }
            let before_seq = if after.status().is_finished() { after.seq } else { self.at.seq + 1 };
            let earlier = rows::under(keys::FINISHED, Some(keys::finished(before_seq)));
            let mut rows = self.rows(Scan { reverse: true, ..earlier });
            if !statuses.iter().any(|status| status.is_finished()) {
                return;
            }
            while let Some((key, id)) = rows.try_next().await? {
                let task = self.find(&String::from_utf8_lossy(&id)).await?;
                if let Some(task) = task.filter(|task| keys::finished(records(task).finished) == key && is_wanted(task)) {
                    yield placed(task);
                }
            }
        })
    }

    fn by_id<'a>(&'a self, prefix: &'a str, after: String, is_wanted: Wanted<'a>) -> Keyed<'a, Task> {
        let mut rows =
            self.rows(rows::under(keys::task(prefix), (!after.is_empty()).then(|| keys::task(&after))));
        let live =
            self.at.state.tasks_from(prefix.max(&after)).take_while(move |task| task.id.starts_with(prefix));
        let live: Box<dyn Iterator<Item = _> + Send> =
            Box::new(live.filter(move |task| task.id != after && is_wanted(task)));
        let mut live = live.peekable();
        Box::pin(try_stream! {
            while let Some((_, row)) = rows.try_next().await? {
                let Some(cold) = self.once_durable(&row).await? else { continue };
                while let Some(task) = live.next_if(|task| task.id <= cold.id) {
                    yield (task.id.clone().into_bytes(), Task::clone(task));
                }
                if self.at.state.task(&cold.id).is_none() && is_wanted(&cold) {
                    yield (cold.id.clone().into_bytes(), cold);
                }
            }
            for task in live {
                yield (task.id.clone().into_bytes(), Task::clone(task));
            }
        })
    }
}

/// The fields that the requests for a task's history share.
macro_rules! history {
    ($($method:ident: $request:ident => $response:ident { $items:ident } by $chain:ident from $start:ident;)*) => {$(
        pub async fn $method(&self, caller: &Caller, request: $request) -> Result<$response> {
            let board = self.read_board(caller, &request.board).await?;
            let task = board.task(caller, &request.task_id).await?;
            let listing = format!("the {} of {}", stringify!($items), task.id);
            let chain = |from_seq| board.$chain(&task.id, from_seq);
            let ($items, next_page_token) =
                history_page(&listing, chain, task.records.unwrap_or_default().$start, request.page_size, &request.page_token).await?;
            Ok($response { $items, next_page_token })
        }
    )*};
}

async fn history_page<'a, T: Message + 'a>(
    listing: &str,
    chain: impl FnOnce(u64) -> Chain<'a, T>,
    latest_seq: u64,
    size: u32,
    page_token: &str,
) -> Result<(Vec<T>, String)> {
    let after = cursor::resolve_page(listing, page_token)?
        .map(|place| place.first_chunk().map_or(0, |seq| u64::from_be_bytes(*seq)));
    let items = chain(after.unwrap_or(latest_seq).min(latest_seq)).skip(after.is_some().into());
    let items = items.map_ok(|(seq, item)| (seq.to_be_bytes().to_vec(), item));
    page(listing, items.boxed(), page_size(size, DEFAULT_PAGE, MOST_PAGE), |_| true).await
}

impl Runtime {
    pub async fn list_tasks(&self, caller: &Caller, request: ListTasksRequest) -> Result<ListTasksResponse> {
        let (board, prefix) = (self.read_board(caller, &request.board).await?, &request.id_prefix);
        if prefix.len() > ID_BYTES {
            return Err(Error::too_large("id_prefix", prefix.len(), ID_BYTES));
        }
        let is_asked_for = |status: &TaskStatus| match request.statuses.is_empty() {
            true => request.include_archived || *status != TaskStatus::Archived,
            false => request.statuses().any(|asked| asked == *status),
        };
        let statuses: Vec<_> = TaskStatus::ALL.into_iter().filter(is_asked_for).collect();
        let assignee = request.assignee.as_ref().map(|name| name.trim().to_lowercase());
        let is_wanted = |task: &Task| {
            caller.sees_task(task)
                && statuses.contains(&task.status())
                && assignee.as_ref().is_none_or(|name| *name == task.assignee)
                && request.tenant.as_ref().is_none_or(|tenant| *tenant == task.tenant)
        };
        let listing = if prefix.is_empty() { "tasks" } else { "tasks by id" };
        let after = cursor::resolve_page(listing, &request.page_token)?.unwrap_or_default();
        let all = match prefix.as_str() {
            "" => board.by_column(&statuses, Place::decode(&after[..]).unwrap_or_default(), &is_wanted),
            prefix => board.by_id(prefix, String::from_utf8_lossy(&after).into_owned(), &is_wanted),
        };
        let (tasks, next_page_token) =
            page(listing, all, page_size(request.page_size, DEFAULT_PAGE, MOST_PAGE), |_| true).await?;
        Ok(ListTasksResponse { tasks, next_page_token })
    }

    history! {
        list_runs: ListRunsRequest => ListRunsResponse { runs } by runs from run;
        list_comments: ListCommentsRequest => ListCommentsResponse { comments } by comments from comment;
        list_task_records: ListTaskRecordsRequest => ListTaskRecordsResponse { records } by history from last;
    }
}
