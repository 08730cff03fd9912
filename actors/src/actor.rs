//! The one actix actor. It gives a [`Host`] a mailbox, the clock and the log. On a node that does not
//! own its stream it has no host, and forwards its commands.

use std::{
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    task::{Poll, Waker},
    time::{Duration, Instant},
};

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Handler, Message, SpawnHandle, fut};
use futures::FutureExt;
use runstead_proto::{
    Result, StreamName,
    time::Micros,
    v1::{Error, Reason},
};
use runstead_store::{Owner, Position, Shards, StoreError, Tenure};
use tokio::sync::oneshot;

use crate::{
    At, Hosted, Request, Runtime, clock, effects,
    error::stored,
    host::{Action, Answers, Handled, Host, Occasion, look_up},
    now,
    registry::Batch,
    state::Unreadable,
};

/// Timers and effects pause this long after a failure, so that a full disk does not spin them.
const PAUSE_AFTER_FAILURE_MICROS: Micros = 1_000_000;
/// Beyond this many, actors unload as soon as they have nothing to do. An idle session takes 7 KB.
const LOADED_ACTORS: i64 = 10_000;

pub enum Mail<K: Hosted> {
    Commands(Batch<K>),
    /// Asks for the state, once it is durable. With no answer, the asker reads the log.
    Look(oneshot::Sender<At<K>>),
    /// Something is due.
    Wake,
    /// The stream was changed behind the actor's back, by a purge.
    Forget,
}

impl<K: Hosted> Message for Mail<K> {
    type Result = ();
}

struct Settled(Result<Position>, Instant);

impl Message for Settled {
    type Result = ();
}

pub struct StreamActor<K: Hosted> {
    runtime: Runtime,
    stream: StreamName,
    host: Option<Host<K>>,
    /// Under which the host was loaded.
    tenure: Tenure,
    /// The host's state is not to be trusted. It is dropped once its commits have settled.
    is_spoiled: bool,
    queue: VecDeque<Batch<K>>,
    /// For the request at the front of the queue.
    answers: Answers,
    entropy: u64,
    received_count: u64,
    last_used: Micros,
    paused_until: Micros,
    /// The clock's, when these times and those of the leases were worked out.
    correction_count: u64,
    alarm: Option<(Micros, SpawnHandle)>,
}

impl<K: Hosted> Actor for StreamActor<K> {
    type Context = Context<Self>;
}

impl<K: Hosted> Handler<Mail<K>> for StreamActor<K> {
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
            Mail::Look(sender) => {
                if let Some(host) = self.host.as_mut().filter(|_| !self.is_spoiled) {
                    let (state, seq) = host.state();
                    host.hold(Box::new(move |commit| drop(commit.map(|_| sender.send(At { state, seq })))));
                }
                return self.rest(context);
            }
            Mail::Wake => self.last_used = now(),
            Mail::Forget => self.is_spoiled = true,
        }
        self.drive(context);
    }
}

impl<K: Hosted> Handler<Settled> for StreamActor<K> {
    type Result = ();

    fn handle(&mut self, Settled(outcome, queued_at): Settled, context: &mut Context<Self>) {
        let Some(flight) = self.host.as_mut().and_then(|host| host.settle(&outcome)) else { return };
        let metrics = &self.runtime.metrics;
        match &outcome {
            Ok(position) => {
                metrics.commit_seconds.observe(queued_at.elapsed().as_secs_f64());
                metrics.records.inc_by(flight.records.len() as u64);
                metrics.record_bytes.inc_by(flight.records.iter().map(|record| record.len() as u64).sum());
                // sled serves its latest commits from memory by itself.
                if self.stream.is_session() && self.runtime.log.shards().is_some() {
                    self.runtime.index.fresh.offer(
                        &self.stream,
                        *position,
                        flight.first_seq,
                        &flight.records,
                    );
                }
                self.runtime.hub.publish(&self.stream, flight.first_seq, flight.records);
            }
            Err(error) => {
                metrics.commit_failures.inc();
                self.spoil(error);
            }
        }
        flight.waiters.into_iter().for_each(|waiter| waiter(outcome.clone()));
        if self.is_spoiled { self.drive(context) } else { self.rest(context) }
    }
}

