//! Logging in to an MCP server with OAuth. The `rmcp` crate finds the server's issuer and registers a client.
//! The result is kept in a [`Login`] and then in a [`Grant`], so that redeeming the code and refreshing the
//! token need neither step again.

use std::time::Duration;

use reqwest::StatusCode;
use rmcp::transport::{
    OAuthAddressPolicy,
    auth::{
        AuthError, AuthorizationManager, AuthorizationMetadata, InMemoryStateStore, OAuthClientConfig,
        StateStore,
    },
};
use runstead_proto::{limits::KIB, time::Micros, v1::OAuthConfig};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use crate::{ConnectorError, Scrubber, web};

const TIMEOUT: Duration = Duration::from_secs(30);
const RESPONSE_BYTES: usize = 64 * KIB;
const SECOND: Micros = 1_000_000;
const REFRESH_AHEAD: Micros = 30 * SECOND;

/// Runstead's registration with one issuer, for one MCP server.
#[derive(Clone, Serialize, Deserialize)]
struct Client {
    server_url: String,
    issuer: Option<String>,
    token_endpoint: String,
    id: String,
    secret: Option<String>,
    sends_secret_in_body: bool,
    /// The resource exactly as the server advertised it. It is not a `Url`, which would add a slash.
    resource: String,
}

/// A login that waits for its callback.
#[derive(Serialize, Deserialize)]
pub struct Login {
    client: Client,
    redirect_uri: String,
    /// The PKCE code verifier.
    verifier: String,
    /// Whether the issuer has promised to name itself in the callback.
    requires_issuer: bool,
}

/// The tokens that a finished login gave.
#[derive(Clone, Serialize, Deserialize)]
pub struct Grant {
    client: Client,
    pub access_token: String,
    refresh_token: Option<String>,
    received_at: Micros,
    expires_at: Option<Micros>,
}

/// What [`begin`] returns: the login to keep until its callback, and the link to send a person to.
pub struct StartedLogin {
    pub login: Login,
    /// The `state` that the callback will carry.
    pub state: String,
    /// The link that the person opens.
    pub url: String,
}

/// Turns an error of `rmcp` into a refusal that begins with `context`.
fn refused(context: &'static str) -> impl Fn(AuthError) -> ConnectorError {
    move |cause| ConnectorError::Refused(format!("{context}: {cause}"))
}

/// Starts a login. `challenge` is the server's `WWW-Authenticate` header, which may be empty. The callback's
/// `state` will be `state_prefix` and then a random part.
pub async fn begin(
    server_url: &str,
    config: &OAuthConfig,
    challenge: &str,
    redirect_uri: &str,
    state_prefix: &str,
) -> Result<StartedLogin, ConnectorError> {
    let server = web::parse_url(server_url)?;
    // The manager builds an HTTP client of its own.
    web::install_crypto_provider();
    let mut manager =
        AuthorizationManager::new(server.clone()).await.map_err(refused("its login cannot be set up"))?;
    let states = InMemoryStateStore::new();
    manager.set_state_store(states.clone());
    let metadata = discover(&mut manager, &server, challenge).await?;
    let scopes = if config.scopes.is_empty() {
        manager.select_initial_scopes(&[]).await
    } else {
        config.scopes.clone()
    };
    let scopes: Vec<_> = scopes.iter().map(String::as_str).collect();
    let registration = register(&mut manager, &metadata, config, redirect_uri, &scopes).await?;

    let link = manager.get_authorization_url(&scopes).await.map_err(refused("its link cannot be made"))?;
    let mut url = web::parse_url(&link)?;
    let random_state = query_value(&url, "state")?;
    let resource = query_value(&url, "resource")?;
    let Ok(Some(stored)) = states.load(&random_state).await else {
        return Err(ConnectorError::Broken("its verifier was lost".to_owned()));
    };
    let state = format!("{state_prefix}{random_state}");
    replace_query_value(&mut url, "state", &state);

    let auth_methods = metadata.additional_fields.get("token_endpoint_auth_methods_supported");
    let auth_methods = auth_methods.and_then(Value::as_array);
    let client = Client {
        server_url: server_url.to_owned(),
        sends_secret_in_body: auth_methods
            .is_some_and(|methods| methods.contains(&"client_secret_post".into())),
        issuer: metadata.issuer,
        token_endpoint: metadata.token_endpoint,
        id: registration.client_id,
        secret: registration.client_secret,
        resource,
    };
    let login = Login {
        client,
        redirect_uri: redirect_uri.to_owned(),
        verifier: stored.pkce_verifier,
        requires_issuer: stored.require_issuer,
    };
    Ok(StartedLogin { login, state, url: url.into() })
}

