//! Posting one announcement to the webhook's URL, signed as Standard Webhooks are.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use hmac::{Hmac, Mac};
use reqwest::{StatusCode, Url, redirect::Policy};
use runstead_engine::now;
use runstead_proto::{
    Result,
    v1::{Error, Reason},
};
use sha2::Sha256;

const TIMEOUT: Duration = Duration::from_secs(10);
/// The pauses between the attempts at one announcement.
const PAUSES_S: [u64; 8] = [1, 2, 5, 10, 30, 60, 120, 300];
const LEAST_SECRET_BYTES: usize = 16;

pub struct Webhook {
    client: reqwest::Client,
    url: Url,
    signer: Hmac<Sha256>,
}

struct Failure {
    problem: String,
    is_worth_retrying: bool,
}

fn signer(secret: &str) -> Option<Hmac<Sha256>> {
    let key = match secret.strip_prefix("whsec_") {
        Some(encoded) => BASE64.decode(encoded).ok()?,
        None => secret.into(),
    };
    if key.len() < LEAST_SECRET_BYTES {
        return None;
    }
    Hmac::new_from_slice(&key).ok()
}

impl Webhook {
    /// The secret is `whsec_` and Base64, or any other text as it is.
    pub fn new(url: &str, secret: &str) -> Result<Self> {
        let url = match Url::parse(url) {
            Ok(url) if ["http", "https"].contains(&url.scheme()) => url,
            _ => return Err(Error::invalid("the webhook's url must begin with http:// or https://")),
        };
        let Some(signer) = signer(secret) else {
            return Err(Error::invalid(
                "the webhook's secret must have at least 16 bytes, as text or as whsec_ and Base64",
            ));
        };
        let client = runstead_connectors::client_builder(&url)
            .timeout(TIMEOUT)
            .redirect(Policy::none())
            .build()
            .map_err(|cause| {
                Error::new(Reason::Internal, format!("the webhook cannot be set up: {cause}"))
            })?;
        Ok(Self { client, url, signer })
    }

    /// Returns once the announcement has been taken, or given up on.
    pub(super) async fn send(&self, id: &str, body: &str) {
        let mut pauses_s = PAUSES_S.into_iter();
        while let Err(Failure { problem, is_worth_retrying }) = self.post(id, body).await {
            match pauses_s.next() {
                Some(pause_s) if is_worth_retrying => {
                    tracing::warn!(id, problem, "an announcement will be sent again");
                    tokio::time::sleep(Duration::from_secs(pause_s)).await;
                }
                _ => {
                    tracing::error!(
                        id,
                        problem,
                        "the webhook did not take an announcement, which is dropped"
                    );
                    return;
                }
            }
        }
    }

    async fn post(&self, id: &str, body: &str) -> Result<(), Failure> {
        let seconds = now() / 1_000_000;
        let signature =
            self.signer.clone().chain_update(format!("{id}.{seconds}.{body}")).finalize().into_bytes();
        let request = self
            .client
            .post(self.url.clone())
            .header("content-type", "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", seconds)
            .header("webhook-signature", format!("v1,{}", BASE64.encode(signature)))
            .body(body.to_owned());
        let status = match request.send().await {
            Ok(response) => response.status(),
            // A URL may hold a secret of its own.
            Err(cause) => {
                let problem = runstead_connectors::root_cause(&cause.without_url());
                return Err(Failure { problem, is_worth_retrying: true });
            }
        };
        if status.is_success() {
            return Ok(());
        }
        let is_worth_retrying = status.is_server_error()
            || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS);
        Err(Failure { problem: status.to_string(), is_worth_retrying })
    }
}
