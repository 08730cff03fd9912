//! Putting a run's output into its session.

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use prost::Message as _;
use runstead_domain::{
    Caller, EffectId, board,
    session::{Command, Output, SessionState},
};
use runstead_proto::{
    Result, StreamName,
    limits::TASK_TEXT_BYTES,
    v1::{work_response::Kind as Told, *},
};

use crate::{Identity, Request, Runtime};

impl Runtime {
    /// Queues a piece of output, and gives the future of its acknowledgement.
    pub(super) async fn take_output(
        &self,
        worker_id: &str,
        piece: RunOutput,
    ) -> Result<BoxFuture<'static, Result<Vec<Told>>>> {
        let (size_bytes, RunOutput { run_token, number, text, prompt, last }) = (piece.encoded_len(), piece);
        if text.len().max(prompt.len()) > TASK_TEXT_BYTES {
            return Err(Error::too_large("a piece of output", text.len().max(prompt.len()), TASK_TEXT_BYTES));
        }
        let leased = self.signer.open(&run_token).and_then(|run| {
            let source = StreamName::board(&run.task.board).ok()?;
            let lease_ms = self.roster.lock().lease(worker_id, &source, run.lease_id)?.lease_ms;
            Some((run, source, lease_ms))
        });
        let taken = vec![Told::OutputTaken(OutputTaken { run_token, number })];
        let Some((run, source, lease_ms)) = leased else {
            return Ok(std::future::ready(Ok(taken)).boxed());
        };
        let system = Arc::new(Caller::system());
        let stream = StreamName::session(&board::session_id(source.id(), &run.task.id, run.lease_id))?;
        let title = match number {
            1 => {
                self.read_board(&system, source.id())
                    .await?
                    .find(&run.task.id)
                    .await?
                    .unwrap_or_default()
                    .title
            }
            _ => String::new(),
        };
        let output = Output { task: run.task, profile: run.profile, title, prompt, lease_ms };
        let mut requests =
            vec![Request::<SessionState>::after(Command::OpenOutput(output), &source, run.lease_id)];
        if !text.is_empty() {
            // A piece is an effect of the claim, so its session knows one that comes again.
            let identity = Identity::Effect {
                source: source.clone(),
                id: EffectId { seq: run.lease_id, index: number },
            };
            requests.push(Request::new(Command::AppendOutput(text), identity, None));
        }
        requests.extend(last.then(|| Request::after(Command::CloseOutput, &source, run.lease_id)));
        let written = self.submit(&stream, system, None, requests, size_bytes).await?;
        // A refusal, as from a session that someone ended or purged, must not hold up the run.
        Ok(written
            .map(|outcomes| {
                outcomes.map(|_| taken).map_err(|error| Error { reason: Reason::Unavailable.into(), ..error })
            })
            .boxed())
    }
}
