//! Simulated clients' commands. Each can be sent again at any later time, and records every answer that it
//! gets, so that the simulation can check that a retry never takes effect twice.

use std::{cell::RefCell, rc::Rc};

use futures::future::LocalBoxFuture;
use runstead_proto::{Command, Result, json::from_json, v1::*};
use serde_json::Value;

use super::Gateway;

type SendTo = Box<dyn Fn(Gateway) -> LocalBoxFuture<'static, Result<Receipt>>>;

/// One command with a fixed command id, and its answers so far.
pub struct Retryable {
    name: &'static str,
    send_to: SendTo,
    /// A stream, and a unique text that the command puts into exactly one of its records if it is accepted.
    /// The final check counts the text in the log, to find a command that was lost or applied twice.
    pub mark: Option<(String, String)>,
    pub answers: RefCell<Vec<Result<Receipt>>>,
}

impl Retryable {
    pub fn new<C: Command + Clone + Default, F: Future<Output = Result<C::Response>> + 'static>(
        fields: &Value,
        call: impl Fn(Gateway, C) -> F + 'static,
    ) -> Self {
        let mut request: C = from_json(fields).unwrap();
        *request.options_mut() =
            Some(CommandOptions { command_id: super::random_u64().to_string(), expected_seq: None });
        let send_to: SendTo = Box::new(move |gateway| {
            let response = call(gateway, request.clone());
            Box::pin(async { Ok(C::receipt_mut(&mut response.await?).take().unwrap()) })
        });
        Self { name: C::NAME, send_to, mark: None, answers: RefCell::default() }
    }

    pub fn marked(self, stream: &str, text: &str) -> Self {
        Self { mark: Some((stream.into(), text.into())), ..self }
    }

    /// Whether no sending has had a definite answer, which is an acceptance or a refusal by the rules. A
    /// failure of the system, such as an outage or a full disk, leaves the outcome unknown.
    pub fn is_unanswered(&self) -> bool {
        self.answers.borrow().iter().all(|answer| answer.as_ref().is_err_and(Error::is_failure))
    }

    /// Sends the command, and checks the answer against the earlier ones. At most one reply may be a first
    /// acceptance, and every successful reply must name the same stream and `seq`.
    pub async fn send(self: Rc<Self>, gateway: Gateway) {
        let answer = (self.send_to)(gateway).await;
        let name = self.name;
        let mut answers = self.answers.borrow_mut();
        match &answer {
            Err(error) => {
                assert!(error.reason() != Reason::Corrupt, "{name}: {error}");
                assert!(!error.message.contains("hit a bug"), "{name} panicked");
            }
            Ok(later) => {
                for earlier in answers.iter().flatten() {
                    assert!(
                        earlier.repeat || later.repeat,
                        "{name} was accepted twice: {earlier:?}, {later:?}"
                    );
                    assert_eq!(earlier.stream, later.stream, "{name}");
                    // A fork's receipt has the new session's `seq` at the time of the reply, after its
                    // messages have been copied. So a retry may get a later one.
                    assert!(earlier.seq == later.seq || name == "ForkSessionRequest", "{name}");
                }
            }
        }
        answers.push(answer);
    }
}

/// A command that goes straight to an actor. `$actors` is a field of `Kinds`.
macro_rules! tell {
    ($stream:expr, $actors:ident, $command:expr, $($fields:tt)*) => {{
        let stream: runstead_proto::StreamName = $stream.parse().unwrap();
        Retryable::new(&serde_json::json!({$($fields)*}), move |gateway: Gateway, request| {
            let stream = stream.clone();
            async move { gateway.kinds().$actors.command(&stream, &gateway.owner, request, $command).await }
        })
    }};
}
pub(super) use tell;

/// A call of a service's method.
macro_rules! call {
    ($service:ident.$method:ident, $($fields:tt)*) => {
        Retryable::new(&serde_json::json!({$($fields)*}), |gateway: Gateway, request| async move {
            gateway.runtime.$service.$method(&gateway.owner, request).await
        })
    };
}
pub(super) use call;
