//! The calls that workers make, and the list of workers.

use std::{sync::Arc, time::Duration};

use async_stream::try_stream;
use futures::{
    StreamExt, TryStreamExt,
    stream::{BoxStream, FuturesUnordered},
};
use prost::Message as _;
use runstead_domain::{Caller, session::SessionState};
use runstead_engine::Actors;
use runstead_proto::{
    Result,
    limits::PAGE_BYTES,
    v1::{work_request::Kind as FromWorker, work_response::Kind as ToWorker, *},
};
use tokio::sync::mpsc;

use super::{Dispatcher, connection::WorkerConnection, member::Instruction};

const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
/// The worker comes straight back, and would fail again at once.
const PAUSE_BEFORE_TURNING_AWAY: Duration = Duration::from_millis(250);
const MESSAGES_PER_READ: usize = 256;
/// Beyond this many unanswered requests the gateway stops reading, and HTTP/2 holds the worker back.
const IN_FLIGHT: usize = 1024;

#[derive(Clone)]
pub struct WorkerService {
    pub(crate) dispatcher: Arc<Dispatcher>,
    /// Each run's output goes into a session.
    pub(crate) sessions: Actors<SessionState>,
    /// The data folder and the secret files, for workers on this host to hide from their commands.
    pub(crate) private_paths: Vec<String>,
}

enum Step {
    Read(Option<Vec<Result<WorkRequest>>>),
    Answered(Result<Vec<ToWorker>>),
    Instructed(Option<Instruction>),
}

impl WorkerService {
    pub async fn work(
        &self,
        caller: &Caller,
        mut requests: BoxStream<'static, Result<WorkRequest>>,
    ) -> Result<BoxStream<'static, Result<WorkResponse>>> {
        let service = self.clone();
        let caller = Arc::new(caller.as_worker());
        Ok(Box::pin(try_stream! {
            let hello = read_hello(&mut requests).await?;
            let (sender, mut instructions) = mpsc::unbounded_channel();
            let (connection, worker) = WorkerConnection::open(service, caller, hello, sender).await?;
            yield WorkResponse { kind: Some(ToWorker::Welcome(worker)) };

            let mut requests = requests.ready_chunks(MESSAGES_PER_READ);
            let mut in_flight = FuturesUnordered::new();
            let mut is_open = true;
            while is_open || !in_flight.is_empty() {
                // Reading comes first, so that no flood of assignments can keep a pulse waiting.
                let step = tokio::select! {
                    biased;
                    read = requests.next(), if is_open && in_flight.len() < IN_FLIGHT => Step::Read(read),
                    Some(answer) = in_flight.next() => Step::Answered(answer),
                    instruction = instructions.recv() => Step::Instructed(instruction),
                };
                let outcome = match step {
                    Step::Read(Some(requests)) => match connection.take_requests(requests).await {
                        Ok(answers) => {
                            in_flight.extend(answers);
                            continue;
                        }
                        Err(error) => Err(error),
                    },
                    Step::Read(None) => {
                        is_open = false;
                        continue;
                    }
                    Step::Answered(answer) => answer,
                    Step::Instructed(Some(instruction)) => connection.messages_for(instruction).await,
                    Step::Instructed(None) => Err(replaced()),
                };
                if outcome.as_ref().is_err_and(Error::is_transient) {
                    tokio::time::sleep(PAUSE_BEFORE_TURNING_AWAY).await;
                }
                for message in outcome? {
                    yield WorkResponse { kind: Some(message) };
                }
            }
        }))
    }

    pub async fn list_workers(
        &self,
        caller: &Caller,
        request: ListWorkersRequest,
    ) -> Result<ListWorkersResponse> {
        let mut page = ListWorkersResponse::default();
        let mut size_bytes = 0;
        for worker in self.dispatcher.workers().await {
            let is_seen = worker.offer.as_ref().is_some_and(|offer| caller.sees_offer(offer));
            if worker.id <= request.page_token || !is_seen {
                continue;
            }
            size_bytes += worker.encoded_len();
            if size_bytes >= PAGE_BYTES {
                page.next_page_token.clone_from(&worker.id);
                page.workers.push(worker);
                break;
            }
            page.workers.push(worker);
        }
        Ok(page)
    }

    /// From here on, a worker whose stream ends keeps its runs: it is the gateway that is leaving.
    pub fn begin_to_stop(&self) {
        self.dispatcher.roster.lock().is_stopping = true;
    }
}

async fn read_hello(requests: &mut BoxStream<'static, Result<WorkRequest>>) -> Result<Hello> {
    let first = tokio::time::timeout(HELLO_TIMEOUT, requests.try_next()).await.unwrap_or(Ok(None))?;
    match first {
        Some(WorkRequest { kind: Some(FromWorker::Hello(hello)) }) => Ok(hello),
        _ => Err(Error::invalid("a worker's stream begins with a hello")),
    }
}

fn replaced() -> Error {
    Error::new(Reason::AlreadyExists, "a newer connection has this worker's id")
}
