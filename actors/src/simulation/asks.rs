//! Commands that can be sent again, at any later time, and that keep what they were told.

use std::{cell::RefCell, rc::Rc};

use futures::future::LocalBoxFuture;
use runstead_proto::{Command, Result, json::from_json, v1::*};
use serde_json::Value;

use super::Life;

type Send = Box<dyn Fn(Life) -> LocalBoxFuture<'static, Result<Receipt>>>;

pub struct Ask {
    name: &'static str,
    send: Send,
    /// A text that it puts into exactly one record of this stream, if it is accepted.
    pub mark: Option<(String, String)>,
    pub answers: RefCell<Vec<Result<Receipt>>>,
}

impl Ask {
    pub fn new<C: Command + Clone + Default, F: Future<Output = Result<C::Response>> + 'static>(
        fields: &Value,
        call: impl Fn(Life, C) -> F + 'static,
    ) -> Self {
        let mut request: C = from_json(fields).unwrap();
        *request.options_mut() =
            Some(CommandOptions { command_id: super::roll().to_string(), expected_seq: None });
        let send: Send = Box::new(move |life| {
            let response = call(life, request.clone());
            Box::pin(async { Ok(C::receipt_mut(&mut response.await?).take().unwrap()) })
        });
        Self { name: C::NAME, send, mark: None, answers: RefCell::default() }
    }

    pub fn marked(self, stream: &str, text: &str) -> Self {
        Self { mark: Some((stream.into(), text.into())), ..self }
    }

    pub fn is_unanswered(&self) -> bool {
        self.answers.borrow().iter().all(|answer| answer.as_ref().is_err_and(Error::is_failure))
    }

    /// However often it is sent, it is accepted once, and every reply tells of that once.
    pub async fn send(self: Rc<Self>, life: Life) {
        let answer = (self.send)(life).await;
        let (name, mut answers) = (self.name, self.answers.borrow_mut());
        assert!(
            answer.as_ref().err().is_none_or(|error| error.reason() != Reason::Corrupt),
            "{name}: {answer:?}"
        );
        assert!(
            answer.as_ref().err().is_none_or(|error| !error.message.contains("hit a bug")),
            "{name} panicked"
        );
        for (earlier, later) in
            answers.iter().flatten().flat_map(|earlier| answer.iter().map(move |later| (earlier, later)))
        {
            assert!(earlier.repeat || later.repeat, "{name} was accepted twice: {earlier:?}, {later:?}");
            // A fork's receipt is taken once it has been copied.
            assert!(
                earlier.stream == later.stream && (earlier.seq == later.seq || name == "ForkSessionRequest"),
                "{name}"
            );
        }
        answers.push(answer);
    }
}

/// A command that goes straight to an actor.
macro_rules! tell {
    ($stream:expr, $kind:ty, $order:expr, $($fields:tt)*) => {{
        let stream: runstead_proto::StreamName = $stream.parse().unwrap();
        Ask::new(&serde_json::json!({$($fields)*}), move |life: Life, request| {
            let stream = stream.clone();
            async move { life.runtime.command::<$kind, _>(&stream, life.owner, request, $order).await }
        })
    }};
}
pub(super) use tell;

/// An operation of the runtime.
macro_rules! call {
    ($operation:ident, $($fields:tt)*) => {
        Ask::new(&serde_json::json!({$($fields)*}), |life: Life, request| async move {
            life.runtime.$operation(life.owner, request).await
        })
    };
}
pub(super) use call;
