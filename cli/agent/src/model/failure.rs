//! Turns a failed request to the model into a message that names the cause, and decides which failures are
//! worth waiting out.

use std::{error::Error, sync::LazyLock, time::Duration};

use regex::Regex;
use runstead_client::v1::ErrorClass;
use runstead_proto::{prefix, secrets};
use serde_json::Value;

use super::Model;
use crate::{KEY_VARIABLE, stop::Stop};

const RETRIES: u32 = 7;
/// Fewer retries are made when nothing answers: enough for a server that is restarting, but few enough to
/// report a wrong address soon.
const RETRIES_WHEN_UNREACHABLE: u32 = 2;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const QUOTED_BYTES: usize = 400;

/// The ways in which servers say that a request is too long for the model's context.
static OVERFLOW: LazyLock<Regex> = LazyLock::new(|| {
    secrets::pattern(
        r"(?i)context[ _-](length|size|window)|maximum context|(prompt|input) is too long|too many (input )?tokens|maximum (model length|number of tokens)|reduce the length",
    )
});

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum FailureKind {
    /// The API key is missing or refused.
    Key,
    /// Something answers at the base URL, but not with chat completions.
    Address,
    Unreachable,
    UnknownModel,
    /// The request is too long for the model's context.
    Overflow,
    RateLimited,
    OutOfCredit,
    /// The server failed, or its stream was cut.
    Transient,
    Refused,
}

/// A request to the model that failed. `retry_after` is the pause that the server asked for.
#[derive(Debug)]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
    pub retry_after: Option<Duration>,
}

impl Failure {
    pub fn new(kind: FailureKind, message: String) -> Self {
        Self { kind, message, retry_after: None }
    }
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        let class = match failure.kind {
            FailureKind::Key | FailureKind::Address => ErrorClass::ConfigInput,
            FailureKind::Unreachable | FailureKind::Transient => ErrorClass::Transport,
            FailureKind::UnknownModel => ErrorClass::UnresolvedModel,
            FailureKind::RateLimited => ErrorClass::Ratelimit,
            FailureKind::OutOfCredit => ErrorClass::QuotaExhausted,
            FailureKind::Overflow | FailureKind::Refused => ErrorClass::Provider400,
        };
        Self::Failed(class, failure.message)
    }
}

/// The text of the innermost error.
pub fn root_cause(mut error: &(dyn Error + 'static)) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    let mut text = error.to_string();
    // reqwest adds the whole URL, whose query may hold a key.
    if let Some(url_start) = text.find(" for url (") {
        text.truncate(url_start);
    }
    text
}

impl Model {
    /// The base URL without its query, which may hold a key.
    fn address(&self) -> &str {
        self.base[..url::Position::AfterPath].trim_end_matches('/')
    }

    pub(super) fn unreachable(&self, cause: reqwest::Error) -> Failure {
        let address = self.address();
        let why = root_cause(&cause);
        if cause.is_connect() {
            let message =
                format!("no model answers at {address}: {why}; check the base URL, and that the server runs");
            return Failure::new(FailureKind::Unreachable, message);
        }
        Failure::new(FailureKind::Transient, format!("the model at {address} gave no answer: {why}"))
    }

    /// The failure for a reply that broke off or cannot be parsed. It is retried.
    pub(super) fn cut(&self, how: &str) -> Failure {
        Failure::new(
            FailureKind::Transient,
            format!("the stream from the model at {} was cut: {how}", self.address()),
        )
    }

    pub(super) fn not_a_model(&self, how: &str) -> Failure {
        let hint = if self.base.path().contains("/v1") { "" } else { ", which usually ends in /v1" };
        Failure::new(
            FailureKind::Address,
            format!("{} serves no chat completions: {how}; check the base URL{hint}", self.address()),
        )
    }

    /// The server's own words in the body of an error, masked and on one line.
    fn server_message(&self, body: &str) -> String {
        let json = serde_json::from_str(body).unwrap_or(Value::Null);
        let pointers = ["/error/message", "/0/error/message", "/error", "/message", "/detail"];
        let is_html = body.trim_start().starts_with('<');
        let mut message = match pointers.into_iter().find_map(|pointer| json.pointer(pointer)?.as_str()) {
            Some(message) => message.to_owned(),
            None if is_html => String::new(),
            None => body.to_owned(),
        };
        // Some servers repeat the key that they refuse.
        if self.key.len() >= 4 {
            message = secrets::mask_known(&message, std::iter::once(&self.key));
        }
        prefix(&secrets::mask(&message), QUOTED_BYTES).split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// Classifies an error response by its HTTP status and its body.
    pub(super) fn refused(&self, status: u16, body: &str, model: &str) -> Failure {
        let address = self.address();
        let said = self.server_message(body);
        let answer = if said.is_empty() { status.to_string() } else { format!("{status}: {said}") };
        let names_model = said.to_lowercase().contains("model");
        let (kind, message) = match status {
            401 | 403 if self.key.is_empty() => {
                (FailureKind::Key, format!("{address} wants a key ({answer}); put it in {KEY_VARIABLE}"))
            }
            401 | 403 => {
                (FailureKind::Key, format!("{address} refused the key in {KEY_VARIABLE} ({answer})"))
            }
            400 if said.contains("API key") => {
                (FailureKind::Key, format!("{address} refused the key in {KEY_VARIABLE} ({answer})"))
            }
            402 | 429 if status == 402 || body.contains("insufficient_quota") => {
                (FailureKind::OutOfCredit, format!("the account at {address} is out of credit ({answer})"))
            }
            429 => (FailureKind::RateLimited, format!("the model at {address} is rate limited ({answer})")),
            _ if status == 413 || OVERFLOW.is_match(body) => {
                (FailureKind::Overflow, format!("the context of {model} overflows ({answer})"))
            }
            404 if names_model => {
                (FailureKind::UnknownModel, format!("{address} has no model {model:?} ({answer})"))
            }
            300..400 | 404 | 405 | 501 => return self.not_a_model(&format!("it answered {answer}")),
            408 | 409 | 500.. => {
                (FailureKind::Transient, format!("the model at {address} failed ({answer})"))
            }
            _ => (FailureKind::Refused, format!("the model at {address} refused the request ({answer})")),
        };
        Failure::new(kind, message)
    }
}

/// Counts the retries of one request, and waits twice as long before each.
#[derive(Default)]
pub struct Backoff {
    retry_count: u32,
}

impl Backoff {
    /// Waits if the request is to be tried again, and otherwise gives the failure back. `report` is told of
    /// the wait.
    pub async fn wait_to_retry(
        &mut self,
        failure: Failure,
        report: impl AsyncFnOnce(String),
    ) -> Result<(), Failure> {
        let retries = match failure.kind {
            FailureKind::Transient | FailureKind::RateLimited => RETRIES,
            FailureKind::Unreachable => RETRIES_WHEN_UNREACHABLE,
            _ => 0,
        };
        if self.retry_count >= retries || failure.retry_after.is_some_and(|pause| pause > LONGEST_PAUSE) {
            return Err(failure);
        }
        // Jitter keeps the agents of a fan-out from returning all at once.
        let jitter = f64::from(uuid::Uuid::now_v7().as_bytes()[15]) / 512.0;
        let pause =
            failure.retry_after.unwrap_or((FIRST_PAUSE * (1 << self.retry_count)).mul_f64(0.75 + jitter));
        self.retry_count += 1;
        report(format!("{}; trying again in {:.1} s", failure.message, pause.as_secs_f64())).await;
        tokio::time::sleep(pause).await;
        Ok(())
    }
}