impl<K: Hosted> StreamActor<K> {
    pub fn new(runtime: Runtime, stream: StreamName) -> Self {
        runtime.metrics.loaded_actors.inc();
        Self {
            tenure: runtime.sole_tenure.clone(),
            runtime,
            stream,
            host: None,
            is_spoiled: false,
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

    /// Works through the queue until it is empty, or the log has to be waited for.
    fn drive(&mut self, context: &mut Context<Self>) {
        loop {
            self.check_tenure();
            if self.is_spoiled {
                if self.host.as_ref().is_some_and(Host::has_commits_in_flight) {
                    return;
                }
                self.drop_host();
            }
            if self.host.is_none() {
                return match self.runtime.owner(self.stream.as_str()) {
                    Owner::Here(tenure) => self.load(tenure, context),
                    _ => self.forward(context),
                };
            }
            let Some(batch) = self.queue.pop_front() else { return self.follow_up(context) };
            if let Some(unfinished) = self.decide(batch, context) {
                return self.queue.push_front(unfinished);
            }
        }
    }

    /// Another node may have written since, so even a refusal or a read would be stale.
    fn check_tenure(&mut self) {
        let is_over = |shards: &Shards| !matches!(shards.owner(self.stream.as_str()), Owner::Here(now) if now == self.tenure);
        if self.host.is_some() && self.runtime.log.shards().is_some_and(is_over) {
            self.is_spoiled = true;
        }
    }

    fn forward(&mut self, context: &mut Context<Self>) {
        if self.queue.is_empty() {
            return self.rest(context);
        }
        let forwarded = self.runtime.clone().forward(self.stream.clone(), std::mem::take(&mut self.queue));
        context.wait(fut::wrap_future::<_, Self>(forwarded).map(|rest, actor, context| {
            actor.queue = rest;
            actor.drive(context);
        }));
    }

    fn load(&mut self, tenure: Tenure, context: &mut Context<Self>) {
        self.tenure = tenure;
        let (runtime, stream) = (self.runtime.clone(), self.stream.clone());
        let loading = fut::wrap_future::<_, Self>(async move {
            match Host::load(&*runtime.log, stream.clone(), now).await {
                Ok(host) => Ok(host),
                Err(error) => Err(Unreadable::new(&runtime, &stream, error).await),
            }
        });
        context.wait(loading.map(|loaded, actor, context| match loaded {
            Ok(host) => {
                actor.host = Some(host);
                // A commit that seemed to fail may be in the log, unannounced.
                actor.runtime.hub.nudge(&actor.stream);
                actor.announce();
                if !actor.queue.is_empty() {
                    actor.queue_alarms(now());
                }
                actor.drive(context);
            }
            Err(unreadable) => actor.refuse_all(&unreadable, context),
        }));
    }

    fn refuse_all(&mut self, unreadable: &Unreadable, context: &mut Context<Self>) {
        let error = &unreadable.error;
        match error.reason() {
            Reason::Purged => {}
            Reason::Unavailable => self.runtime.due_changed.notify_one(),
            _ => tracing::error!(stream = %self.stream, %error, "an actor cannot be rebuilt"),
        }
        for mut batch in self.queue.drain(..) {
            if !unreadable.is_lasting() {
                batch.replies.release(Err(error.clone()));
                continue;
            }
            let refusal = |request: &Request<K>| match &request.action {
                Action::Command(command) => {
                    unreadable.told_to::<K>(&self.stream, &batch.caller, Some(command))
                }
                Action::Import(..) => error.clone(),
            };
            batch.replies.outcomes = batch.requests.iter().map(refusal).map(Err).collect();
            batch.replies.release(Ok(0));
        }
        self.rest(context);
    }

    /// Decides a batch and sends its commit off. It gives the batch back if a lookup has to wait.
    fn decide(&mut self, mut batch: Batch<K>, context: &mut Context<Self>) -> Option<Batch<K>> {
        let settings = self.runtime.settings();
        let now = now();
        // A command that is back from a lookup must make the ids that it looked up.
        if self.answers.is_empty() {
            self.entropy = crate::machine::entropy();
        }
        let producer = batch.replies.producer.clone();
        while let Some(request) = batch.requests.pop_front() {
            let entropy = self.entropy.wrapping_add(batch.requests.len() as u64);
            let occasion = Occasion {
                now,
                entropy,
                caller: &batch.caller,
                producer: producer.as_deref(),
                settings: &settings,
            };
            let host = self.host.as_mut()?;
            match catch_unwind(AssertUnwindSafe(|| host.handle(request, &self.answers, occasion))) {
                Ok(Handled::Done(outcome)) => {
                    self.answers.clear();
                    batch.replies.outcomes.push(outcome);
                }
                Ok(Handled::LookUp(request, lookups)) => {
                    batch.requests.push_front(request);
                    let (log, stream) = (self.runtime.log.clone(), self.stream.clone());
                    let mut lookup = async move { look_up(&*log, &stream, lookups, now).await }.boxed();
                    match lookup.poll_unpin(&mut std::task::Context::from_waker(Waker::noop())) {
                        Poll::Ready(Ok(answers)) => self.answers.extend(answers),
                        Poll::Ready(Err(error)) => return self.abandon(batch, error),
                        Poll::Pending => {
                            context.wait(fut::wrap_future(lookup).map(Self::resume));
                            return Some(batch);
                        }
                    }
                }
                Err(_) => {
                    let message =
                        "the command hit a bug and changed nothing; the gateway's log has the details";
                    return self.abandon(batch, Error::new(Reason::Internal, message));
                }
            }
        }
        self.commit(context);
        self.host.as_mut()?.hold(Box::new(move |commit| batch.replies.release(commit)));
        None
    }

    fn resume(answers: Result<Answers>, actor: &mut Self, context: &mut Context<Self>) {
        match answers {
            Ok(answers) => actor.answers.extend(answers),
            Err(error) => drop(actor.queue.pop_front().map(|batch| actor.abandon(batch, error))),
        }
        actor.drive(context);
    }

    /// Fails a batch in the middle. What it had done goes with the host, uncommitted.
    fn abandon(&mut self, batch: Batch<K>, error: Error) -> Option<Batch<K>> {
        self.spoil(&error);
        self.answers.clear();
        batch.replies.release(Err(error));
        None
    }

    fn commit(&mut self, context: &mut Context<Self>) {
        if let Some(commit) = self.host.as_mut().and_then(|host| host.seal(now())) {
            let (address, queued_at) = (context.address(), Instant::now());
            let done =
                move |outcome: Result<_, _>| address.do_send(Settled(outcome.map_err(stored), queued_at));
            self.runtime.log.append(commit, Box::new(done));
            self.announce();
        }
    }

    /// Shows the state to the kind's observer once it is durable, ahead of the replies.
    fn announce(&mut self) {
        if let Some((observe, host)) = K::OBSERVER.zip(self.host.as_mut()) {
            let (runtime, stream, (state, seq)) = (self.runtime.clone(), self.stream.clone(), host.state());
            host.hold(Box::new(move |commit| {
                drop(commit.map(|_| observe(&runtime, &stream, At { state, seq })))
            }));
        }
    }

    fn spoil(&mut self, error: &Error) {
        if !std::mem::replace(&mut self.is_spoiled, true) {
            tracing::warn!(stream = %self.stream, %error, "a command failed; rebuilding its actor from the log");
        }
        self.paused_until = now() + PAUSE_AFTER_FAILURE_MICROS;
    }

    fn drop_host(&mut self) {
        self.is_spoiled = false;
        self.answers.clear();
        self.queue.retain(|batch| !batch.is_alarm);
        // What a batch had done before a lookup goes with the host, uncommitted.
        if let Some(begun) = self.queue.pop_front_if(|batch| !batch.replies.outcomes.is_empty()) {
            begun.replies.release(Err(stored(StoreError::Fenced(self.stream.to_string()))));
        }
        if let Some(host) = self.host.take() {
            self.runtime.log.release(self.stream.as_str(), host.fence());
        }
    }

    /// A lease measures silence, so a correction of the clock must neither end it nor stretch it.
    fn follow_clock(&mut self) {
        let count = clock::correction_count();
        if std::mem::replace(&mut self.correction_count, count) == count {
            return;
        }
        self.last_used = now();
        self.paused_until = 0;
        if let Some(host) = &mut self.host {
            host.renew_every_lease(now());
        }
    }

    /// They go first, so that no answer slips in after its deadline.
    fn queue_alarms(&mut self, now: Micros) {
        self.follow_clock();
        let Some(host) = self.host.as_ref().filter(|_| !self.is_spoiled) else { return };
        let requests: Vec<_> = host.alarms(now).into_iter().map(Request::plain).collect();
        if !requests.is_empty() {
            let (batch, _) = Batch::new(Arc::new(runstead_domain::Caller::system()), None, requests, None);
            self.queue.push_front(Batch { is_alarm: true, ..batch });
        }
    }

    fn follow_up(&mut self, context: &mut Context<Self>) {
        if let Some(host) = self.host.as_mut().filter(|_| self.paused_until <= now()) {
            for effect in host.take_effects() {
                let (runtime, tenure, stream) =
                    (self.runtime.clone(), self.tenure.clone(), self.stream.clone());
                host.hold(Box::new(move |commit| {
                    drop(commit.map(|_| effects::start::<K>(runtime, tenure, stream, effect)))
                }));
            }
        }
        self.rest(context);
    }

    /// Unloads the actor if it is idle, and otherwise sets the alarm.
    fn rest(&mut self, context: &mut Context<Self>) {
        let now = now();
        let is_worth_keeping = self.host.as_ref().is_some_and(|host| !host.is_empty())
            && self.runtime.metrics.loaded_actors.get() <= LOADED_ACTORS;
        let idle_at = self.last_used + if is_worth_keeping { self.runtime.idle_micros } else { 0 };
        let next_alarm = self.host.as_ref().and_then(Host::next_alarm);
        let is_busy = !self.queue.is_empty()
            || self.host.as_ref().is_some_and(Host::has_live_work)
            || next_alarm.is_some_and(|time| time <= now + PAUSE_AFTER_FAILURE_MICROS);
        if !is_busy && idle_at <= now && K::registry(&self.runtime).retire(&self.stream, self.received_count)
        {
            self.drop_host();
            if next_alarm.is_some() {
                self.runtime.due_changed.notify_one();
            }
            return context.stop();
        }
        let recheck_at = if idle_at > now { idle_at } else { now + PAUSE_AFTER_FAILURE_MICROS };
        let wake_at = if self.paused_until > now {
            self.paused_until
        } else {
            next_alarm.unwrap_or(recheck_at).min(recheck_at)
        };
        if self.alarm.is_none_or(|(set_for, _)| wake_at < set_for) {
            self.alarm.take().map(|(_, handle)| context.cancel_future(handle));
            let delay = Duration::from_micros((wake_at - now).max(1000) as u64);
            self.alarm = Some((wake_at, context.run_later(delay, Self::wake)));
        }
    }

    fn wake(&mut self, context: &mut Context<Self>) {
        self.alarm = None;
        self.follow_clock();
        if self.paused_until <= now() {
            self.queue_alarms(now());
        }
        if self.host.is_some() { self.drive(context) } else { self.rest(context) }
    }
}

impl<K: Hosted> Drop for StreamActor<K> {
    fn drop(&mut self) {
        self.runtime.metrics.loaded_actors.dec();
    }
}