/// Finds the issuer's endpoints, and passes them to the manager. They must use https, unless the MCP server
/// itself uses plain http.
async fn discover(
    manager: &mut AuthorizationManager,
    server: &Url,
    challenge: &str,
) -> Result<AuthorizationMetadata, ConnectorError> {
    let challenge = if challenge.is_empty() { None } else { Some(challenge) };
    let found = manager.resolve_metadata_from_challenge(challenge).await;
    let found = found.map_err(refused("its login cannot be found"))?;
    if !found.source.is_discovered() {
        let message = "it does not say how to log in; it may need a key in a header instead";
        return Err(ConnectorError::Refused(message.to_owned()));
    }
    let metadata = found.metadata;
    let is_secure =
        |url: Url| url.scheme() == "https" || (url.scheme() == "http" && server.scheme() == "http");
    for endpoint in [&metadata.authorization_endpoint, &metadata.token_endpoint] {
        if !Url::parse(endpoint).is_ok_and(is_secure) {
            return Err(ConnectorError::Refused("its login is not at an https address".to_owned()));
        }
    }
    manager.set_metadata(metadata.clone());
    Ok(metadata)
}

/// Uses the configured client id, or else the configured metadata document if the issuer takes those, or else
/// registers a new client.
async fn register(
    manager: &mut AuthorizationManager,
    metadata: &AuthorizationMetadata,
    config: &OAuthConfig,
    redirect_uri: &str,
    scopes: &[&str],
) -> Result<OAuthClientConfig, ConnectorError> {
    let takes_documents =
        metadata.additional_fields.get("client_id_metadata_document_supported") == Some(&Value::Bool(true));
    let id = if config.client_id.is_empty() && takes_documents {
        &config.client_metadata_url
    } else {
        &config.client_id
    };
    if !id.is_empty() {
        let mut client = OAuthClientConfig::new(id, redirect_uri);
        if !config.client_secret.is_empty() {
            client.client_secret = Some(config.client_secret.clone());
        }
        manager.configure_client(client.clone()).map_err(refused("its client cannot be used"))?;
        return Ok(client);
    }
    if metadata.registration_endpoint.is_none() {
        let message = "it takes only registered clients; give its entry an `oauth.client_id`";
        return Err(ConnectorError::Refused(message.to_owned()));
    }
    // Each login registers a new client, because the redirect URI may differ from that of the last one.
    manager
        .register_client("Runstead", redirect_uri, scopes)
        .await
        .map_err(refused("it did not register a client"))
}

/// The last value with this name, since the issuer's endpoint may have had one in its query already.
fn query_value(url: &Url, name: &str) -> Result<String, ConnectorError> {
    match url.query_pairs().filter(|(key, _)| key == name).last() {
        Some((_, value)) => Ok(value.into_owned()),
        None => Err(ConnectorError::Broken(format!("its link has no `{name}`"))),
    }
}

fn replace_query_value(url: &mut Url, name: &str, new_value: &str) {
    let mut query: Vec<_> = url.query_pairs().into_owned().collect();
    for (key, value) in &mut query {
        if key == name {
            new_value.clone_into(value);
        }
    }
    url.query_pairs_mut().clear().extend_pairs(query);
}

/// A string in a token endpoint's answer, unless it is absent or empty.
fn text_field(body: &Value, key: &str) -> Option<String> {
    body[key].as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}

/// The error for an answer of the token endpoint that has no token.
fn token_error(status: StatusCode, body: &Value, scrubber: &Scrubber) -> ConnectorError {
    let parts: Vec<_> =
        ["error", "error_description"].into_iter().filter_map(|key| text_field(body, key)).collect();
    let detail = scrubber.reason(&parts.join(": "));
    match body["error"].as_str() {
        Some("invalid_grant" | "invalid_client" | "unauthorized_client") => {
            ConnectorError::Unauthorized(detail)
        }
        _ => ConnectorError::Refused(format!("its issuer gave no token (HTTP {}) {detail}", status.as_u16())),
    }
}

