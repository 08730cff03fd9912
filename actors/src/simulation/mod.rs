//! The whole runtime, with every kind of actor, on one thread, a paused clock and a log in memory.
//!
//! A seed picks what people and workers do, which commits fail, and between which two steps the
//! gateway crashes. Then the faults stop, and all work must come to rest. `SIMULATION_SEEDS` picks the
//! seeds, as `7` or `0..10000`, and `RUNSTEAD_SEED` adds one more.

mod checks;
mod fixture;
mod people;
mod requests;
mod workers;

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use actix::System;
use bytes::Bytes;
use futures::TryStreamExt;
use requests::Retryable;
use runstead_domain::Caller;
use runstead_engine::simulation::{below, one_in, pause, pick, random_u64, seed, set_clock};
use runstead_proto::{time::Micros, v1::*};
use runstead_store::{Fault, Log, LogId, MemoryLog, StoreError};
use tokio::task::{spawn_local, yield_now};

use crate::{Runtime, kinds::Kinds, tests::options};

const START_MICROS: Micros = 1_790_000_000_000_000;
const CRASHES: usize = 5;
/// How long one seed may take, in real time. A loop that never waits stops the simulated clock, so no check
/// inside the simulation would end it.
const LONGEST_SEED: Duration = Duration::from_secs(300);
/// In simulated time. It is how long all work may take to finish once the faults have stopped.
const LONGEST_CALM: Duration = Duration::from_secs(3 * 3600);

/// What outlasts a crash of the gateway.
struct World {
    log: Arc<MemoryLog>,
    time: Cell<Micros>,
    /// Set once the faults have stopped.
    is_calm: Cell<bool>,
    requests: RefCell<Vec<Rc<Retryable>>>,
    workers: [RefCell<workers::WorkerState>; 2],
    /// The records that subscribers were shown, by stream.
    shown: RefCell<BTreeMap<String, Vec<Bytes>>>,
    /// A task's panic ends only that task, so what it finds is kept here.
    violations: RefCell<Vec<String>>,
}

/// One start of the gateway.
#[derive(Clone)]
struct Gateway {
    world: Rc<World>,
    runtime: Arc<Runtime>,
    owner: Arc<Caller>,
}

impl World {
    /// Starts a gateway, and crashes it when `story` ends: whatever is still running is dropped where it
    /// stands.
    fn run_gateway(self: &Rc<Self>, story: impl AsyncFnOnce(Gateway)) {
        let paused = || {
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
        };
        System::with_tokio_rt(paused).block_on(async {
            set_clock(Some(self.time.get()));
            checks::everything_unfinished_is_due(&*self.log).await;
            let options = options(Duration::from_millis(pick([0, 500, 60_000]).unwrap()));
            let runtime = Runtime::start(self.log.clone(), options).await.unwrap();
            if runtime.settings.current().owner().is_none() {
                runtime.settings.install_owner("0".repeat(64)).await.unwrap();
            }
            let owner = Arc::new(Caller::of(runtime.settings.current().owner().unwrap()));
            story(Gateway { world: self.clone(), runtime, owner }).await;
            self.time.set(runstead_engine::now());
        });
        self.log.crash();
        set_clock(None);
        assert_eq!(*self.violations.borrow(), [""; 0]);
    }
}

impl Gateway {
    fn kinds(&self) -> &Kinds {
        &self.runtime.parts.kinds
    }

