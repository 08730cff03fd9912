//! The `Work` stream, on which a worker receives runs and reports on them, and the list of workers.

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
/// How long the gateway waits before it ends a stream with a transient error. The worker reconnects at once,
/// so without a pause it would meet the same error in a tight loop.
const PAUSE_BEFORE_TURNING_AWAY: Duration = Duration::from_millis(250);
const MESSAGES_PER_READ: usize = 256;
/// Beyond this many unanswered requests the gateway stops reading, and HTTP/2 holds the worker back.
const IN_FLIGHT: usize = 1024;

#[derive(Clone)]
pub struct WorkerService {
    pub(crate) dispatcher: Arc<Dispatcher>,
    /// Each run's output goes into a session.
    pub(crate) sessions: Actors<SessionState>,
    /// The data folder and the secret files, for workers on this machine to hide from their commands.
    pub(crate) private_paths: Vec<String>,
}

/// What the loop of a worker's stream handles next.
enum Step {
    /// Messages from the worker, or `None` once it has closed its side of the stream.
    Read(Option<Vec<Result<WorkRequest>>>),
    /// The replies to an earlier message, now that what it asked for is durable.
    Answered(Result<Vec<ToWorker>>),
    /// An assignment, steering or revocation from the roster, or `None` if the roster dropped the sender.
    Instructed(Option<Instruction>),
}

impl WorkerService {
    /// Serves one worker's stream. The worker sends a hello and gets a welcome. After that the gateway sends
    /// assignments, steering and revocations, and the worker sends output, verdicts and pulses. A pulse is
    /// the heartbeat that renews its leases.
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
                // Reading comes first, so that a flood of assignments cannot delay the renewal of leases.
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
                    // While this connection lasts, the roster drops its sender only when a newer connection
                    // joins with the same worker id.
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

    /// Lists the workers whose offer, which says what tasks they take, is within the caller's profiles and
    /// boards. The page token is the last id of the page, which works because the workers are sorted by id.
    pub async fn list_workers(
        &self,
        caller: &Caller,
        request: ListWorkersRequest,
    ) -> Result<ListWorkersResponse> {
        let mut page = ListWorkersResponse::default();
        let mut size_bytes = 0;
        for worker in self.dispatcher.workers().await {
            let is_visible = worker.offer.as_ref().is_some_and(|offer| caller.sees_offer(offer));
            if worker.id <= request.page_token || !is_visible {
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

    /// Called when the gateway begins to shut down. No more tasks are assigned. Streams now end because of
    /// the shutdown, so their workers are not checked for having died, and keep their runs.
    pub fn begin_to_stop(&self) {
        self.dispatcher.roster.lock().is_stopping = true;
    }
}

async fn read_hello(requests: &mut BoxStream<'static, Result<WorkRequest>>) -> Result<Hello> {
    let Ok(first) = tokio::time::timeout(HELLO_TIMEOUT, requests.try_next()).await else {
        let message = format!("the worker sent no hello within {} s; connect again", HELLO_TIMEOUT.as_secs());
        return Err(Error::new(Reason::Unavailable, message));
    };
    match first? {
        Some(WorkRequest { kind: Some(FromWorker::Hello(hello)) }) => Ok(hello),
        _ => Err(Error::invalid("a worker's stream begins with a hello")),
    }
}

fn replaced() -> Error {
    Error::new(Reason::AlreadyExists, "a newer connection has this worker's id")
}
