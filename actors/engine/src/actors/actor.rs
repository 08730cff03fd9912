//! The actix actor of one stream, for every kind. The stream's state and decisions are in a [`Host`], a
//! synchronous state machine, and the actor connects that to a mailbox, the clock and the log. On a cluster
//! node that does not own the stream, the actor has no `Host`, and forwards commands to the owner.

use std::{
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    task::{Poll, Waker},
    time::{Duration, Instant},
};

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Handler, Message, SpawnHandle, fut};
use futures::FutureExt;
use runstead_domain::{Caller, Kind};
use runstead_proto::{
    Result, StreamName,
    time::Micros,
    v1::{Error, Reason},
};
use runstead_store::{Owner, Position, StoreError, Tenure};
use tokio::sync::oneshot;

use super::{Actors, At, Hooks, batch::Batch, state::Unreadable};
use crate::{
    Engine, Request, clock,
    error::stored,
    host::{Action, Answers, Handled, Host, Inputs, Lookup, look_up},
    machine, now,
};

/// Timers and effects pause this long after a failure, so that a full disk does not spin them.
const PAUSE_AFTER_FAILURE_MICROS: Micros = 1_000_000;
/// Beyond this many, actors unload as soon as they have nothing to do. An idle session takes 7 KB.
const LOADED_ACTORS: i64 = 10_000;

/// The messages that an actor receives from the rest of the gateway.
pub enum Mail<K: Kind> {
    Commands(Batch<K>),
    /// Asks for the state, once it is durable. If the sender is dropped instead, the reader folds the log.
    Read(oneshot::Sender<At<K>>),
    /// Makes the actor load its stream, and act on any deadline, lease or effect that is due.
    Wake,
    /// A purge has changed the stream in the store, so the actor must load it again.
    Reload,
}

impl<K: Kind> Message for Mail<K> {
    type Result = ();
}

/// The log's report of how the oldest commit in flight ended.
struct CommitEnded {
    outcome: Result<Position>,
    queued_at: Instant,
}

impl Message for CommitEnded {
    type Result = ();
}

pub struct StreamActor<K: Kind> {
    actors: Actors<K>,
    hooks: Arc<dyn Hooks<K>>,
    stream: StreamName,
    host: Option<Host<K>>,
    /// This node's ownership of the stream when the host was loaded.
    tenure: Tenure,
    /// The host's state is not to be trusted. It is dropped once its commits have ended.
    is_stale: bool,
    queue: VecDeque<Batch<K>>,
    /// What has been looked up for the request at the front of the queue.
    answers: Answers,
    /// The random seed for the ids that the current batch generates.
    entropy: u64,
    /// How much mail has arrived. The registry compares it with what was sent, before the actor unloads.
    received_count: u64,
    last_used: Micros,
    paused_until: Micros,
    /// The clock's count of corrections when these times and those of the leases were worked out.
    correction_count: u64,
    alarm: Option<(Micros, SpawnHandle)>,
}

impl<K: Kind> Actor for StreamActor<K> {
    type Context = Context<Self>;
}

impl<K: Kind> Handler<Mail<K>> for StreamActor<K> {
    type Result = ();

    fn handle(&mut self, mail: Mail<K>, context: &mut Context<Self>) {
        self.received_count += 1;
        self.check_tenure();
        match mail {
            Mail::Commands(batch) => {
                self.last_used = now();
                self.queue_alarms(self.last_used);
                self.queue.push_back(batch);
            }
            Mail::Read(sender) => {
                if !self.is_stale {
                    self.with_durable_state(move |at| {
                        // The reader may have left.
                        sender.send(at).ok();
                    });
                }
                return self.sleep_or_unload(context);
            }
            Mail::Wake => self.last_used = now(),
            Mail::Reload => self.is_stale = true,
        }
        self.drive(context);
    }
}

impl<K: Kind> Handler<CommitEnded> for StreamActor<K> {
    type Result = ();

    fn handle(&mut self, CommitEnded { outcome, queued_at }: CommitEnded, context: &mut Context<Self>) {
        let Some(commit) = self.host.as_mut().and_then(|host| host.settle(&outcome)) else { return };
        let metrics = &self.engine().metrics;
        match &outcome {
            Ok(position) => {
                metrics.commit_seconds.observe(queued_at.elapsed().as_secs_f64());
                metrics.records.inc_by(commit.records.len() as u64);
                metrics.record_bytes.inc_by(commit.records.iter().map(|record| record.len() as u64).sum());
                self.hooks.committed(&self.stream, *position, commit.first_seq, &commit.records);
                self.engine().hub.publish(&self.stream, commit.first_seq, commit.records);
            }
            Err(error) => {
                metrics.commit_failures.inc();
                self.distrust_host(error);
            }
        }
        for waiter in commit.waiters {
            waiter(outcome.clone());
        }
        if self.is_stale { self.drive(context) } else { self.sleep_or_unload(context) }
    }
}