    /// Runs a task whose panic fails the simulation.
    fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        let world = self.world.clone();
        let task = spawn_local(task);
        spawn_local(async move {
            let panic = task.await.err();
            world.violations.borrow_mut().extend(panic.map(|panic| panic.to_string()));
        });
    }

    async fn streams(&self, kind: &str) -> Vec<String> {
        let names = self.world.log.streams(kind, usize::MAX).await.unwrap();
        names.into_iter().take_while(|name| name.starts_with(kind)).collect()
    }

    fn start_workers(&self) {
        for number in 0..self.world.workers.len() {
            self.spawn(workers::work(self.clone(), number));
        }
    }

    async fn follow(self, stream: String) {
        let after_seq = self.world.shown.borrow().get(&stream).map_or(0, Vec::len) as u64;
        let asked =
            Subscription { stream: stream.clone(), start: Some(subscription::Start::AfterSeq(after_seq)) };
        let mut responses = self
            .runtime
            .stream
            .subscribe(&self.owner, SubscribeRequest { subscriptions: vec![asked], no_follow: false })
            .await
            .unwrap();
        while let Some(response) = responses.try_next().await.unwrap() {
            if let Some(subscribe_response::Kind::Frames(frames)) = response.kind {
                self.world.shown.borrow_mut().entry(stream.clone()).or_default().extend(frames.records);
            }
            pause(200).await;
        }
    }

    /// Plays a slow disk that sometimes fails, until the crash.
    async fn run_with_faults(self) {
        let log = &self.world.log;
        log.hold();
        self.spawn(people::act(self.clone()));
        self.start_workers();
        for stream in self.streams("").await {
            if one_in(2) {
                self.spawn(self.clone().follow(stream));
            }
        }
        for _ in 0..below(400) {
            pause(40).await;
            match below(60) {
                0 => log.inject(Fault::LoseAcknowledgement),
                1 => log.inject(Fault::Reject(StoreError::DiskFull { free_bytes: 0, needed_bytes: 1 })),
                _ => {}
            }
            for _ in 0..below(6) {
                log.settle_one();
            }
        }
        // The crash comes after a random number of further steps, and some commits land unacknowledged.
        for _ in 0..below(8) {
            yield_now().await;
        }
        for _ in 0..below(3) {
            log.settle_one();
        }
    }

    /// With no more faults, sends requests again and waits until all work has ended. Then checks the log.
    async fn run_to_rest(self) {
        self.world.is_calm.set(true);
        self.world.log.resume();
        self.start_workers();
        let requests = self.world.requests.borrow().clone();
        for request in requests.into_iter().filter(|request| request.is_unanswered() || one_in(4)) {
            request.send(self.clone()).await;
        }
        let started = tokio::time::Instant::now();
        let mut wait = Duration::from_secs(5);
        loop {
            tokio::time::sleep(wait).await;
            let Some(stranded) = checks::unfinished(&self).await else { break };
            assert!(started.elapsed() < LONGEST_CALM, "nothing will finish {stranded}");
            wait = wait * 3 / 2;
        }
        checks::history(&self.world).await;
    }
}

/// Returns the log, or panics with the seed.
fn simulate(number: u64, crashes: usize) -> Arc<MemoryLog> {
    let (sender, receiver) = std::sync::mpsc::channel();
    // Unoptimised, the futures here outgrow a test's stack.
    let thread = std::thread::Builder::new().stack_size(64 << 20);
    thread.spawn(move || sender.send(run(number, crashes)).is_ok()).unwrap();
    receiver
        .recv_timeout(LONGEST_SEED)
        .unwrap_or_else(|cause| panic!("SIMULATION_SEEDS={number} reproduces this ({cause:?})"))
}

fn run(number: u64, crashes: usize) -> Arc<MemoryLog> {
    seed(number);
    let world = Rc::new(World {
        log: Arc::new(MemoryLog::with_id(LogId {
            origin: uuid::Uuid::from_u128(number.into()),
            incarnation: 0,
        })),
        time: START_MICROS.into(),
        is_calm: false.into(),
        requests: RefCell::default(),
        workers: Default::default(),
        shown: RefCell::default(),
        violations: RefCell::default(),
    });
    world.run_gateway(people::set_up);
    for _ in 0..crashes {
        world.run_gateway(Gateway::run_with_faults);
        world.time.update(|time| time + pick([0, 0, 1, 5, 30, 600]).unwrap() * 1_000_000);
    }
    world.run_gateway(Gateway::run_to_rest);
    world.log.clone()
}

fn chosen_seeds() -> Vec<u64> {
    let range = std::env::var("SIMULATION_SEEDS").unwrap_or("0..12".into());
    let mut seeds = match range.split_once("..") {
        Some((start, end)) => Vec::from_iter(start.parse().unwrap()..end.parse().unwrap()),
        None => vec![range.parse().unwrap()],
    };
    if let Ok(seed) = std::env::var("RUNSTEAD_SEED") {
        seeds.push(seed.parse().unwrap());
    }
    seeds
}

#[test]
fn no_seed_breaks_an_invariant_or_strands_work() {
    let seeds = chosen_seeds();
    let mut record_count = 0;
    let mut types = BTreeSet::new();
    for &number in &seeds {
        for record in checks::records(&*simulate(number, CRASHES)).into_values().flatten() {
            record_count += 1;
            types.insert(checks::event_type(&record));
        }
    }
    println!("{} seeds: {record_count} records of {} types", seeds.len(), types.len());
}

#[test]
fn a_seed_gives_the_same_log_every_time() {
    for number in 100..103 {
        let [first, second] = [(); 2].map(|()| checks::records(&*simulate(number, CRASHES)));
        assert!(first == second && first.len() > 10, "seed {number}");
    }
}
