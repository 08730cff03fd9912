//! Performing the work that a state says is outstanding. Its result goes back as a command.

use std::{sync::Arc, time::Duration};

use runstead_domain::{
    Caller, Effect, Kind,
    board::{self, BoardState},
    connection::{self, ConnectionState},
    schedule::{self, ScheduleState},
    server::{self, ServerState},
    session::{self, SessionState, Work, view::Ids},
    settings::{self, Settings},
    workflow::{self, WorkflowState},
};
use runstead_proto::{
    Result, StreamName,
    limits::PAGE_BYTES,
    v1::{Error, Firing, GrantSaved, Message, Reason, Run, RunOutcome, Span},
};
use runstead_store::Tenure;

use crate::{At, Identity, Request, Runtime, blobs, registry::Registry, transcript};

const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// While a target's node is away. Work must resume soon after its shard has a new owner.
const LONGEST_RETRY_IF_UNAVAILABLE: Duration = Duration::from_secs(1);
const MESSAGES_PER_COPY: u64 = 1024;

pub type Observer<K> = fn(&Runtime, &StreamName, At<K>);

/// A kind that the runtime hosts.
pub trait Hosted: Kind {
    /// Shown every durable state, in order, before any reply that depends on it.
    #[doc(hidden)]
    const OBSERVER: Option<Observer<Self>> = None;

    #[doc(hidden)]
    fn registry(runtime: &Runtime) -> &Registry<Self>;

    /// The target's record that a result reports, which is then its cause.
    #[doc(hidden)]
    fn seen_in_target(_result: &Self::Command) -> Option<u64> {
        None
    }

    /// Does the work, which may have been done before. `Err` means that it should be tried again.
    #[doc(hidden)]
    fn perform(
        runtime: &Runtime,
        source: &StreamName,
        effect: &Effect<Self::Work>,
    ) -> impl Future<Output = Result<Self::Command>> + Send;
}