impl<K: Kind> StreamActor<K> {
    pub fn new(actors: Actors<K>, hooks: Arc<dyn Hooks<K>>, stream: StreamName) -> Self {
        actors.engine().metrics.loaded_actors.inc();
        Self {
            actors,
            hooks,
            stream,
            host: None,
            tenure: Tenure::default(),
            is_stale: false,
            queue: VecDeque::new(),
            answers: Answers::new(),
            entropy: 0,
            received_count: 0,
            last_used: now(),
            paused_until: 0,
            correction_count: clock::correction_count(),
            alarm: None,
        }
    }

    fn engine(&self) -> &Engine {
        self.actors.engine()
    }

    /// Works through the queue until it is empty, or the log has to be waited for.
    fn drive(&mut self, context: &mut Context<Self>) {
        loop {
            self.check_tenure();
            if self.is_stale {
                if self.host.as_ref().is_some_and(Host::has_commits_in_flight) {
                    return;
                }
                self.drop_host();
            }
            if self.host.is_none() {
                return match self.engine().cluster.owner(self.stream.as_str()) {
                    Owner::Here(tenure) => self.load(tenure, context),
                    _ => self.forward(context),
                };
            }
            let Some(batch) = self.queue.pop_front() else {
                self.start_effects();
                return self.sleep_or_unload(context);
            };
            if let Some(unfinished) = self.decide(batch, context) {
                return self.queue.push_front(unfinished);
            }
        }
    }

    /// If another node has owned the stream since the load, even a refusal or a read would be stale.
    fn check_tenure(&mut self) {
        let Some(shards) = self.engine().log.shards() else { return };
        let is_same =
            matches!(shards.owner(self.stream.as_str()), Owner::Here(tenure) if tenure == self.tenure);
        if self.host.is_some() && !is_same {
            self.is_stale = true;
        }
    }

    fn forward(&mut self, context: &mut Context<Self>) {
        if self.queue.is_empty() {
            return self.sleep_or_unload(context);
        }
        let forwarded = self.actors.clone().forward(self.stream.clone(), std::mem::take(&mut self.queue));
        context.wait(fut::wrap_future::<_, Self>(forwarded).map(|rest, actor, context| {
            actor.queue = rest;
            actor.drive(context);
        }));
    }

    fn load(&mut self, tenure: Tenure, context: &mut Context<Self>) {
        self.tenure = tenure;
        let actors = self.actors.clone();
        let stream = self.stream.clone();
        let loading = fut::wrap_future::<_, Self>(async move {
            match Host::load(&*actors.engine().log, stream.clone(), now).await {
                Ok(host) => Ok(host),
                Err(error) => Err(actors.unreadable(&stream, error).await),
            }
        });
        context.wait(loading.map(|loaded, actor, context| match loaded {
            Ok(host) => actor.take_host(host, context),
            Err(unreadable) => actor.refuse_all(&unreadable, context),
        }));
    }

    fn take_host(&mut self, host: Host<K>, context: &mut Context<Self>) {
        self.host = Some(host);
        // A commit that was reported as failed may have reached the log all the same. Subscribers were not
        // told of it, so they are sent to read the log.
        self.engine().hub.nudge(&self.stream);
        self.show_observer();
        if !self.queue.is_empty() {
            self.queue_alarms(now());
        }
        self.drive(context);
    }

    fn refuse_all(&mut self, unreadable: &Unreadable, context: &mut Context<Self>) {
        let error = &unreadable.error;
        match error.reason() {
            Reason::Purged => {}
            Reason::Unavailable => self.engine().due_changed.notify_one(),
            _ => tracing::error!(stream = %self.stream, %error, "an actor cannot be rebuilt"),
        }
        for batch in self.queue.drain(..) {
            if !unreadable.is_lasting() {
                batch.replies.release(Err(error.clone()));
                continue;
            }
            let refuse = |request: &Request<K>| match &request.action {
                Action::Command(command) => {
                    Err(unreadable.told_to::<K>(&self.stream, &batch.caller, Some(command)))
                }
                _ => Err(error.clone()),
            };
            let refusals = batch.requests.iter().map(refuse).collect();
            batch.replies.send(Ok(refusals));
        }
        self.sleep_or_unload(context);
    }

