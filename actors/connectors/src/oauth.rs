//! Logging in to an MCP server. rmcp does the discovery and the registration. What they gave is
//! kept in a [`Login`] and then a [`Grant`], so that redeeming and refreshing need neither again.

use std::time::Duration;

use rmcp::transport::{
    OAuthAddressPolicy,
    auth::{AuthorizationManager, InMemoryStateStore, OAuthClientConfig, StateStore},
};
use runstead_proto::{limits::KIB, time::Micros, v1::OAuthConfig};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::{Scrubber, Trouble, web};

const TIMEOUT: Duration = Duration::from_secs(30);
const RESPONSE_BYTES: usize = 64 * KIB;
const SECOND: Micros = 1_000_000;
const REFRESH_AHEAD: Micros = 30 * SECOND;

/// Who we are to one issuer, for one server.
#[derive(Clone, Serialize, Deserialize)]
struct Client {
    server_url: String,
    issuer: Option<String>,
    token_endpoint: String,
    id: String,
    secret: Option<String>,
    sends_secret_in_body: bool,
    /// As the server advertised it. A URL type would add a slash.
    resource: String,
}

/// A login that waits for its callback.
#[derive(Serialize, Deserialize)]
pub struct Login {
    client: Client,
    redirect_uri: String,
    verifier: String,
    requires_issuer: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Grant {
    client: Client,
    pub access_token: String,
    refresh_token: Option<String>,
    received_at: Micros,
    expires_at: Option<Micros>,
}

pub struct Begun {
    pub login: Login,
    pub state: String,
    pub url: String,
}

fn failed(doing: &'static str) -> impl Fn(rmcp::transport::auth::AuthError) -> Trouble {
    move |cause| Trouble::Refused(format!("{doing}: {cause}"))
}

/// The callback's `state` is `state_prefix` and then a random part.
pub async fn begin(
    server_url: &str,
    config: &OAuthConfig,
    challenge: &str,
    redirect_uri: &str,
    state_prefix: &str,
) -> Result<Begun, Trouble> {
    let (base, states) = (web::parse_url(server_url)?, InMemoryStateStore::new());
    // Building a client installs the provider of cryptography that rmcp's needs too.
    drop(web::client_builder(&base));
    let mut manager =
        AuthorizationManager::new(base.clone()).await.map_err(failed("its login cannot be set up"))?;
    manager.set_state_store(states.clone());
    let found =
        manager.resolve_metadata_from_challenge(Some(challenge).filter(|text| !text.is_empty())).await;
    let found = found.map_err(failed("its login cannot be found"))?;
    if !found.source.is_discovered() {
        return Err(Trouble::Refused(
            "it does not say how to log in; it may need a key in a header instead".to_owned(),
        ));
    }
    let metadata = found.metadata;
    for endpoint in [&metadata.authorization_endpoint, &metadata.token_endpoint] {
        if !Url::parse(endpoint)
            .is_ok_and(|url| url.scheme() == "https" || (url.scheme() == "http" && base.scheme() == "http"))
        {
            return Err(Trouble::Refused("its login is not at an https address".to_owned()));
        }
    }
    manager.set_metadata(metadata.clone());
    let scopes = if config.scopes.is_empty() {
        manager.select_initial_scopes(&[]).await
    } else {
        config.scopes.clone()
    };
    let (scopes, extra) = (Vec::from_iter(scopes.iter().map(String::as_str)), &metadata.additional_fields);
    let takes_documents =
        extra.get("client_id_metadata_document_supported").is_some_and(|flag| *flag == true);
    let given = [&config.client_id, &config.client_metadata_url]
        .into_iter()
        .take(1 + usize::from(takes_documents))
        .find(|id| !id.is_empty());
    let client = match given {
        Some(id) => {
            let mut client = OAuthClientConfig::new(id, redirect_uri);
            client.client_secret = Some(config.client_secret.clone()).filter(|secret| !secret.is_empty());
            manager
                .configure_client(client.clone())
                .map(|()| client)
                .map_err(failed("its client cannot be used"))?
        }
        None if metadata.registration_endpoint.is_none() => {
            return Err(Trouble::Refused(
                "it takes only registered clients; give its entry an `oauth.client_id`".to_owned(),
            ));
        }
        // Registering anew for each login keeps a client from meeting another redirect URI.
        None => manager
            .register_client("Runstead", redirect_uri, &scopes)
            .await
            .map_err(failed("it did not register a client"))?,
    };
    let mut url = web::parse_url(
        &manager.get_authorization_url(&scopes).await.map_err(failed("its link cannot be made"))?,
    )?;
    let mut query: Vec<_> = url.query_pairs().into_owned().collect();
    let value = |name: &str| {
        query.iter().rfind(|(key, _)| key == name).map(|(_, value)| value.clone()).unwrap_or_default()
    };
    let (random, resource) = (value("state"), value("resource"));
    let stored = states
        .load(&random)
        .await
        .ok()
        .flatten()
        .ok_or_else(|| Trouble::Broken("its verifier was lost".to_owned()))?;
    let state = format!("{state_prefix}{random}");
    query.iter_mut().filter(|(key, _)| key == "state").for_each(|(_, value)| value.clone_from(&state));
    url.query_pairs_mut().clear().extend_pairs(query);
    let supports = |method: &str| {
        extra
            .get("token_endpoint_auth_methods_supported")
            .and_then(|all| all.as_array())
            .is_some_and(|all| all.contains(&method.into()))
    };
    let client = Client {
        server_url: server_url.to_owned(),
        sends_secret_in_body: supports("client_secret_post"),
        issuer: metadata.issuer.clone(),
        token_endpoint: metadata.token_endpoint.clone(),
        id: client.client_id,
        secret: client.client_secret,
        resource,
    };
    let login = Login {
        client,
        redirect_uri: redirect_uri.to_owned(),
        verifier: stored.pkce_verifier,
        requires_issuer: stored.require_issuer,
    };
    Ok(Begun { login, state, url: url.into() })
}

impl Client {
    /// A server must not be able to aim the gateway at an address more private than its own.
    async fn http(&self) -> Result<reqwest::Client, Trouble> {
        let (endpoint, policy) = (
            web::parse_url(&self.token_endpoint)?,
            OAuthAddressPolicy::new(&web::parse_url(&self.server_url)?),
        );
        let mut builder = web::client_builder(&endpoint).timeout(TIMEOUT);
        let mut is_allowed = policy.allows_url(&endpoint);
        // Behind a proxy, a name may not resolve here at all.
        if let Some(name) = endpoint.domain()
            && let Ok(found) = tokio::net::lookup_host((name, 0)).await
        {
            let addresses: Vec<_> = found.filter(|address| policy.allows_resolved_ip(address.ip())).collect();
            (is_allowed, builder) = (!addresses.is_empty(), builder.resolve_to_addrs(name, &addresses));
        }
        if !is_allowed {
            return Err(Trouble::Refused(
                "its token endpoint is at a private address, and it is not".to_owned(),
            ));
        }
        builder.build().map_err(web::unreachable)
    }

