//! Pages of a board's tasks. Unfinished ones come from its state, and finished ones from its cold rows.

use std::cmp::Reverse;

use async_stream::try_stream;
use futures::TryStreamExt;
use prost::Message;
use runstead_domain::{
    Caller,
    board::{Rank, keys, records},
};
use runstead_engine::{
    cursor, page,
    rows::{self, Keyed},
};
use runstead_proto::{Result, limits::ID_BYTES, v1::*};
use runstead_store::Scan;

use super::BoardReader;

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

fn with_place(task: Task) -> (Vec<u8>, Task) {
    let Rank { priority, created, created_seq } = Rank::of(&task);
    let seq = if task.status().is_finished() { records(&task).finished } else { created_seq };
    (Place { status: task.status, priority: priority.0, created, seq }.encode_to_vec(), task)
}

fn with_id(task: Task) -> (Vec<u8>, Task) {
    (task.id.clone().into_bytes(), task)
}

type Wanted<'a> = &'a (dyn Fn(&Task) -> bool + Sync);

impl BoardReader<'_> {
    pub async fn list_tasks(&self, caller: &Caller, request: ListTasksRequest) -> Result<ListTasksResponse> {
        let prefix = &request.id_prefix;
        if prefix.len() > ID_BYTES {
            return Err(Error::too_large("id_prefix", prefix.len(), ID_BYTES));
        }
        let mut statuses = Vec::from(TaskStatus::ALL);
        if !request.statuses.is_empty() {
            statuses.retain(|status| request.statuses().any(|asked| asked == *status));
        } else if !request.include_archived {
            statuses.retain(|status| *status != TaskStatus::Archived);
        }
        let assignee = request.assignee.as_ref().map(|name| name.trim().to_lowercase());
        let is_wanted = |task: &Task| {
            caller.sees_task(task)
                && statuses.contains(&task.status())
                && assignee.as_ref().is_none_or(|name| *name == task.assignee)
                && request.tenant.as_ref().is_none_or(|tenant| *tenant == task.tenant)
        };
        let listing = if prefix.is_empty() { "tasks" } else { "tasks by id" };
        // With no token, the place is empty, which comes before every task.
        let after = cursor::resolve_page(listing, &request.page_token)?.unwrap_or_default();
        let invalid = || cursor::invalid(listing, &request.page_token);
        let all = if prefix.is_empty() {
            self.by_column(&statuses, Place::decode(&after[..]).map_err(|_| invalid())?, &is_wanted)
        } else {
            self.by_id(prefix, String::from_utf8(after).map_err(|_| invalid())?, &is_wanted)
        };
        let (tasks, next_page_token) =
            page::take(listing, all, page::size(request.page_size), |_| true).await?;
        Ok(ListTasksResponse { tasks, next_page_token })
    }

    /// The unfinished tasks, a column at a time, and then the finished ones, latest first.
    fn by_column<'a>(
        &'a self,
        statuses: &'a [TaskStatus],
        after: Place,
        is_wanted: Wanted<'a>,
    ) -> Keyed<'a, Task> {
        let last_rank =
            Rank { priority: Reverse(after.priority), created: after.created, created_seq: after.seq };
        let finished_before = if after.status().is_finished() { after.seq } else { self.at.seq + 1 };
        let earlier_finishes =
            Scan { reverse: true, ..rows::under(keys::FINISHED, Some(keys::finished(finished_before))) };
        Box::pin(try_stream! {
            for &status in statuses.iter().filter(|status| **status >= after.status()) {
                let start = if status == after.status() { Some(last_rank) } else { None };
                for task in self.at.state.column(status, start).filter(|task| is_wanted(task)) {
                    yield with_place(Task::clone(task));
                }
            }
            if !statuses.iter().any(|status| status.is_finished()) {
                return;
            }
            let mut finishes = self.rows(earlier_finishes);
            while let Some((key, id)) = finishes.try_next().await? {
                let Some(task) = self.find_by_row(&id).await? else { continue };
                // A task that was reopened has a row for each time that it finished.
                let is_latest_finish = keys::finished(records(&task).finished) == key;
                if is_latest_finish && is_wanted(&task) {
                    yield with_place(task);
                }
            }
        })
    }

    /// Merges the unfinished tasks with the finished ones, both of which are in the order of their ids.
    fn by_id<'a>(&'a self, prefix: &'a str, after: String, is_wanted: Wanted<'a>) -> Keyed<'a, Task> {
        let last_key = if after.is_empty() { None } else { Some(keys::task(&after)) };
        let mut rows = self.rows(rows::under(keys::task(prefix), last_key));
        let unfinished =
            self.at.state.tasks_from(prefix.max(&after)).take_while(move |task| task.id.starts_with(prefix));
        let unfinished: Box<dyn Iterator<Item = _> + Send> =
            Box::new(unfinished.filter(move |task| task.id != after && is_wanted(task)));
        let mut unfinished = unfinished.peekable();
        Box::pin(try_stream! {
            while let Some((_, row)) = rows.try_next().await? {
                let Some(finished) = self.decode_once_durable(&row).await? else { continue };
                while let Some(task) = unfinished.next_if(|task| task.id <= finished.id) {
                    yield with_id(Task::clone(task));
                }
                if self.at.state.task(&finished.id).is_none() && is_wanted(&finished) {
                    yield with_id(finished);
                }
            }
            for task in unfinished {
                yield with_id(Task::clone(task));
            }
        })
    }
}
