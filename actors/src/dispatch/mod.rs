//! Handing tasks to workers.
//!
//! The `roster` is shown each durable state of each board. It tells workers what their leases now
//! say, and asks boards to fill their free slots. It holds nothing that a restart could lose: a
//! worker's `connection` begins with the runs that it has, and the boards know the rest.
//!
//! Each node has a roster of its own workers. A board checks every placement, so they need not agree.

mod connection;
mod output;
mod process;
mod roster;

use prost::Message as _;
pub(crate) use roster::Roster;
use runstead_domain::Caller;
use runstead_proto::{Result, limits::PAGE_BYTES, time::micros, v1::*};

use crate::{Runtime, boards::Reader, cluster::Errand, error::stored};

const BOARDS_PER_READ: usize = 256;

impl Runtime {
    /// A board with tasks in its queue has nothing due, so nothing else would load it.
    pub(crate) async fn observe_every_board(&self) -> Result<()> {
        self.roster.lock().is_in_use = true;
        let mut after = "board/".to_owned();
        loop {
            let names = self.log.streams(&after, BOARDS_PER_READ).await.map_err(stored)?;
            for id in names.iter().filter_map(|name| name.strip_prefix("board/")) {
                self.observe_board(id).await?;
            }
            match names.into_iter().next_back().filter(|last| last.starts_with("board/")) {
                Some(last) => after = last,
                None => return Ok(()),
            }
        }
    }

    /// Shows the roster a board as it is now.
    pub(crate) async fn observe_board(&self, id: &str) -> Result<()> {
        match self.read_board(&Caller::system(), id).await {
            Ok(Reader { stream, at, .. }) if at.seq > 0 => self.roster.lock().observe(self, &stream, at),
            Err(error) if error.is_transient() => return Err(error),
            _ => {}
        }
        Ok(())
    }

    /// Until it has, a node need not follow the boards of others.
    pub(crate) fn has_had_workers(&self) -> bool {
        self.roster.lock().is_in_use
    }

    /// The workers of every node that answers, by id.
    pub(crate) async fn workers(&self) -> Vec<Worker> {
        let elsewhere = self.everywhere_else::<Vec<Worker>>(|| Errand::ListWorkers).await;
        let mut all: Vec<_> = elsewhere.into_iter().flatten().flatten().collect();
        self.roster.lock().seen_elsewhere = Some((all.clone(), tokio::time::Instant::now()));
        all.extend(self.roster.lock().describe());
        // One that has moved is still known to its last node for a while.
        all.sort_by(|one, other| {
            (&one.id, micros(other.connected_at)).cmp(&(&other.id, micros(one.connected_at)))
        });
        all.dedup_by(|later, first| later.id == first.id);
        all
    }

    /// From here on, a worker whose stream ends keeps its runs: it is the gateway that is leaving.
    pub fn begin_to_stop(&self) {
        self.roster.lock().is_stopping = true;
    }

    pub async fn list_workers(&self, caller: &Caller, request: &ListWorkersRequest) -> ListWorkersResponse {
        let is_within_limits = |offer: &Offer| {
            offer.profiles.iter().all(|profile| caller.sees(profile))
                && (caller.boards().is_empty() || !offer.boards.is_empty())
                && offer.boards.iter().all(|board| caller.sees_board(board))
        };
        let (mut page, mut size_bytes) = (ListWorkersResponse::default(), 0);
        for worker in self.workers().await.into_iter().filter(|worker| {
            worker.id > request.page_token && worker.offer.as_ref().is_some_and(is_within_limits)
        }) {
            size_bytes += worker.encoded_len();
            page.workers.push(worker);
            if size_bytes >= PAGE_BYTES {
                page.next_page_token = page.workers[page.workers.len() - 1].id.clone();
                break;
            }
        }
        page
    }
}
