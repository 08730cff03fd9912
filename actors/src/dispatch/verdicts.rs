//! Taking a worker's verdicts on its runs to their boards.

use std::{collections::BTreeMap, future::ready};

use futures::{FutureExt, future::try_join_all};
use prost::Message as _;
use runstead_domain::{RunScope, board::Command};
use runstead_engine::Request;
use runstead_proto::{
    Result, StreamName,
    v1::{work_response::Kind as ToWorker, *},
};

use super::connection::{Answer, WorkerConnection};

/// Changes an error's reason to `Unavailable`, and keeps its message. The worker then reconnects and sends
/// its verdict or output again, until that is stored.
pub fn try_again(error: Error) -> Error {
    Error { reason: Reason::Unavailable.into(), ..error }
}

impl WorkerConnection {
    /// The verdicts for one board share a commit.
    pub(super) async fn take_verdicts(&self, verdicts: Vec<Verdict>) -> Result<Vec<Answer>> {
        let mut by_board = BTreeMap::<StreamName, Vec<(RunScope, Verdict)>>::new();
        let mut answers = Vec::new();
        for verdict in verdicts {
            let Some(run) = self.dispatcher().signer.open(&verdict.run_token) else {
                // No board knows this run, so the worker may forget it too.
                let taken = VerdictTaken { run_token: verdict.run_token, ..VerdictTaken::default() };
                answers.push(ready(Ok(vec![ToWorker::VerdictTaken(taken)])).boxed());
                continue;
            };
            by_board.entry(StreamName::board(&run.task.board)?).or_default().push((run, verdict));
        }
        for (stream, verdicts) in by_board {
            answers.push(self.finish_runs(stream, verdicts).await?);
        }
        Ok(answers)
    }

    async fn finish_runs(&self, stream: StreamName, verdicts: Vec<(RunScope, Verdict)>) -> Result<Answer> {
        let dispatcher = self.dispatcher().clone();
        let worker_id = self.worker_id.clone();
        let mut lease_ids = Vec::new();
        let mut run_tokens = Vec::new();
        let mut requests = Vec::new();
        let mut size_bytes = 0;
        for (run, mut verdict) in verdicts {
            dispatcher.roster.lock().note_verdict(&worker_id, &stream, run.lease_id);
            size_bytes += verdict.encoded_len();
            lease_ids.push(run.lease_id);
            run_tokens.push(std::mem::take(&mut verdict.run_token));
            requests.push(Request::plain(Command::Finish(run, verdict)));
        }
        let finished =
            dispatcher.boards.actors.submit(&stream, self.caller.clone(), None, requests, size_bytes).await?;
        let answer = async move {
            let outcomes = finished.await.map_err(try_again)?;
            dispatcher.roster.lock().free_slots(&dispatcher, &worker_id, &stream, &lease_ids);
            let mut messages = Vec::new();
            for (run_token, outcome) in run_tokens.into_iter().zip(outcomes) {
                // A verdict that the board refuses is stale. It is acknowledged with no status.
                let taken = match outcome {
                    Ok(reply) => reply.decode()?,
                    Err(_) => VerdictTaken::default(),
                };
                messages.push(ToWorker::VerdictTaken(VerdictTaken { run_token, ..taken }));
            }
            Ok(messages)
        };
        Ok(answer.boxed())
    }

    /// Ends a run that the worker was never told of.
    pub(super) async fn fail_unstarted(&self, run_token: String, error: Error) -> Result<()> {
        let verdict = Verdict {
            run_token,
            outcome: RunOutcome::SpawnFailed.into(),
            error: error.message,
            ..Verdict::default()
        };
        try_join_all(self.take_verdicts(vec![verdict]).await?).await?;
        Ok(())
    }
}