impl Client {
    /// An HTTP client for the token endpoint. A server names that endpoint itself, so it is refused if its
    /// address is more private than the server's own.
    async fn http(&self) -> Result<reqwest::Client, ConnectorError> {
        let endpoint = web::parse_url(&self.token_endpoint)?;
        let policy = OAuthAddressPolicy::new(&web::parse_url(&self.server_url)?);
        let mut builder = web::client_builder(&endpoint).timeout(TIMEOUT);
        let mut is_allowed = policy.allows_url(&endpoint);
        // Behind a proxy, a name may not resolve here at all.
        if let Some(name) = endpoint.domain()
            && let Ok(found) = tokio::net::lookup_host((name, 0)).await
        {
            let addresses: Vec<_> = found.filter(|address| policy.allows_resolved_ip(address.ip())).collect();
            is_allowed = !addresses.is_empty();
            builder = builder.resolve_to_addrs(name, &addresses);
        }
        if !is_allowed {
            return Err(ConnectorError::Refused(
                "its token endpoint is at a private address, and it is not".to_owned(),
            ));
        }
        builder.build().map_err(web::unreachable)
    }

    /// [`ConnectorError::Unauthorized`] means that the issuer will never accept this code or token again.
    async fn request_tokens(
        &self,
        form: &[(&str, &str)],
        now: Micros,
        scrubber: &Scrubber,
    ) -> Result<Grant, ConnectorError> {
        let mut form = [form, &[("resource", &self.resource), ("client_id", &self.id)]].concat();
        let mut request = self.http().await?.post(&self.token_endpoint).header("accept", "application/json");
        let encoded = |text: &str| url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        if let Some(secret) = &self.secret {
            scrubber.add(secret);
            if self.sends_secret_in_body {
                form.push(("client_secret", secret));
            } else {
                request = request.basic_auth(encoded(&self.id), Some(encoded(secret)));
            }
        }
        let response = request.form(&form).send().await.map_err(web::unreachable)?;
        let status = response.status();
        let body = web::json_body(response, RESPONSE_BYTES).await?;
        let access_token = match text_field(&body, "access_token") {
            Some(token) if status.is_success() => token,
            _ => return Err(token_error(status, &body, scrubber)),
        };
        // Some issuers send the number as a string.
        let lifetime_s =
            body["expires_in"].as_f64().or_else(|| text_field(&body, "expires_in")?.parse().ok());
        let expires_at = lifetime_s
            .filter(|seconds| *seconds > 0.0)
            .map(|seconds| now.saturating_add((seconds * 1e6) as Micros));
        Ok(Grant {
            client: self.clone(),
            access_token,
            refresh_token: text_field(&body, "refresh_token"),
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

    /// Exchanges the callback's code for tokens.
    pub async fn redeem(
        &self,
        code: &str,
        now: Micros,
        scrubber: &Scrubber,
    ) -> Result<Grant, ConnectorError> {
        scrubber.add(code);
        scrubber.add(&self.verifier);
        let form = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("code_verifier", &self.verifier),
            ("redirect_uri", &self.redirect_uri),
        ];
        self.client.request_tokens(&form, now, scrubber).await.map_err(|error| match error {
            ConnectorError::Unauthorized(said) => {
                ConnectorError::Refused(format!("its issuer refused the login: {said}"))
            }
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

    /// Whether it is time to refresh: 30 seconds before it expires, or half way if it lives under a minute.
    pub fn is_due(&self, now: Micros) -> bool {
        let Some(expires_at) = self.expires_at else { return false };
        let lifetime = expires_at - self.received_at;
        expires_at - REFRESH_AHEAD.min(lifetime / 2) <= now
    }

    pub async fn refresh(&self, now: Micros) -> Result<Self, ConnectorError> {
        let Some(refresh_token) = &self.refresh_token else {
            return Err(ConnectorError::Unauthorized("its login has no refresh token".to_owned()));
        };
        let scrubber = Scrubber::default();
        scrubber.add(refresh_token);
        scrubber.add(&self.access_token);
        let form = [("grant_type", "refresh_token"), ("refresh_token", refresh_token)];
        let mut fresh = self.client.request_tokens(&form, now, &scrubber).await?;
        // An answer with no refresh token means that the old one is still valid.
        fresh.refresh_token.get_or_insert_with(|| refresh_token.clone());
        Ok(fresh)
    }
}
