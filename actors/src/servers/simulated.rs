//! The outside world of an attempt in the simulation. Its stages and reports are the real ones.

use runstead_domain::{
    connection::Report,
    server::{Command, Step},
};
use runstead_engine::simulation::{below, pause};
use runstead_proto::{Result, v1::AttemptStage};

use super::attempt::{Attempt, failed};

impl Attempt<'_> {
    pub async fn run_with_a_simulated_server(&self) -> Result<Report> {
        loop {
            pause(300).await;
            let stored = self.stored().await?;
            match (stored.stage(), below(6)) {
                (AttemptStage::Committed, _) => {
                    let revision = self.servers.state(self.stream).await?.server().revision;
                    let list = Command::List {
                        revision,
                        protocol_version: "2025-11-25".into(),
                        tools: Ok(Vec::new()),
                    };
                    self.servers.actors.run_own(self.stream, list).await?;
                    return Ok(Report::Connected { tools: Vec::new(), discovery_error: String::new() });
                }
                (AttemptStage::AwaitingLogin, _) => self.await_login(&stored).await?,
                (_, 0) => return Err(failed("the server is down")),
                (AttemptStage::Connecting, 1..=3) => {
                    let step = Step::AwaitLogin {
                        login_id: "login".into(),
                        state_sha256: self.id.into(),
                        connect_url: "https://example.org/login".into(),
                    };
                    self.advance(step).await?;
                }
                (AttemptStage::Redeeming, _) => {
                    self.advance(Step::Stage { grant_id: self.id.into() }).await?
                }
                _ => {
                    self.commit(None, false).await?;
                }
            }
        }
    }
}
