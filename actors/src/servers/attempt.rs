//! Setting a server up for a connection operation. An attempt goes through stages, each durable before the
//! next begins, so after a restart it goes on from where it was.

use std::{sync::Arc, time::Duration};

use runstead_connectors::{
    ConnectorError, Link, Setup,
    oauth::{self, Grant, Login},
};
use runstead_domain::{
    connection::{self, Report, Try},
    server::{self, Command, ServerState, Step},
};
use runstead_engine::{
    error::{retry_on_failure, stored_field},
    now,
};
use runstead_proto::{Result, StreamName, blob::sha256, time::micros, v1::*};

use super::{OpenLink, Servers, connection::has_own_key, login::state_prefix};
use crate::operations::{Operations, Reports};

const LOGIN_BEGINS_WITHIN: Duration = Duration::from_secs(60);

pub(super) fn failed(cause: impl std::fmt::Display) -> Error {
    Error::new(Reason::ServerFailed, cause.to_string())
}

/// Performs the effects that set a server up, for both the connection operation and the server's stream.
#[derive(Clone)]
pub struct Attempts {
    pub servers: Arc<Servers>,
    pub operations: Operations,
    /// Where a browser reaches the gateway's callback for logins.
    pub callback_url: String,
}

impl Attempts {
    /// An operation's effect: it has the server begin an attempt, and waits for that to end.
    ///
    /// The server's stream normally reports the outcome to the operation before it ends the attempt. The
    /// failure that this returns therefore takes effect only if no such report was made.
    pub async fn request(
        &self,
        operation: &StreamName,
        server: &StreamName,
        target: &Target,
    ) -> Result<Reports> {
        let Connection { id, force, deadline, .. } = self.operations.get(operation).await?;
        let attempt_id = server::attempt_id(&id, target.attempt);
        let deadline = deadline.map(|time| micros(Some(time)));
        let attempted = async {
            let actors = &self.servers.actors;
            actors
                .run_own(
                    server,
                    Command::Begin { connection_id: id, target: target.clone(), force, deadline },
                )
                .await?;
            actors.until(server, |state| state.attempt(&attempt_id).is_none()).await
        };
        let why = match retry_on_failure(attempted.await)? {
            Ok(_) => "a newer attempt, or a change to the server, took its place".to_owned(),
            Err(refusal) => refusal.message,
        };
        Ok(vec![(Try::of(target), Report::Failed(why))])
    }

    /// A server's effect: it makes the attempt, unless that is replaced or called off first. `Err` means
    /// that the store failed, and that this should be tried again.
    pub async fn make(&self, stream: &StreamName, id: &str) -> Result<()> {
        let state = self.servers.state(stream).await?;
        let Some(stored) = state.attempt(id) else { return Ok(()) };
        let attempt = Attempt {
            attempts: self,
            servers: &self.servers,
            stream,
            id,
            profile: state.server().profile.clone(),
            operation: StreamName::connection(&stored.connection_id)?,
            this_try: Try { target: state.server().name.clone(), number: stored.number },
        };
        let replaced = self.servers.actors.until(stream, |state| state.attempt(id).is_none());
        let called_off = self
            .operations
            .actors
            .until(&attempt.operation, |state| !connection::wants(state.connection(), &attempt.this_try));
        let outcome = tokio::select! {
            biased;
            replaced = replaced => {
                replaced?;
                return Ok(());
            }
            called_off = called_off => {
                // An operation that has been purged wants nothing either.
                retry_on_failure(called_off)?.ok();
                return Ok(());
            }
            outcome = attempt.run() => outcome,
        };
        let report = retry_on_failure(outcome)?.unwrap_or_else(|refusal| Report::Failed(refusal.message));
        retry_on_failure(attempt.report(report).await)?.ok();
        Ok(())
    }
}

pub(super) struct Attempt<'a> {
    attempts: &'a Attempts,
    pub servers: &'a Arc<Servers>,
    pub stream: &'a StreamName,
    pub id: &'a str,
    profile: String,
    operation: StreamName,
    /// How the operation names this attempt.
    this_try: Try,
}

