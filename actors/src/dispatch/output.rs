//! Putting a run's output into its session.

use std::{future::ready, sync::Arc};

use futures::FutureExt;
use prost::Message as _;
use runstead_domain::{
    Caller, EffectId, RunScope, board,
    session::{Command, Output},
};
use runstead_engine::Request;
use runstead_proto::{
    Result, StreamName,
    limits::TASK_TEXT_BYTES,
    v1::{work_response::Kind as ToWorker, *},
};

use super::{
    connection::{Answer, WorkerConnection},
    verdicts::try_again,
};

impl WorkerConnection {
    /// Queues a piece of output. That of a run which has lost its lease is acknowledged, and dropped.
    pub(super) async fn take_output(&self, piece: RunOutput) -> Result<Answer> {
        let size_bytes = piece.encoded_len();
        let RunOutput { run_token, number, text, prompt, last } = piece;
        let longest_bytes = text.len().max(prompt.len());
        if longest_bytes > TASK_TEXT_BYTES {
            return Err(Error::too_large("a piece of output", longest_bytes, TASK_TEXT_BYTES));
        }
        let leased = self.lease_of(&run_token);
        let taken = vec![ToWorker::OutputTaken(OutputTaken { run_token, number })];
        let Some((run, board, lease_ms)) = leased else { return Ok(ready(Ok(taken)).boxed()) };

        // The first piece opens the session, which takes its task's title.
        let title = if number == 1 { self.title_of(&run.task).await? } else { String::new() };
        let session = StreamName::session(&board::session_id(board.id(), &run.task.id, run.lease_id))?;
        let output = Output { task: run.task, profile: run.profile, title, prompt, lease_ms };
        let mut requests = vec![Request::after(Command::OpenOutput(output), &board, run.lease_id)];
        if !text.is_empty() {
            // The piece is identified by its lease and its number, so that the session ignores a repeat.
            let id = EffectId { seq: run.lease_id, index: number };
            requests.push(Request::effect(Command::AppendOutput(text), &board, id));
        }
        if last {
            requests.push(Request::after(Command::CloseOutput, &board, run.lease_id));
        }
        let system = Arc::new(Caller::system());
        let written = self.service.sessions.submit(&session, system, None, requests, size_bytes).await?;
        let answer = async move {
            // A refusal, as from a session that someone ended or purged, must not hold up the run.
            written.await.map_err(try_again)?;
            Ok(taken)
        };
        Ok(answer.boxed())
    }

    /// The run, its board and the length of its lease, if this worker holds that.
    fn lease_of(&self, run_token: &str) -> Option<(RunScope, StreamName, u32)> {
        let run = self.dispatcher().signer.open(run_token)?;
        let board = StreamName::board(&run.task.board).ok()?;
        let lease_ms = self.dispatcher().roster.lock().lease(&self.worker_id, &board, run.lease_id)?.lease_ms;
        Some((run, board, lease_ms))
    }

    /// Empty if the task has been deleted meanwhile.
    async fn title_of(&self, task: &TaskRef) -> Result<String> {
        let board = self.dispatcher().boards.read(&Caller::system(), &task.board).await?;
        Ok(board.find(&task.id).await?.map(|task| task.title).unwrap_or_default())
    }
}
