//! A login's callback. Its `state` names the server, and is all that authenticates it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use runstead_connectors::{Scrubber, oauth::Login};
use runstead_domain::{
    Caller,
    connection::{self, Try},
    server::{Command, unknown_login},
};
use runstead_engine::now;
use runstead_proto::{Result, StreamName, blob::sha256, limits::KIB, v1::*};

use super::Servers;
use crate::operations::Operations;

const QUERY_BYTES: usize = 16 * KIB;
const OUTCOME_WITHIN: Duration = Duration::from_secs(10);

pub(super) fn state_prefix(stream: &StreamName) -> String {
    format!("{}.", BASE64.encode(stream.id()))
}

fn stream_of(state: &str) -> Option<StreamName> {
    let id = String::from_utf8(BASE64.decode(state.split_once('.')?.0).ok()?).ok()?;
    id.split_once('.').and_then(|(profile, name)| StreamName::server(profile, name).ok())
}

/// What the issuer put in the address that the browser came back to.
struct Callback {
    state: String,
    issuer: Option<String>,
    /// The code to redeem, or why there is none.
    code: Result<String, String>,
}

impl Callback {
    fn parse(query: &str) -> Result<Self> {
        if query.len() > QUERY_BYTES {
            return Err(Error::too_large("the address's query", query.len(), QUERY_BYTES));
        }
        let mut given: HashMap<_, _> = url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        given.retain(|_, value| !value.is_empty());
        let incomplete = || {
            Error::invalid(
                "this is not the address that a login ends at; that one has `state` and `code` in it",
            )
        };
        let state = given.remove("state").ok_or_else(incomplete)?;
        let code = match given.remove("error") {
            None => Ok(given.remove("code").ok_or_else(incomplete)?),
            Some(mut error) => {
                if let Some(description) = given.get("error_description") {
                    error += &format!(": {description}");
                }
                Err(Scrubber::default().reason(&error))
            }
        };
        Ok(Self { state, issuer: given.remove("iss"), code })
    }
}

pub struct Logins {
    pub servers: Arc<Servers>,
    pub operations: Operations,
}

impl Logins {
    /// Returns the server once the attempt has ended, or as it is after a while. A callback that is
    /// wrong, late or repeated loads no actor and writes nothing.
    pub async fn call_back(&self, caller: &Caller, query: &str) -> Result<Server> {
        let servers = &self.servers;
        let callback = Callback::parse(query)?;
        let stream = stream_of(&callback.state).ok_or_else(unknown_login)?;
        let state_sha256 = sha256(callback.state.as_bytes());
        let before = servers.state(&stream).await?;
        let attempt = before.awaiting(&state_sha256, now())?;
        let Server { profile, name, revision, .. } = before.server();
        let operation = StreamName::connection(&attempt.connection_id)?;
        let this_try = Try { target: name.clone(), number: attempt.number };
        if !caller.sees(profile) || !connection::wants(&self.operations.get(&operation).await?, &this_try) {
            return Err(unknown_login());
        }
        let login: Login = servers.secrets.json(profile, &attempt.login_id).await?;
        if !login.accepts_issuer(callback.issuer.as_deref()) {
            return Err(Error::invalid(
                "this does not come from the issuer that the login began with, so it was not used",
            ));
        }

        let outcome = match callback.code {
            Ok(code) => Ok(servers.secrets.put_text(profile, &code).await?),
            Err(why) => Err(why),
        };
        servers.actors.run_own(&stream, Command::CallBack { state_sha256, outcome }).await?;
        let ended = servers.actors.until(&stream, |state| state.attempt(&attempt.id).is_none());
        // An attempt that takes longer is shown as still under way.
        tokio::time::timeout(OUTCOME_WITHIN, ended).await.ok();
        let after = servers.state(&stream).await?;
        if after.attempt(&attempt.id).is_some() || after.server().revision > *revision {
            return Ok(after.server().clone());
        }
        let operation = self.operations.get(&operation).await?;
        let why = match operation.target(name) {
            Some(target) if !target.detail.is_empty() => &target.detail,
            _ => "its card has closed",
        };
        Err(Error::new(Reason::ServerFailed, format!("{name} was not connected: {why}")))
    }
}
