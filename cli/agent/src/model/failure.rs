//! What a model's refusals mean, and which are worth waiting out.

use std::{error::Error, sync::LazyLock, time::Duration};

use regex::Regex;
use runstead_client::v1::ErrorClass;
use runstead_proto::{prefix, secrets};
use serde_json::Value;

use super::Model;
use crate::{KEY_VARIABLE, stop::Stop};

const RETRIES: u32 = 7;
/// A wrong address should be named soon, and a server that restarts should be waited for.
const RETRIES_WHEN_UNREACHABLE: u32 = 2;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const QUOTED_BYTES: usize = 400;

/// No two servers say it alike.
static OVERFLOW: LazyLock<Regex> = LazyLock::new(|| {
    secrets::pattern(
        r"(?i)context[ _-](length|size|window)|maximum context|(prompt|input) is too long|too many (input )?tokens|maximum (model length|number of tokens)|reduce the length",
    )
});

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Trouble {
    Key,
    Address,
    Unreachable,
    UnknownModel,
    Overflow,
    RateLimited,
    OutOfCredit,
    /// The server failed, or its stream was cut.
    Passing,
    Refused,
}

#[derive(Debug)]
pub struct Failure {
    pub trouble: Trouble,
    pub message: String,
    pub retry_after: Option<Duration>,
}

impl Failure {
    pub fn new(trouble: Trouble, message: String) -> Self {
        Self { trouble, message, retry_after: None }
    }
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        let class = match failure.trouble {
            Trouble::Key | Trouble::Address => ErrorClass::ConfigInput,
            Trouble::Unreachable | Trouble::Passing => ErrorClass::Transport,
            Trouble::UnknownModel => ErrorClass::UnresolvedModel,
            Trouble::RateLimited => ErrorClass::Ratelimit,
            Trouble::OutOfCredit => ErrorClass::QuotaExhausted,
            Trouble::Overflow | Trouble::Refused => ErrorClass::Provider400,
        };
        Self::Failed(class, failure.message)
    }
}

pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| (*error).source());
    // reqwest adds the whole URL, whose query may hold a key.
    let text = causes.last().map(ToString::to_string).unwrap_or_default();
    text.split(" for url (").next().unwrap_or_default().to_owned()
}

impl Model {
    fn place(&self) -> &str {
        self.base[..url::Position::AfterPath].trim_end_matches('/')
    }

    pub(super) fn unreachable(&self, cause: reqwest::Error) -> Failure {
        let (place, why) = (self.place(), root_cause(&cause));
        match cause.is_connect() {
            true => Failure::new(
                Trouble::Unreachable,
                format!("no model answers at {place}: {why}; check the base URL, and that the server runs"),
            ),
            false => Failure::new(Trouble::Passing, format!("the model at {place} gave no answer: {why}")),
        }
    }

    pub(super) fn cut(&self, how: &str) -> Failure {
        Failure::new(
            Trouble::Passing,
            format!("the stream from the model at {} was cut: {how}", self.place()),
        )
    }

    pub(super) fn not_a_model(&self, how: &str) -> Failure {
        let hint = if self.base.path().contains("/v1") { "" } else { ", which usually ends in /v1" };
        Failure::new(
            Trouble::Address,
            format!("{} serves no chat completions: {how}; check the base URL{hint}", self.place()),
        )
    }

    pub(super) fn refused(&self, status: u16, body: &str, model: &str) -> Failure {
        let json = serde_json::from_str::<Value>(body).unwrap_or_default();
        let places = ["/error/message", "/0/error/message", "/error", "/message", "/detail"];
        let said = places.into_iter().find_map(|place| json.pointer(place)?.as_str());
        let said = said.unwrap_or(if body.trim_start().starts_with('<') { "" } else { body });
        // Some servers repeat the key that they refuse.
        let said = secrets::mask(&secrets::mask_known(
            said,
            Some(&self.key).filter(|key| key.len() >= 4).into_iter(),
        ));
        let said = prefix(&said, QUOTED_BYTES).split_whitespace().collect::<Vec<_>>().join(" ");
        let (place, answer) =
            (self.place(), format!("{status}{}{said}", if said.is_empty() { "" } else { ": " }));
        let names_model = said.to_lowercase().contains("model");
        let (trouble, message) = match status {
            401 | 403 if self.key.is_empty() => {
                (Trouble::Key, format!("{place} wants a key ({answer}); put it in {KEY_VARIABLE}"))
            }
            401 | 403 => (Trouble::Key, format!("{place} refused the key in {KEY_VARIABLE} ({answer})")),
            400 if said.contains("API key") => {
                (Trouble::Key, format!("{place} refused the key in {KEY_VARIABLE} ({answer})"))
            }
            402 | 429 if status == 402 || body.contains("insufficient_quota") => {
                (Trouble::OutOfCredit, format!("the account at {place} is out of credit ({answer})"))
            }
            429 => (Trouble::RateLimited, format!("the model at {place} is rate limited ({answer})")),
            _ if status == 413 || OVERFLOW.is_match(body) => {
                (Trouble::Overflow, format!("the context of {model} overflows ({answer})"))
            }
            404 if names_model => {
                (Trouble::UnknownModel, format!("{place} has no model {model:?} ({answer})"))
            }
            300..400 | 404 | 405 | 501 => return self.not_a_model(&format!("it answered {answer}")),
            408 | 409 | 500.. => (Trouble::Passing, format!("the model at {place} failed ({answer})")),
            _ => (Trouble::Refused, format!("the model at {place} refused the request ({answer})")),
        };
        Failure::new(trouble, message)
    }
}

#[derive(Default)]
pub struct Patience {
    retry_count: u32,
}

impl Patience {
    /// Waits if the failure may pass, and otherwise gives it back.
    pub async fn bear(&mut self, failure: Failure, report: impl AsyncFnOnce(String)) -> Result<(), Failure> {
        let retries = match failure.trouble {
            Trouble::Passing | Trouble::RateLimited => RETRIES,
            Trouble::Unreachable => RETRIES_WHEN_UNREACHABLE,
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
