//! `AppContext`, through which a screen calls the gateway and follows streams without blocking the UI.
//!
//! Each call is queued with a callback. The event loop drives the queues, and runs the callback on the
//! whole `App` when the call has finished.

use std::time::Duration;

use futures::{
    FutureExt, StreamExt,
    future::LocalBoxFuture,
    stream::{AbortHandle, BoxStream, FuturesUnordered, SelectAll},
};
use runstead_client::{Client, Replica, Result, v1::*};

use crate::{answer::AnswerDialog, app::App};

const COMMANDS_RETRY_FOR: Duration = Duration::from_secs(15);

/// What a finished call does to the app.
type Update = Box<dyn FnOnce(&mut App)>;

/// A stream's rows, kept current until this is dropped.
pub struct FollowedStream {
    pub stream: String,
    pub replica: Replica,
    abort: AbortHandle,
}

impl Drop for FollowedStream {
    fn drop(&mut self) {
        self.abort.abort();
    }
}

/// Iterates over the rows of one type in a [`FollowedStream`], as in `rows!(followed, Task)`.
macro_rules! rows {
    ($followed:expr, $variant:ident) => {
        $followed.replica.rows().values().filter_map(|row| match &row.value {
            Some(row::Value::$variant(value)) => Some(value),
            _ => None,
        })
    };
}
pub(crate) use rows;

/// The state that all screens share.
pub struct AppContext {
    pub client: Client,
    /// The dialog that covers the current screen while a person answers something.
    pub dialog: Option<AnswerDialog>,
    /// A message for the status line, which stays until the next key.
    pub notice: String,
    /// Whether the watch of the listings is cut off from the gateway.
    pub is_disconnected: bool,
    pub calls: FuturesUnordered<LocalBoxFuture<'static, Update>>,
    pub subscriptions: SelectAll<BoxStream<'static, Result<SubscribeResponse>>>,
}

impl AppContext {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            dialog: None,
            notice: String::new(),
            is_disconnected: false,
            calls: FuturesUnordered::new(),
            subscriptions: SelectAll::new(),
        }
    }

    /// Starts a read, which is retried for as long as the gateway is unreachable. An error is shown in the
    /// status line, and `then` is not called.
    pub fn fetch<T: 'static>(
        &mut self,
        work: impl AsyncFnOnce(Client) -> Result<T> + 'static,
        then: impl FnOnce(&mut App, T) + 'static,
    ) {
        let client = self.client.retrying_for(Duration::MAX);
        self.calls.push(with_callback(client, work, |app, outcome| match outcome {
            Ok(value) => then(app, value),
            Err(error) => app.context.notice = error.message,
        }));
    }

    /// Starts a change. An error is shown in the status line, and is passed to `then` too.
    pub fn send<T: 'static>(
        &mut self,
        work: impl AsyncFnOnce(Client) -> Result<T> + 'static,
        then: impl FnOnce(&mut App, Result<T>) + 'static,
    ) {
        let client = self.client.retrying_for(COMMANDS_RETRY_FOR);
        self.calls.push(with_callback(client, work, |app, outcome| {
            match &outcome {
                Ok(_) => app.context.notice.clear(),
                Err(error) => app.context.notice.clone_from(&error.message),
            }
            then(app, outcome);
        }));
    }

    /// [`Self::send`], for one request whose reply is not needed.
    pub fn command(&mut self, request: impl runstead_client::Call) {
        self.send(async move |client| client.call(request).await, |_, _| ());
    }

    /// Subscribes to a stream. The event loop applies the responses to the returned replica.
    pub fn follow(&mut self, stream: String) -> FollowedStream {
        let responses = self.client.retrying_for(Duration::MAX).follow(&stream);
        let (responses, abort) = futures::stream::abortable(responses);
        self.subscriptions.push(responses.boxed());
        FollowedStream { stream, replica: Replica::default(), abort }
    }
}

/// A future that does the work, and yields the update that passes its outcome to `callback`.
fn with_callback<T: 'static>(
    client: Client,
    work: impl AsyncFnOnce(Client) -> Result<T> + 'static,
    callback: impl FnOnce(&mut App, Result<T>) + 'static,
) -> LocalBoxFuture<'static, Update> {
    async move {
        let outcome = work(client).await;
        Box::new(move |app: &mut App| callback(app, outcome)) as Update
    }
    .boxed_local()
}