/// What comes of trying to connect.
enum Connecting {
    Connected {
        link: Box<Link>,
        uses_saved_grant: bool,
    },
    /// With the server's `WWW-Authenticate` header, which may be empty.
    NeedsLogin(String),
}

impl Attempt<'_> {
    async fn report(&self, report: Report) -> Result<Connection> {
        self.attempts.operations.report(&self.operation, vec![(self.this_try.clone(), report)]).await
    }

    pub async fn advance(&self, step: Step) -> Result<()> {
        self.servers.actors.run_own(self.stream, Command::Advance(self.id.to_owned(), step)).await?;
        Ok(())
    }

    /// The attempt as its server has it now.
    pub async fn stored(&self) -> Result<ServerAttempt> {
        let state = self.servers.state(self.stream).await?;
        state.attempt(self.id).cloned().ok_or_else(|| failed("a newer attempt took its place"))
    }

    async fn setup(&self, stored: &ServerAttempt) -> Result<Setup> {
        let config = stored_field("the attempt's configuration", stored.config.as_ref())?;
        self.servers.setup(&self.profile, config, &stored.values).await
    }

    async fn run(&self) -> Result<Report> {
        #[cfg(test)]
        if runstead_engine::machine::is_simulated() {
            return self.run_with_a_simulated_server().await;
        }
        loop {
            let stored = self.stored().await?;
            match stored.stage() {
                AttemptStage::Committed => return self.list_tools(None).await,
                _ if stored.action() == ConnectionAction::Enable => {
                    self.commit(None, true).await?;
                }
                AttemptStage::Connecting | AttemptStage::Unspecified => {
                    let setup = self.setup(&stored).await?;
                    match self.connect(&stored, &setup).await? {
                        Connecting::Connected { link, uses_saved_grant } => {
                            let open = self.commit(Some(*link), uses_saved_grant).await?;
                            return self.list_tools(open).await;
                        }
                        Connecting::NeedsLogin(challenge) => self.begin_login(&setup, &challenge).await?,
                    }
                }
                AttemptStage::AwaitingLogin => self.await_login(&stored).await?,
                AttemptStage::Redeeming => self.redeem(&stored).await?,
                AttemptStage::Verifying => {
                    let grant: Grant = self.servers.secrets.json(&self.profile, &stored.grant_id).await?;
                    let setup = Setup { token: Some(grant.access_token), ..self.setup(&stored).await? };
                    let link = Link::open(&setup).await.map_err(failed)?;
                    let open = self.commit(Some(link), false).await?;
                    return self.list_tools(open).await;
                }
            }
        }
    }

    async fn connect(&self, stored: &ServerAttempt, setup: &Setup) -> Result<Connecting> {
        let config = &setup.config;
        // Some servers accept a session with no token. If a login was asked for, such a connection must not
        // count as logged in.
        let needs_token = config.oauth.is_some() || stored.action() == ConnectionAction::Authorize;
        let mut uses_saved_grant = false;
        if !stored.force {
            // A grant that cannot be read or refreshed is as good as none.
            let saved = retry_on_failure(self.servers.token(self.stream, &config.url, None).await)?;
            uses_saved_grant = matches!(saved, Ok(Some(_)));
        }
        let opened = if uses_saved_grant {
            self.servers.open_with_grant(self.stream, setup.clone()).await?
        } else {
            Link::open(setup).await
        };
        match opened {
            Ok(link) if uses_saved_grant || !needs_token => {
                Ok(Connecting::Connected { link: link.into(), uses_saved_grant })
            }
            Ok(_) => Ok(Connecting::NeedsLogin(String::new())),
            Err(ConnectorError::Unauthorized(challenge)) if needs_token || !has_own_key(config) => {
                Ok(Connecting::NeedsLogin(challenge))
            }
            Err(error) => Err(failed(error)),
        }
    }

    async fn begin_login(&self, Setup { config, scrubber, .. }: &Setup, challenge: &str) -> Result<()> {
        let oauth = config.oauth.clone().unwrap_or_default();
        let redirect_uri =
            if oauth.redirect_uri.is_empty() { &self.attempts.callback_url } else { &oauth.redirect_uri };
        let prefix = state_prefix(self.stream);
        let starting = oauth::begin(&config.url, &oauth, challenge, redirect_uri, &prefix);
        let started = tokio::time::timeout(LOGIN_BEGINS_WITHIN, starting)
            .await
            .unwrap_or(Err(ConnectorError::TimedOut(LOGIN_BEGINS_WITHIN)))
            .map_err(|error| failed(scrubber.error(error)))?;
        if scrubber.finds_any(&started.url) {
            return Err(failed(
                "its link would show a secret; make the fields of its url and client id plain ones",
            ));
        }
        let login_id = self.servers.secrets.put_json(&self.profile, &started.login).await?;
        let state_sha256 = sha256(started.state.as_bytes());
        self.advance(Step::AwaitLogin { login_id, state_sha256, connect_url: started.url }).await
    }

    pub async fn await_login(&self, stored: &ServerAttempt) -> Result<()> {
        self.report(Report::Link { url: stored.connect_url.clone(), account_id: String::new() }).await?;
        let is_called_back =
            |state: &ServerState| state.attempt(self.id).is_none_or(|now| now.stage != stored.stage);
        let time_left = Duration::from_micros((micros(stored.deadline) - now()).max(0) as u64);
        let waited =
            tokio::time::timeout(time_left, self.servers.actors.until(self.stream, is_called_back)).await;
        // A callback that came just in time may still have been committing.
        if waited.is_err() && !is_called_back(&*self.servers.state(self.stream).await?) {
            return Err(failed("nobody logged in before the deadline"));
        }
        Ok(())
    }

    /// Trades the login's code for a grant.
    async fn redeem(&self, stored: &ServerAttempt) -> Result<()> {
        let secrets = &self.servers.secrets;
        let scrubber = self.setup(stored).await?.scrubber;
        if stored.code_id.is_empty() {
            return Err(failed(format!("the login did not go through: {}", stored.error)));
        }
        let login: Login = secrets.json(&self.profile, &stored.login_id).await?;
        let code = secrets.text(&self.profile, &stored.code_id).await?;
        let grant = login.redeem(&code, now(), &scrubber).await.map_err(failed)?;
        self.advance(Step::Stage { grant_id: secrets.put_json(&self.profile, &grant).await? }).await
    }

    /// Saves the attempt's configuration and grant as the server's setup. A person may skip the target or
    /// interrupt at the same moment, so the operation is told first, and whichever it records first wins.
    pub async fn commit(&self, link: Option<Link>, keeps_grant: bool) -> Result<Option<Arc<OpenLink>>> {
        if !connection::wants(&self.report(Report::Committing).await?, &self.this_try) {
            return Err(failed("it was called off"));
        }
        let connection = self.servers.connections.of(self.stream);
        let mut slot = connection.link.lock().await;
        self.advance(Step::Commit { keeps_grant }).await?;
        let state = self.servers.state(self.stream).await?;
        *slot = link.map(|link| self.servers.keep(self.stream, state.server(), link)).transpose()?;
        connection.forget_failures();
        Ok(slot.clone())
    }

    /// The server is set up by now, so a failure to list its tools does not fail the target.
    async fn list_tools(&self, open: Option<Arc<OpenLink>>) -> Result<Report> {
        let listed = async {
            let open = match open {
                Some(open) => open,
                None => self.servers.link(self.stream).await?,
            };
            let state = self.servers.state(self.stream).await?;
            self.servers.record_tools(self.stream, state.server(), &open).await
        };
        Ok(match retry_on_failure(listed.await)?.unwrap_or_else(|refusal| Err(refusal.message)) {
            Ok(tools) => Report::Connected { tools, discovery_error: String::new() },
            Err(discovery_error) => Report::Connected { tools: Vec::new(), discovery_error },
        })
    }
}