/// The stream's next owner starts the effect again.
pub fn start<K: Hosted>(runtime: Runtime, tenure: Tenure, source: StreamName, effect: Effect<K::Work>) {
    let spawner = runtime.clone();
    let perform = async move {
        let mut pause = FIRST_RETRY;
        loop {
            match K::perform(&runtime, &source, &effect).await {
                // If this commit fails, the rebuilt actor starts the effect again.
                Ok(result) => {
                    let (stream, seq) = K::seen_in_target(&result)
                        .map_or((&source, effect.id.seq), |seq| (&effect.target, seq));
                    return drop(runtime.tell::<K>(&source, Request::after(result, stream, seq)));
                }
                Err(error)
                    if error.reason() == Reason::Purged
                        && runtime.log.head(source.as_str()).await.is_err() =>
                {
                    return;
                }
                Err(error) => {
                    tracing::warn!(stream = %source, target = %effect.target, %error, "an effect will be retried");
                    if error.reason() == Reason::Unavailable {
                        pause = pause.min(LONGEST_RETRY_IF_UNAVAILABLE);
                    }
                }
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_RETRY.min(pause * 2);
        }
    };
    spawner.spawn(async move { tenure.during(perform).await.unwrap_or(()) });
}

/// A refusal is a result; only a failure is worth another try.
pub(crate) fn settled<T>(outcome: Result<T>) -> Result<Result<T>> {
    match outcome {
        Err(error) if error.is_failure() && error.reason() != Reason::Corrupt => Err(error),
        outcome => Ok(outcome),
    }
}

async fn copies(runtime: &Runtime, parent: &StreamName, span: Span) -> Result<Vec<Message>> {
    let ids = Ids::range(span.first, span.last).slice(0, MESSAGES_PER_COPY);
    let messages = transcript::read(&*runtime.log, parent, &ids, PAGE_BYTES).await?;
    // A copy whose blob is gone could never commit.
    let hashes: Vec<_> = messages.iter().flat_map(Message::blobs).map(|blob| blob.sha256.as_str()).collect();
    if !hashes.is_empty() {
        let scope = runtime.latest::<SessionState>(parent).await?.state.blob_scope();
        for sha256 in hashes {
            blobs::require(&*runtime.log, &scope, sha256).await?;
        }
    }
    Ok(messages)
}

impl Hosted for SessionState {
    fn registry(runtime: &Runtime) -> &Registry<Self> {
        &runtime.session_actors
    }

    fn seen_in_target(result: &session::Command) -> Option<u64> {
        if let session::Command::ShowConnection(connection) = result { Some(connection.seq) } else { None }
    }

    async fn perform(
        runtime: &Runtime,
        source: &StreamName,
        effect: &Effect<Work>,
    ) -> Result<session::Command> {
        match &effect.work {
            Work::CopyMessages(span) => {
                settled(copies(runtime, &effect.target, *span).await).map(session::Command::TakeCopies)
            }
            Work::Follow(shown) => runtime
                .follow_connection(source, &effect.target, shown)
                .await
                .map(session::Command::ShowConnection),
            Work::Order { task_id, order, then } => {
                let identity = Identity::Effect { source: source.clone(), id: effect.id };
                let request = Request::<BoardState>::new(*order.clone(), identity, None);
                let ordered = runtime.run(&effect.target, Arc::new(Caller::system()), request, 0).await;
                Ok(match settled(ordered)? {
                    Ok(_) => *then.clone(),
                    Err(refusal) => {
                        let run = Run {
                            outcome: RunOutcome::SpawnFailed.into(),
                            error: refusal.message,
                            ..Run::default()
                        };
                        session::Command::AgentEnded { task_id: task_id.clone(), run }
                    }
                })
            }
            Work::SaveGrant(update) => {
                let identity = Identity::Effect { source: source.clone(), id: effect.id };
                let request =
                    Request::new(settings::Command::UpdateProfile((**update).clone()), identity, None);
                let saved = settled(runtime.change_settings(Arc::new(Caller::system()), request).await)?;
                let error = saved.err().map(|Error { message, .. }| message).unwrap_or_default();
                Ok(session::Command::ConfirmGrant(GrantSaved { grant_seq: effect.id.seq, error }))
            }
        }
    }
}

impl Hosted for Settings {
    fn registry(runtime: &Runtime) -> &Registry<Self> {
        &runtime.settings_actors
    }

    async fn perform(_: &Runtime, _: &StreamName, effect: &Effect<Self::Work>) -> Result<settings::Command> {
        match effect.work {}
    }
}

impl Hosted for BoardState {
    const OBSERVER: Option<Observer<Self>> =
        Some(|runtime, stream, at| runtime.roster.lock().observe(runtime, stream, at));

    fn registry(runtime: &Runtime) -> &Registry<Self> {
        &runtime.board_actors
    }

    async fn perform(
        runtime: &Runtime,
        source: &StreamName,
        effect: &Effect<Self::Work>,
    ) -> Result<board::Command> {
        runtime.deliver(source, &effect.target, &effect.work).await.map(board::Command::Delivered)
    }
}

impl Hosted for WorkflowState {
    fn registry(runtime: &Runtime) -> &Registry<Self> {
        &runtime.workflow_actors
    }

    async fn perform(
        runtime: &Runtime,
        source: &StreamName,
        effect: &Effect<Self::Work>,
    ) -> Result<workflow::Command> {
        runtime.deliver(source, &effect.target, &effect.work).await.map(workflow::Command::Delivered)
    }
}

impl Hosted for ScheduleState {
    fn registry(runtime: &Runtime) -> &Registry<Self> {
        &runtime.schedule_actors
    }

    async fn perform(
        runtime: &Runtime,
        source: &StreamName,
        effect: &Effect<Self::Work>,
    ) -> Result<schedule::Command> {
        match &effect.work {
            schedule::Work::Tell(seqs) => {
                runtime.deliver(source, &effect.target, seqs).await.map(schedule::Command::Delivered)
            }
            schedule::Work::Fire(schedule, firing) => {
                let outcome = settled(runtime.carry_out(source, schedule, firing.clone()).await)?;
                Ok(schedule::Command::CarriedOut(
                    outcome.unwrap_or_else(|refusal| Firing { error: refusal.message, ..firing.clone() }),
                ))
            }
        }
    }
}

impl Hosted for ConnectionState {
    fn registry(runtime: &Runtime) -> &Registry<Self> {
        &runtime.connection_actors
    }

    async fn perform(
        runtime: &Runtime,
        source: &StreamName,
        effect: &Effect<Self::Work>,
    ) -> Result<connection::Command> {
        let reports = match &effect.work {
            connection::Work::Attempt(target) => {
                runtime.have_attempted(source, &effect.target, target).await?
            }
            connection::Work::Mint(targets) => runtime.mint(source, &effect.target, targets).await?,
            connection::Work::Watch => runtime.watch_accounts(source).await.map(|()| Vec::new())?,
        };
        Ok(connection::Command::Report(reports))
    }
}

impl Hosted for ServerState {
    const OBSERVER: Option<Observer<Self>> =
        Some(|runtime, stream, at| runtime.drop_stale_link(stream, at.state.server().revision));

    fn registry(runtime: &Runtime) -> &Registry<Self> {
        &runtime.server_actors
    }

    async fn perform(
        runtime: &Runtime,
        source: &StreamName,
        effect: &Effect<Self::Work>,
    ) -> Result<server::Command> {
        runtime
            .attempt(source, &effect.work)
            .await
            .map(|()| server::Command::End { attempt_id: effect.work.clone() })
    }
}

/// Runs `$body` with `$kind` naming the type of `$stream`'s state.
macro_rules! with_kind {
    ($stream:expr, $kind:ident => $body:expr) => {
        if $stream.is_session() {
            type $kind = runstead_domain::session::SessionState;
            $body
        } else if $stream.is_board() {
            type $kind = runstead_domain::board::BoardState;
            $body
        } else if $stream.is_workflow() {
            type $kind = runstead_domain::workflow::WorkflowState;
            $body
        } else if $stream.is_schedule() {
            type $kind = runstead_domain::schedule::ScheduleState;
            $body
        } else if $stream.is_connection() {
            type $kind = runstead_domain::connection::ConnectionState;
            $body
        } else if $stream.is_server() {
            type $kind = runstead_domain::server::ServerState;
            $body
        } else {
            type $kind = runstead_domain::settings::Settings;
            $body
        }
    };
}
pub(crate) use with_kind;

/// Runs `$body` once for each kind.
macro_rules! each_kind {
    ($kind:ident => $body:expr) => {
        each_kind!($kind => $body, session::SessionState, board::BoardState, workflow::WorkflowState,
            schedule::ScheduleState, connection::ConnectionState, server::ServerState, settings::Settings)
    };
    ($kind:ident => $body:expr, $($module:ident::$state:ident),*) => {{$({
        type $kind = runstead_domain::$module::$state;
        $body;
    })*}};
}
pub(crate) use each_kind;
