//! The outside world of a server's attempt. Its stages and reports are the real ones.

use super::*;
use crate::simulation::{below, pause};

impl Attempt<'_> {
    pub(super) async fn with_a_simulated_server(&self) -> Result<Report> {
        loop {
            pause(300).await;
            let state = self.runtime.server(self.stream).await?;
            let own = state.attempt(self.id).ok_or_else(|| failed("a newer attempt took its place"))?;
            match (own.stage(), below(6)) {
                (AttemptStage::Committed, _) => {
                    let (revision, tools) = (state.server().revision, Ok(Vec::new()));
                    let list = Command::List { revision, protocol_version: "2025-11-25".into(), tools };
                    self.runtime.order::<ServerState>(self.stream, list).await?;
                    return Ok(Report::Connected { tools: Vec::new(), discovery_error: String::new() });
                }
                (AttemptStage::AwaitingLogin, _) => self.await_login(own).await?,
                (_, 0) => return Err(failed("the server is down")),
                (AttemptStage::Connecting, 1..=3) => {
                    let (login_id, connect_url) = ("login".into(), "https://example.org/login".into());
                    self.advance(Step::AwaitLogin { login_id, state_sha256: self.id.into(), connect_url })
                        .await?
                }
                (AttemptStage::Redeeming, _) => {
                    self.advance(Step::Stage { grant_id: self.id.into() }).await?
                }
                _ => self.commit(None, false).await.map(drop)?,
            }
        }
    }
}
