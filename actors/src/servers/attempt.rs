//! Taking a server's attempt through its stages. Each stage is durable before the next begins, so
//! after a restart it goes on from where it was.

use std::{sync::Arc, time::Duration};

use runstead_connectors::{
    Link, Setup, Trouble,
    oauth::{self, Grant, Login},
};
use runstead_domain::{
    connection::{self, ConnectionState, Report, Try},
    server::{Command, ServerState, Step},
};
use runstead_proto::{Result, StreamName, blob::sha256, time::micros, v1::*};

use super::{Live, login::state_prefix};
use crate::{Runtime, effects::settled, now};

const LOGIN_BEGINS_WITHIN: Duration = Duration::from_secs(60);

fn failed(trouble: impl std::fmt::Display) -> Error {
    Error::new(Reason::ServerFailed, trouble.to_string())
}

struct Attempt<'a> {
    runtime: &'a Runtime,
    stream: &'a StreamName,
    operation: StreamName,
    profile: String,
    id: &'a str,
    of: Try,
}

impl Runtime {
    /// `Err` means that the store failed, and that this should be tried again.
    pub(crate) async fn attempt(&self, stream: &StreamName, id: &str) -> Result<()> {
        let state = self.server(stream).await?;
        let (Some(own), server) = (state.attempt(id), state.server()) else { return Ok(()) };
        let (operation, of) = (
            StreamName::connection(&own.connection_id)?,
            Try { target: server.name.clone(), number: own.number },
        );
        let attempt = Attempt { runtime: self, stream, operation, profile: server.profile.clone(), id, of };
        let outcome = tokio::select! {
            biased;
            replaced = self.until(stream, |state: &ServerState| state.attempt(id).is_none()) => return replaced.map(drop),
            called_off = self.until(&attempt.operation, |state: &ConnectionState| !connection::wants(state.connection(), &attempt.of)) => {
                return settled(called_off).map(drop);
            }
            outcome = attempt.run() => outcome,
        };
        let report = settled(outcome)?.unwrap_or_else(|refusal| Report::Failed(refusal.message));
        settled(attempt.report(report).await).map(drop)
    }
}