    /// Decides a batch and queues its commit. It returns the unfinished batch if a lookup has to wait.
    fn decide(&mut self, mut batch: Batch<K>, context: &mut Context<Self>) -> Option<Batch<K>> {
        let settings = self.actors.0.settings.borrow().state.clone();
        let now = now();
        // A command that is decided again after a lookup must generate the same ids as before, since those
        // are what was looked up. So the seed changes only while no lookup is under way.
        if self.answers.is_empty() {
            self.entropy = machine::entropy();
        }
        let producer = batch.replies.producer.clone();
        while let Some(request) = batch.requests.pop_front() {
            let inputs = Inputs {
                now,
                entropy: self.entropy.wrapping_add(batch.requests.len() as u64),
                caller: &batch.caller,
                producer: producer.as_deref(),
                settings: &*settings,
            };
            let host = self.host.as_mut()?;
            let failure =
                match catch_unwind(AssertUnwindSafe(|| host.handle(request, &self.answers, &inputs))) {
                    Ok(Handled::Done(outcome)) => {
                        self.answers.clear();
                        batch.replies.outcomes.push(outcome);
                        continue;
                    }
                    Ok(Handled::LookUp(request, lookups)) => {
                        batch.requests.push_front(request);
                        match self.look_up(lookups, now, context) {
                            Poll::Ready(Ok(())) => continue,
                            Poll::Ready(Err(error)) => error,
                            Poll::Pending => return Some(batch),
                        }
                    }
                    Err(_) => {
                        let message =
                            "the command hit a bug and changed nothing; the gateway's log has the details";
                        Error::new(Reason::Internal, message)
                    }
                };
            self.abandon(batch, failure);
            return None;
        }
        self.commit(context);
        self.host.as_mut()?.when_durable(Box::new(move |commit| batch.replies.release(commit)));
        None
    }

    /// Adds to `answers`. Most lookups are answered from memory, and the actor waits only for the others.
    fn look_up(
        &mut self,
        lookups: Vec<Lookup>,
        now: Micros,
        context: &mut Context<Self>,
    ) -> Poll<Result<()>> {
        let log = self.engine().log.clone();
        let stream = self.stream.clone();
        let mut lookup = async move { look_up(&*log, &stream, lookups, now).await }.boxed();
        let polled = lookup.poll_unpin(&mut std::task::Context::from_waker(Waker::noop()));
        if polled.is_pending() {
            context.wait(fut::wrap_future(lookup).map(Self::resume));
        }
        polled.map_ok(|answers| self.answers.extend(answers))
    }

    fn resume(answers: Result<Answers>, actor: &mut Self, context: &mut Context<Self>) {
        match answers {
            Ok(answers) => actor.answers.extend(answers),
            Err(error) => {
                if let Some(batch) = actor.queue.pop_front() {
                    actor.abandon(batch, error);
                }
            }
        }
        actor.drive(context);
    }

    /// Fails a partly decided batch. Its changes are never committed, since the host is dropped and reloaded.
    fn abandon(&mut self, batch: Batch<K>, error: Error) {
        self.distrust_host(&error);
        self.answers.clear();
        batch.replies.release(Err(error));
    }

    fn commit(&mut self, context: &mut Context<Self>) {
        let Some(commit) = self.host.as_mut().and_then(|host| host.seal(now())) else { return };
        let address = context.address();
        let queued_at = Instant::now();
        let done = move |outcome: Result<_, _>| {
            address.do_send(CommitEnded { outcome: outcome.map_err(stored), queued_at })
        };
        self.engine().log.append(commit, Box::new(done));
        self.show_observer();
    }

    /// Passes the state to [`Hooks::observe`] once it is durable. That happens before the replies of the same
    /// commit are sent, since those are queued later.
    fn show_observer(&mut self) {
        if self.hooks.observes() {
            let hooks = self.hooks.clone();
            let stream = self.stream.clone();
            self.with_durable_state(move |at| hooks.observe(&stream, at));
        }
    }

    /// Passes the present state to `receive` once it is durable, and never if its commit fails.
    fn with_durable_state(&mut self, receive: impl FnOnce(At<K>) + Send + 'static) {
        let Some(host) = &mut self.host else { return };
        let (state, seq) = host.state();
        host.when_durable(Box::new(move |commit| {
            if commit.is_ok() {
                receive(At { state, seq });
            }
        }));
    }

    fn distrust_host(&mut self, error: &Error) {
        if !self.is_stale {
            tracing::warn!(stream = %self.stream, %error, "a command failed; rebuilding its actor from the log");
        }
        self.is_stale = true;
        self.paused_until = now() + PAUSE_AFTER_FAILURE_MICROS;
    }

