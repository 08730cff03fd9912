//! Handing tasks to workers.
//!
//! The `roster` is shown each durable state of each board. It tells workers what their leases now
//! say, and asks boards to fill their free slots. It holds nothing that a restart could lose: a
//! worker's `connection` begins with the runs that it has, and the boards know the rest.

mod connection;
mod output;
mod roster;

use prost::Message as _;
pub(crate) use roster::Roster;
use runstead_domain::Caller;
use runstead_proto::{Result, limits::PAGE_BYTES, v1::*};

use crate::{Runtime, error::stored};

const BOARDS_PER_READ: usize = 256;

impl Runtime {
    /// A board with tasks in its queue has nothing due, so nothing else would load it.
    async fn observe_every_board(&self) -> Result<()> {
        let mut after = "board/".to_owned();
        loop {
            let names = self.log.streams(&after, BOARDS_PER_READ).await.map_err(stored)?;
            for id in names.iter().filter_map(|name| name.strip_prefix("board/")) {
                let loaded = self.read_board(&Caller::system(), id).await;
                loaded.err().filter(Error::is_transient).map_or(Ok(()), Err)?;
            }
            match names.into_iter().next_back().filter(|last| last.starts_with("board/")) {
                Some(last) => after = last,
                None => return Ok(()),
            }
        }
    }

    /// From here on, a worker whose stream ends keeps its runs: it is the gateway that is leaving.
    pub fn begin_to_stop(&self) {
        self.roster.lock().is_stopping = true;
    }

    pub fn list_workers(&self, caller: &Caller, request: &ListWorkersRequest) -> ListWorkersResponse {
        let is_within_limits = |offer: &Offer| {
            offer.profiles.iter().all(|profile| caller.sees(profile))
                && (caller.boards().is_empty() || !offer.boards.is_empty())
                && offer.boards.iter().all(|board| caller.sees_board(board))
        };
        let (roster, mut page) = (self.roster.lock(), ListWorkersResponse::default());
        let mut size_bytes = 0;
        for worker in roster.describe().filter(|worker| {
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
