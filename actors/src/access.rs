//! Whether a caller may make a call at all. The rules are the domain's, and this fetches what they need.

use std::time::Duration;

use runstead_domain::{Caller, RunScope};
use runstead_engine::Cluster;
use runstead_proto::{
    Result,
    rpc::Method,
    v1::{Error, RunTokenUse},
};

use crate::{boards::Boards, run_token::Signer};

/// How soon a long call that a run made notices the run's end.
const RUN_CHECK_EVERY: Duration = Duration::from_millis(500);

/// Checks each call against its caller's permissions, and a run token against the state of its task's run.
pub struct Authorizer {
    pub(crate) boards: Boards,
    pub(crate) signer: Signer,
    pub(crate) cluster: Cluster,
}

impl Authorizer {
    /// The bearer of a run's token, whose run may have ended.
    pub fn run_caller(&self, token: &str) -> Option<Caller> {
        self.signer.open(token).map(Caller::of_run)
    }

    pub async fn authorize(&self, caller: &Caller, method: &Method) -> Result<()> {
        if method.needs_store {
            self.cluster.require_store()?;
        }
        caller.require_for(method)?;
        if let Some(run) = caller.run_to_check_for(method) {
            self.boards.admit_run(run, method.run_token).await?;
        }
        Ok(())
    }

    /// Waits until the caller's run has ended or the store is unreachable, and returns the refusal for that.
    pub async fn until_refused(&self, caller: &Caller) -> Error {
        let Some(run) = caller.run() else { return self.cluster.store_away().await };
        tokio::select! {
            refusal = self.until_ended(run) => refusal,
            refusal = self.cluster.store_away() => refusal,
        }
    }

    async fn until_ended(&self, run: &RunScope) -> Error {
        loop {
            tokio::time::sleep(RUN_CHECK_EVERY).await;
            if let Err(refusal) = self.boards.admit_run(run, RunTokenUse::Unspecified).await {
                return refusal;
            }
        }
    }
}