impl Attempt<'_> {
    async fn report(&self, report: Report) -> Result<Connection> {
        self.runtime.report(&self.operation, vec![(self.of.clone(), report)]).await
    }

    async fn advance(&self, step: Step) -> Result<()> {
        self.runtime
            .order::<ServerState>(self.stream, Command::Advance(self.id.to_owned(), step))
            .await
            .map(drop)
    }

    async fn run(&self) -> Result<Report> {
        #[cfg(test)]
        if crate::machine::is_simulated() {
            return self.with_a_simulated_server().await;
        }
        loop {
            let state = self.runtime.server(self.stream).await?;
            let own = state.attempt(self.id).ok_or_else(|| failed("a newer attempt took its place"))?;
            let config = own.config.clone().unwrap_or_default();
            let setup = || self.runtime.setup(&self.profile, &config, &own.values);
            match own.stage() {
                AttemptStage::Committed => return self.discover(None).await,
                _ if own.action() == ConnectionAction::Enable => self.commit(None, true).await.map(drop)?,
                AttemptStage::Connecting | AttemptStage::Unspecified => {
                    if let Some((link, keeps_grant)) = self.connect(own, setup().await?).await? {
                        return self.discover(self.commit(Some(link), keeps_grant).await?).await;
                    }
                }
                AttemptStage::AwaitingLogin => self.await_login(own).await?,
                AttemptStage::Redeeming => self.redeem(own, setup().await?).await?,
                AttemptStage::Verifying => {
                    let grant: Grant = self.runtime.unseal(&self.profile, &own.grant_id).await?;
                    let link = Link::open(&Setup { token: Some(grant.access_token), ..setup().await? })
                        .await
                        .map_err(failed)?;
                    return self.discover(self.commit(Some(link), false).await?).await;
                }
            }
        }
    }

    /// The connection, and whether it has the saved grant. `None` if a login has begun instead.
    async fn connect(&self, own: &ServerAttempt, setup: Setup) -> Result<Option<(Link, bool)>> {
        let (runtime, config) = (self.runtime, &setup.config);
        // A server that lets anyone begin would otherwise pass for one that has been logged in to.
        let needs_token = config.oauth.is_some() || own.action() == ConnectionAction::Authorize;
        let has_key = config.headers.keys().any(|name| name.eq_ignore_ascii_case("authorization"));
        let saved = if own.force {
            None
        } else {
            settled(runtime.token(self.stream, &config.url, None).await)?.ok().flatten()
        };
        let opened = match saved {
            Some(_) => runtime.open_with_grant(self.stream, setup.clone()).await?,
            None => Link::open(&setup).await,
        };
        let challenge = match opened {
            Ok(link) if saved.is_some() || !needs_token => return Ok(Some((link, saved.is_some()))),
            Err(Trouble::Unauthorized(challenge)) if needs_token || !has_key => challenge,
            Ok(_) => String::new(),
            Err(trouble) => return Err(failed(trouble)),
        };
        let (oauth, prefix) = (config.oauth.clone().unwrap_or_default(), state_prefix(self.stream));
        let redirect_uri =
            if oauth.redirect_uri.is_empty() { &runtime.stations.callback_url } else { &oauth.redirect_uri };
        let begun = tokio::time::timeout(
            LOGIN_BEGINS_WITHIN,
            oauth::begin(&config.url, &oauth, &challenge, redirect_uri, &prefix),
        )
        .await;
        let begun = begun
            .unwrap_or(Err(Trouble::TimedOut(LOGIN_BEGINS_WITHIN)))
            .map_err(|trouble| failed(setup.scrubber.trouble(trouble)))?;
        if setup.scrubber.finds_any(&begun.url) {
            return Err(failed(
                "its link would show a secret; make the fields of its url and client id plain ones",
            ));
        }
        let login_id = runtime.seal(&self.profile, &begun.login).await?;
        self.advance(Step::AwaitLogin {
            login_id,
            state_sha256: sha256(begun.state.as_bytes()),
            connect_url: begun.url,
        })
        .await
        .map(|()| None)
    }

    async fn await_login(&self, own: &ServerAttempt) -> Result<()> {
        self.report(Report::Link { url: own.connect_url.clone(), account_id: String::new() }).await?;
        let is_called_back =
            |state: &ServerState| state.attempt(self.id).is_none_or(|now| now.stage != own.stage);
        let time_left = Duration::from_micros((micros(own.deadline) - now()).max(0) as u64);
        if tokio::time::timeout(time_left, self.runtime.until(self.stream, is_called_back)).await.is_err() {
            // A callback that came just in time is still being committed.
            return is_called_back(&*self.runtime.server(self.stream).await?)
                .then_some(())
                .ok_or_else(|| failed("nobody logged in before the deadline"));
        }
        Ok(())
    }

    async fn redeem(&self, own: &ServerAttempt, Setup { scrubber, .. }: Setup) -> Result<()> {
        if own.code_id.is_empty() {
            return Err(failed(format!("the login did not go through: {}", own.error)));
        }
        let login: Login = self.runtime.unseal(&self.profile, &own.login_id).await?;
        let code = self.runtime.secret(&self.profile, &own.code_id).await?;
        let grant = login.redeem(&code, now(), &scrubber).await.map_err(failed)?;
        self.advance(Step::Stage { grant_id: self.runtime.seal(&self.profile, &grant).await? }).await
    }

    /// The operation orders this against a skip or an interrupt: whichever it records first wins.
    async fn commit(&self, link: Option<Link>, keeps_grant: bool) -> Result<Option<Arc<Live>>> {
        if !connection::wants(&self.report(Report::Committing).await?, &self.of) {
            return Err(failed("it was called off"));
        }
        let station = self.runtime.stations.of(self.stream);
        let mut slot = station.live.lock().await;
        self.advance(Step::Commit { keeps_grant }).await?;
        let state = self.runtime.server(self.stream).await?;
        (*slot, *station.failures.lock()) =
            (link.map(|link| self.runtime.keep(self.stream, state.server(), link)), None);
        Ok(slot.clone())
    }

    /// From here on nothing fails the target.
    async fn discover(&self, live: Option<Arc<Live>>) -> Result<Report> {
        let listed = async {
            let live = match live {
                Some(live) => live,
                None => self.runtime.link(self.stream).await?,
            };
            self.runtime
                .list_tools_of(self.stream, self.runtime.server(self.stream).await?.server(), &live)
                .await
        };
        Ok(match settled(listed.await)?.unwrap_or_else(|refusal| Err(refusal.message)) {
            Ok(tools) => Report::Connected { tools, discovery_error: String::new() },
            Err(discovery_error) => Report::Connected { tools: Vec::new(), discovery_error },
        })
    }
}

#[cfg(test)]
#[path = "../simulation/server.rs"]
mod simulated;