    fn drop_host(&mut self) {
        self.is_stale = false;
        self.answers.clear();
        self.queue.retain(|batch| !batch.is_alarm);
        // A batch that waits for a lookup may have decided some commands already. Those changes are lost with
        // the host, so the whole batch fails.
        if let Some(begun) = self.queue.pop_front_if(|batch| !batch.replies.outcomes.is_empty()) {
            begun.replies.release(Err(stored(StoreError::Fenced(self.stream.to_string()))));
        }
        if let Some(host) = self.host.take() {
            self.engine().log.release(self.stream.as_str(), host.fence());
        }
    }

    /// Restarts every lease's period after a correction of the clock. A lease limits how long its holder may
    /// be silent, so a correction must neither end nor extend it.
    fn follow_clock(&mut self) {
        let count = clock::correction_count();
        if count == self.correction_count {
            return;
        }
        self.correction_count = count;
        self.last_used = now();
        self.paused_until = 0;
        if let Some(host) = &mut self.host {
            host.renew_every_lease(now());
        }
    }

    /// Queues the commands for deadlines that have passed. They go to the front of the queue, so that an
    /// answer which arrives after its deadline is not accepted.
    fn queue_alarms(&mut self, now: Micros) {
        self.follow_clock();
        if self.is_stale {
            return;
        }
        let Some(host) = &self.host else { return };
        let requests: Vec<_> = host.alarms(now).into_iter().map(Request::plain).collect();
        if !requests.is_empty() {
            let (batch, _) = Batch::new(Arc::new(Caller::system()), None, requests, None);
            self.queue.push_front(Batch { is_alarm: true, ..batch });
        }
    }

    fn start_effects(&mut self) {
        if self.paused_until > now() {
            return;
        }
        let Some(host) = &mut self.host else { return };
        for effect in host.take_effects() {
            let actors = self.actors.clone();
            let tenure = self.tenure.clone();
            let stream = self.stream.clone();
            host.when_durable(Box::new(move |commit| {
                if commit.is_ok() {
                    actors.start_effect(tenure, stream, effect);
                }
            }));
        }
    }

    /// Unloads the actor if it is idle, and otherwise sets the alarm.
    fn sleep_or_unload(&mut self, context: &mut Context<Self>) {
        let now = now();
        let soon = now + PAUSE_AFTER_FAILURE_MICROS;
        let idle_at = self.idle_at();
        let next_alarm = self.host.as_ref().and_then(Host::next_alarm);
        let is_busy = !self.queue.is_empty()
            || self.host.as_ref().is_some_and(Host::has_live_work)
            || next_alarm.is_some_and(|time| time <= soon);
        if !is_busy && idle_at <= now && self.actors.0.registry.retire(&self.stream, self.received_count) {
            self.drop_host();
            if next_alarm.is_some() {
                self.engine().due_changed.notify_one();
            }
            return context.stop();
        }
        let recheck_at = if idle_at > now { idle_at } else { soon };
        let wake_at = if self.paused_until > now {
            self.paused_until
        } else {
            next_alarm.unwrap_or(recheck_at).min(recheck_at)
        };
        self.set_alarm(wake_at, now, context);
    }

    /// When the actor may unload, unless it is used again.
    fn idle_at(&self) -> Micros {
        let has_records = self.host.as_ref().is_some_and(|host| !host.is_empty());
        if !has_records || self.engine().metrics.loaded_actors.get() > LOADED_ACTORS {
            return self.last_used;
        }
        let idle_micros = Micros::try_from(self.engine().idle_after.as_micros()).unwrap_or(Micros::MAX / 2);
        self.last_used + idle_micros
    }

    /// Schedules a wake-up. If an earlier one is scheduled, that is kept, and schedules the next when it
    /// fires.
    fn set_alarm(&mut self, wake_at: Micros, now: Micros, context: &mut Context<Self>) {
        if let Some((set_for, handle)) = self.alarm {
            if set_for <= wake_at {
                return;
            }
            context.cancel_future(handle);
        }
        let delay = Duration::from_micros((wake_at - now).max(1000) as u64);
        self.alarm = Some((wake_at, context.run_later(delay, Self::wake)));
    }

    fn wake(&mut self, context: &mut Context<Self>) {
        self.alarm = None;
        self.follow_clock();
        if self.paused_until <= now() {
            self.queue_alarms(now());
        }
        if self.host.is_some() { self.drive(context) } else { self.sleep_or_unload(context) }
    }
}

impl<K: Kind> Drop for StreamActor<K> {
    fn drop(&mut self) {
        self.engine().metrics.loaded_actors.dec();
    }
}