    /// [`Trouble::Unauthorized`] means that the issuer will never take this again.
    async fn request_tokens(
        &self,
        form: &[(&str, &str)],
        now: Micros,
        scrubber: &Scrubber,
    ) -> Result<Grant, Trouble> {
        let mut form = [form, &[("resource", &self.resource), ("client_id", &self.id)]].concat();
        let mut request = self.http().await?.post(&self.token_endpoint).header("accept", "application/json");
        let encoded = |text: &str| url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        match self.secret.as_ref().inspect(|secret| scrubber.add(secret)) {
            Some(secret) if self.sends_secret_in_body => form.push(("client_secret", secret)),
            Some(secret) => request = request.basic_auth(encoded(&self.id), Some(encoded(secret))),
            None => {}
        }
        let response = request.form(&form).send().await.map_err(web::unreachable)?;
        let (status, body) = (response.status(), web::json_body(response, RESPONSE_BYTES).await?);
        let text = |key: &str| body[key].as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        let Some(access_token) = text("access_token").filter(|_| status.is_success()) else {
            let said = scrubber.reason(
                &[text("error"), text("error_description")]
                    .into_iter()
                    .flatten()
                    .collect::<Vec<_>>()
                    .join(": "),
            );
            let is_final = ["invalid_grant", "invalid_client", "unauthorized_client"]
                .iter()
                .any(|code| body["error"] == *code);
            return Err(if is_final {
                Trouble::Unauthorized(said)
            } else {
                Trouble::Refused(format!("its issuer gave no token (HTTP {}) {said}", status.as_u16()))
            });
        };
        let lifetime_s = body["expires_in"].as_f64().or_else(|| text("expires_in")?.parse().ok());
        let expires_at = lifetime_s
            .filter(|seconds| *seconds > 0.0)
            .map(|seconds| now.saturating_add((seconds * 1e6) as Micros));
        Ok(Grant {
            client: self.clone(),
            access_token,
            refresh_token: text("refresh_token"),
            received_at: now,
            expires_at,
        })
    }
}

impl Login {
    /// Whether a callback with this `iss` comes from the issuer that the person was sent to.
    pub fn accepts_issuer(&self, named: Option<&str>) -> bool {
        named.map_or(!self.requires_issuer, |named| self.client.issuer.as_deref() == Some(named))
    }

    pub async fn redeem(&self, code: &str, now: Micros, scrubber: &Scrubber) -> Result<Grant, Trouble> {
        [code, &self.verifier].into_iter().for_each(|secret| scrubber.add(secret));
        let form = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("code_verifier", &self.verifier),
            ("redirect_uri", &self.redirect_uri),
        ];
        self.client.request_tokens(&form, now, scrubber).await.map_err(|trouble| match trouble {
            Trouble::Unauthorized(said) => Trouble::Refused(format!("its issuer refused the login: {said}")),
            other => other,
        })
    }
}

impl Grant {
    /// A token goes only to the server that it was issued for.
    pub fn is_for(&self, server_url: &str) -> bool {
        self.client.server_url == server_url
    }

    pub fn can_refresh(&self) -> bool {
        self.refresh_token.is_some()
    }

    pub fn has_expired(&self, now: Micros) -> bool {
        self.expires_at.is_some_and(|time| time <= now)
    }

    pub fn is_due(&self, now: Micros) -> bool {
        self.expires_at.is_some_and(|time| time - REFRESH_AHEAD.min((time - self.received_at) / 2) <= now)
    }

    /// An answer with no refresh token means that the old one still serves.
    pub async fn refresh(&self, now: Micros) -> Result<Self, Trouble> {
        let (old, scrubber) = (self.refresh_token.as_deref().unwrap_or_default(), Scrubber::default());
        [old, &self.access_token].into_iter().for_each(|secret| scrubber.add(secret));
        let fresh = self
            .client
            .request_tokens(&[("grant_type", "refresh_token"), ("refresh_token", old)], now, &scrubber)
            .await?;
        Ok(Self { refresh_token: fresh.refresh_token.or_else(|| self.refresh_token.clone()), ..fresh })
    }
}
