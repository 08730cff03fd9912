//! A login's callback. Its `state` names the server, and is all that authenticates it.

use std::{collections::HashMap, time::Duration};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use runstead_connectors::{Scrubber, oauth::Login};
use runstead_domain::{
    Caller,
    connection::{self, Try},
    server::{Command, ServerState, unknown_login},
};
use runstead_proto::{Result, StreamName, blob::sha256, limits::KIB, v1::*};

use crate::{Runtime, error::stored, now};

const QUERY_BYTES: usize = 16 * KIB;
const OUTCOME_WITHIN: Duration = Duration::from_secs(10);

pub(super) fn state_prefix(stream: &StreamName) -> String {
    format!("{}.", BASE64.encode(stream.id()))
}

fn stream_of(state: &str) -> Option<StreamName> {
    let id = String::from_utf8(BASE64.decode(state.split_once('.')?.0).ok()?).ok()?;
    id.split_once('.').and_then(|(profile, name)| StreamName::server(profile, name).ok())
}

impl Runtime {
    pub async fn complete_login(
        &self,
        caller: &Caller,
        request: CompleteLoginRequest,
    ) -> Result<CompleteLoginResponse> {
        let address = request.redirect_url.trim();
        let query = address.split_once('?').map_or(address, |(_, query)| query);
        Ok(CompleteLoginResponse {
            server: Some(self.call_back(caller, query.split('#').next().unwrap_or_default()).await?),
        })
    }

    /// Gives the server once the attempt has ended, or as it is after a while. A callback that is
    /// wrong, late or repeated loads no actor and writes nothing.
    pub async fn call_back(&self, caller: &Caller, query: &str) -> Result<Server> {
        if query.len() > QUERY_BYTES {
            return Err(Error::too_large("the address's query", query.len(), QUERY_BYTES));
        }
        let given: HashMap<_, _> = url::form_urlencoded::parse(query.as_bytes()).collect();
        let get = |name: &str| given.get(name).map(|value| &**value).filter(|value| !value.is_empty());
        let incomplete = || {
            Error::invalid(
                "this is not the address that a login ends at; that one has `state` and `code` in it",
            )
        };
        let state = get("state").filter(|_| get("code").or(get("error")).is_some()).ok_or_else(incomplete)?;
        let (stream, state_sha256) = (stream_of(state).ok_or_else(unknown_login)?, sha256(state.as_bytes()));
        let before = self.server(&stream).await?;
        let (Server { profile, name, .. }, attempt) =
            (before.server(), before.awaiting(&state_sha256, now())?);
        let (operation, of) = (
            StreamName::connection(&attempt.connection_id)?,
            Try { target: name.clone(), number: attempt.number },
        );
        if !caller.sees(profile) || !connection::wants(&self.connection(&operation).await?, &of) {
            return Err(unknown_login());
        }
        if !self.unseal::<Login>(profile, &attempt.login_id).await?.accepts_issuer(get("iss")) {
            return Err(Error::invalid(
                "this does not come from the issuer that the login began with, so it was not used",
            ));
        }
        let outcome = match (get("error"), get("code")) {
            (None, Some(code)) => Ok(self.vault.put(profile, code.as_bytes()).await.map_err(stored)?),
            (error, _) => Err(Scrubber::default().reason(
                &[error, get("error_description")].into_iter().flatten().collect::<Vec<_>>().join(": "),
            )),
        };
        self.order::<ServerState>(&stream, Command::CallBack { state_sha256, outcome }).await?;
        drop(
            tokio::time::timeout(
                OUTCOME_WITHIN,
                self.until(&stream, |state: &ServerState| state.attempt(&attempt.id).is_none()),
            )
            .await,
        );
        let after = self.server(&stream).await?;
        if after.attempt(&attempt.id).is_some() || after.server().revision > before.server().revision {
            return Ok(after.server().clone());
        }
        let detail = self
            .connection(&operation)
            .await?
            .target(name)
            .map(|target| target.detail.clone())
            .filter(|detail| !detail.is_empty());
        Err(Error::new(
            Reason::ServerFailed,
            format!("{name} was not connected: {}", detail.as_deref().unwrap_or("its card has closed")),
        ))
    }
}
