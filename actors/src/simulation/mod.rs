//! The whole runtime, with every kind of actor, on one thread, a paused clock and a log in memory.
//!
//! A seed picks what people and workers do, which commits fail, and between which two steps the
//! gateway crashes. Then the faults stop, and all work must come to rest. `SIMULATION_SEEDS` picks the
//! seeds, as `7` or `0..10000`.

mod asks;
mod checks;
mod dice;
mod fixture;
mod people;
mod workers;

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use actix::System;
use asks::Ask;
use bytes::Bytes;
pub use dice::*;
use futures::TryStreamExt;
use runstead_domain::Caller;
use runstead_proto::{time::Micros, v1::*};
use runstead_store::{Fault, Log, LogId, MemoryLog, StoreError};
use tokio::task::{spawn_local, yield_now};

use crate::{Options, Runtime};

const START_MICROS: Micros = 1_790_000_000_000_000;
const CRASHES: usize = 5;
/// In real time. A loop that never waits stops the simulated clock, so no check inside would end it.
const LONGEST_SEED: Duration = Duration::from_secs(300);
const LONGEST_CALM: Duration = Duration::from_secs(3 * 3600);

/// What outlasts a crash of the gateway.
struct World {
    log: Arc<MemoryLog>,
    time: Cell<Micros>,
    is_calm: Cell<bool>,
    asks: RefCell<Vec<Rc<Ask>>>,
    desks: [RefCell<workers::Desk>; 2],
    /// The records that subscribers were shown, by stream.
    shown: RefCell<BTreeMap<String, Vec<Bytes>>>,
    /// A task's panic ends only that task, so what it finds is kept here.
    violations: RefCell<Vec<String>>,
}

/// One start of the gateway.
#[derive(Clone)]
struct Life {
    world: Rc<World>,
    runtime: Runtime,
    owner: Arc<Caller>,
}

impl World {
    /// Whatever is still running when `story` ends is dropped where it stands.
    fn live(self: &Rc<Self>, story: impl AsyncFnOnce(Life)) {
        let paused = || {
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
        };
        System::with_tokio_rt(paused).block_on(async {
            set_clock(Some(self.time.get()));
            checks::everything_unfinished_is_due(&*self.log).await;
            let options = Options {
                index_folder: None,
                idle_after: Duration::from_millis(pick([0, 500, 60_000]).unwrap()),
                secret_key: [0; 32],
                webhook: None,
                callback_url: String::new(),
                launcher: Box::new(|_| Ok(Vec::new())),
                confinement: Default::default(),
                private_paths: Vec::new(),
                peers: None,
            };
            let runtime = Runtime::start(self.log.clone(), options).await.unwrap();
            if runtime.settings().owner().is_none() {
                runtime.install_owner("0".repeat(64)).await.unwrap();
            }
            let owner = Arc::new(Caller::of(runtime.settings().owner().unwrap()));
            story(Life { world: self.clone(), runtime, owner }).await;
            self.time.set(crate::now());
        });
        self.log.crash();
        set_clock(None);
        assert_eq!(*self.violations.borrow(), [""; 0]);
    }
}

impl Life {
    fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        let (world, task) = (self.world.clone(), spawn_local(task));
        spawn_local(async move {
            let panic = task.await.err();
            world.violations.borrow_mut().extend(panic.map(|panic| panic.to_string()));
        });
    }

    async fn streams(&self, kind: &str) -> Vec<String> {
        let names = self.world.log.streams(kind, usize::MAX).await.unwrap();
        names.into_iter().take_while(|name| name.starts_with(kind)).collect()
    }

    async fn follow(self, stream: String) {
        let after_seq = self.world.shown.borrow().get(&stream).map_or(0, Vec::len) as u64;
        let asked =
            Subscription { stream: stream.clone(), start: Some(subscription::Start::AfterSeq(after_seq)) };
        let mut responses = self.runtime.subscribe(&self.owner, asked, true).await.unwrap();
        while let Some(response) = responses.try_next().await.unwrap() {
            if let Some(subscribe_response::Kind::Frames(frames)) = response.kind {
                self.world.shown.borrow_mut().entry(stream.clone()).or_default().extend(frames.records);
            }
            pause(200).await;
        }
    }

    /// Plays a slow disk that sometimes fails, until the crash.
    async fn storm(self) {
        let log = &self.world.log;
        log.hold();
        self.spawn(people::act(self.clone()));
        (0..2).for_each(|desk| self.spawn(workers::work(self.clone(), desk)));
        self.streams("")
            .await
            .into_iter()
            .filter(|_| one_in(2))
            .for_each(|stream| self.spawn(self.clone().follow(stream)));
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
        // What that set off is cut short at any of its steps, and some commits land unacknowledged.
        for _ in 0..below(8) {
            yield_now().await;
        }
        for _ in 0..below(3) {
            log.settle_one();
        }
    }

    async fn calm(self) {
        self.world.is_calm.set(true);
        self.world.log.resume();
        (0..2).for_each(|desk| self.spawn(workers::work(self.clone(), desk)));
        let asks = self.world.asks.borrow().clone();
        for ask in asks.into_iter().filter(|ask| ask.is_unanswered() || one_in(4)) {
            ask.send(self.clone()).await;
        }
        let (started, mut wait) = (tokio::time::Instant::now(), Duration::from_secs(5));
        loop {
            tokio::time::sleep(wait).await;
            let Some(stranded) = checks::unfinished(&self).await else { break };
            assert!(started.elapsed() < LONGEST_CALM, "nothing will finish {stranded}");
            wait = wait * 3 / 2;
        }
        checks::history(&self.world).await;
    }
}

/// Gives the log, or panics with the seed.
fn simulate(number: u64, crashes: usize) -> Arc<MemoryLog> {
    let (sender, receiver) = std::sync::mpsc::channel();
    // Unoptimised, the futures here outgrow a test's stack.
    let thread = std::thread::Builder::new().stack_size(64 << 20);
    thread.spawn(move || drop(sender.send(run(number, crashes)))).unwrap();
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
        asks: RefCell::default(),
        desks: Default::default(),
        shown: RefCell::default(),
        violations: RefCell::default(),
    });
    world.live(people::set_up);
    for _ in 0..crashes {
        world.live(Life::storm);
        world.time.update(|time| time + pick([0, 0, 1, 5, 30, 600]).unwrap() * 1_000_000);
    }
    world.live(Life::calm);
    world.log.clone()
}

#[test]
fn no_seed_breaks_an_invariant_or_strands_work() {
    let range = std::env::var("SIMULATION_SEEDS").unwrap_or("0..12".into());
    let bounds: Vec<u64> = range.split("..").map(|bound| bound.parse().unwrap()).collect();
    let (mut record_count, mut types) = (0, BTreeSet::new());
    for number in bounds[0]..*bounds.get(1).unwrap_or(&(bounds[0] + 1)) {
        let records = checks::records(&*simulate(number, CRASHES)).into_values().flatten();
        types.extend(records.inspect(|_| record_count += 1).map(|record| checks::event_type(&record)));
    }
    println!("seeds {range}: {record_count} records of {} types", types.len());
}

#[test]
fn a_seed_gives_the_same_log_every_time() {
    for number in 100..103 {
        let [first, second] = [(); 2].map(|()| checks::records(&*simulate(number, CRASHES)));
        assert!(first == second && first.len() > 10, "seed {number}");
    }
}
