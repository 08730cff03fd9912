//! Using a server's saved OAuth grant, and refreshing its token when that is due or rejected.
//!
//! Where a result is nested, the outer error is Runstead's and the inner one the server's.

use std::sync::Arc;

use runstead_connectors::{ConnectorError, Link, Setup, oauth::Grant};
use runstead_domain::server::Command;
use runstead_engine::now;
use runstead_proto::{Result, StreamName, v1::Server};

use super::{OpenLink, Servers, refusal};

impl Servers {
    /// The saved grant's token, if it is for this address. `rejected` is a token that the server has refused.
    pub(super) async fn token(
        self: &Arc<Self>,
        stream: &StreamName,
        url: &str,
        rejected: Option<String>,
    ) -> Result<Option<String>> {
        let servers = self.clone();
        let stream = stream.clone();
        // A refresh that is dropped half way would lose a rotated token.
        let grant =
            self.tasks.run_to_end(async move { servers.fresh_grant(&stream, rejected).await }).await?;
        Ok(grant.filter(|grant| grant.is_for(url)).map(|grant| grant.access_token))
    }

    async fn fresh_grant(&self, stream: &StreamName, rejected: Option<String>) -> Result<Option<Grant>> {
        let connection = self.connections.of(stream);
        // Whoever waited here reads the grant that the one before them saved.
        let _refreshing = connection.refreshing.lock().await;
        let Server { profile, name, grant_id, .. } = self.state(stream).await?.server().clone();
        if grant_id.is_empty() {
            return Ok(None);
        }
        let grant: Grant = self.secrets.json(&profile, &grant_id).await?;
        let is_rejected = rejected.as_ref() == Some(&grant.access_token);
        if is_rejected && !grant.can_refresh() {
            return Ok(None);
        }
        let is_due = grant.can_refresh() && grant.is_due(now());
        if !is_rejected && !is_due {
            return Ok(Some(grant));
        }
        let fresh = match grant.refresh(now()).await {
            Ok(fresh) => Some(fresh),
            Err(ConnectorError::Unauthorized(_)) => None,
            Err(_) if !is_rejected && !grant.has_expired(now()) => return Ok(Some(grant)),
            Err(error) => return Err(refusal(&format!("the login to {name} could not be refreshed"), error)),
        };
        let fresh_id = match &fresh {
            Some(fresh) => Some(self.secrets.put_json(&profile, fresh).await?),
            None => None,
        };
        self.actors.run_own(stream, Command::Refresh { from: grant_id, to: fresh_id }).await?;
        Ok(fresh)
    }

    /// Tries the saved token, and once more with a fresh one if that is not accepted.
    pub(super) async fn open_with_grant(
        self: &Arc<Self>,
        stream: &StreamName,
        mut setup: Setup,
    ) -> Result<Result<Link, ConnectorError>> {
        setup.token = self.token(stream, &setup.config.url, None).await?;
        let opened = Link::open(&setup).await;
        if matches!(opened, Err(ConnectorError::Unauthorized(_))) && setup.token.is_some() {
            setup.token = self.token(stream, &setup.config.url, setup.token.clone()).await?;
            if setup.token.is_some() {
                return Ok(Link::open(&setup).await);
            }
        }
        Ok(opened)
    }

    /// Sends a request with the saved token, and once more with a fresh one if that is not accepted. The
    /// repeat is safe, because a server that refuses a token has not acted on the request.
    pub(super) async fn with_token<T, F: Future<Output = Result<T, ConnectorError>>>(
        self: &Arc<Self>,
        stream: &StreamName,
        open: &OpenLink,
        request: impl Fn() -> F,
    ) -> Result<Result<T, ConnectorError>> {
        let token = self.token(stream, open.link.url(), None).await?;
        open.link.set_token(token.clone());
        match request().await {
            Err(ConnectorError::Unauthorized(challenge)) if token.is_some() => {
                let Some(fresh) = self.token(stream, open.link.url(), token).await? else {
                    return Ok(Err(ConnectorError::Unauthorized(challenge)));
                };
                open.link.set_token(Some(fresh));
                Ok(request().await)
            }
            outcome => Ok(outcome),
        }
    }
}
