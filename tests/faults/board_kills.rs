//! A board under SIGKILL. The log and the commands' own journal are each checked against the promises.

use std::collections::{HashMap, HashSet};

use futures::TryStreamExt;
use runstead_client::{
    Client,
    v1::{board_event::Kind as Happened, *},
};

use super::setting;
use crate::{gateway::Gateway, helpers::*};

const WORKERS: usize = 8;
const MEAN_TASKS_BETWEEN_KILLS: usize = 25;

/// The lock is held for as long as any process of the run lives.
pub const SCRIPT: &str = r#"exec 9> $OUT/$RUNSTEAD_TASK.lock
    flock -n 9 || echo overlap $RUNSTEAD_TASK >> $OUT/journal
    echo start $RUNSTEAD_TASK >> $OUT/journal
    echo run $RUNSTEAD_RUN; sleep 0.05; echo of $RUNSTEAD_TASK
    echo end $RUNSTEAD_TASK >> $OUT/journal"#;

type Parents = HashMap<String, Vec<String>>;

pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }
}

pub async fn create_tasks(client: Client, mut dice: Dice, wants: impl AsyncFn(usize) -> bool) -> Parents {
    let (mut ids, mut parents) = (Vec::<String>::new(), Parents::new());
    while wants(ids.len()).await {
        let number = ids.len();
        let parent_ids: Vec<_> = (0..dice.below(4).min(number))
            .map(|_| ids[number - 1 - dice.below(number.min(200))].clone())
            .collect();
        let (title, priority) = (format!("task {number}"), dice.below(3) as i64);
        let spec = TaskSpec {
            title,
            priority,
            assignee: "default".into(),
            parent_ids: parent_ids.clone(),
            ..TaskSpec::default()
        };
        ids.push(
            client
                .call(CreateTaskRequest { spec: Some(spec), ..Default::default() })
                .await
                .unwrap()
                .task
                .unwrap()
                .id,
        );
        parents.insert(ids[number].clone(), parent_ids);
    }
    parents
}

/// Gives each task's completing run, and how many runs were lost.
pub fn check_log(records: &[Record], parents: &Parents) -> (HashMap<String, (Run, String)>, usize) {
    let (mut leases, mut completed, mut created_count, mut lost_count) =
        (HashMap::new(), HashMap::new(), 0, 0);
    for event in records.iter().map(|record| record.board_event().unwrap().clone()) {
        let id = event.task.unwrap_or_default().id;
        match event.kind.unwrap() {
            Happened::Created(_) => created_count += 1,
            Happened::Claimed(lease) => {
                assert!(leases.insert(id.clone(), lease.id).is_none(), "{id} has two live leases");
                assert!(
                    parents[&id].iter().all(|parent| completed.contains_key(parent)),
                    "{id} starts before its parents"
                );
                assert!(!completed.contains_key(&id), "{id} starts after its completion");
            }
            Happened::RunEnded(RunEnded { run: Some(run), result, keeps_lease: false, .. }) => {
                assert!(leases.remove(&id).is_some(), "{id} ends a run that has no lease");
                match run.outcome() {
                    RunOutcome::Completed => {
                        assert!(completed.insert(id.clone(), (run, result)).is_none(), "{id} completes twice")
                    }
                    RunOutcome::Crashed | RunOutcome::Stale | RunOutcome::Released => lost_count += 1,
                    _ => panic!("{run:?}"),
                }
            }
            Happened::BoardSaved(_) | Happened::Moved(_) => {}
            other => panic!("{other:?}"),
        }
    }
    assert_eq!((created_count, completed.len(), leases.len()), (parents.len(), parents.len(), 0));
    (completed, lost_count)
}

pub fn check_journal(journal: &str, parents: &Parents) {
    let mut ended = HashSet::new();
    for (what, id) in journal.lines().map(|line| line.split_once(' ').unwrap()) {
        match what {
            "start" => assert!(
                parents[id].iter().all(|parent| ended.contains(parent.as_str())),
                "{id} ran before its parents"
            ),
            "end" => ended.extend([id]),
            _ => panic!("two runs of {id} were alive at once"),
        }
    }
    assert_eq!(ended.len(), parents.len());
}

#[tokio::test(flavor = "multi_thread")]
async fn tasks_each_complete_once_while_workers_and_the_gateway_are_killed() {
    let (seed, task_count) = (setting("KILL_SEED", 1) as u64, setting("KILL_TASKS", 250));
    let (mut gateway, mut dice) = (Gateway::started(), Dice(seed));
    gateway.run(&["config", "set", "worker.grace_ms", "2500"]);
    gateway.run(&["config", "set", "worker.lease_ms", "6000"]);
    gateway.run(&["board", "set", "--backoff", "100ms"]);
    let client = gateway.client().await;
    let creating =
        tokio::spawn(create_tasks(client.clone(), Dice(seed + 1), async move |count| count < task_count));
    let counts = async || client.call(GetBoardRequest::default()).await.unwrap().summary.unwrap().counts;
    let done_count = async || counts().await["done"] as usize;
    // Without a backlog, the workers would mostly be idle when they are killed.
    until(async || counts().await.values().map(|count| *count as usize).sum::<usize>() >= task_count / 2)
        .await;
    let mut workers: Vec<_> = (0..WORKERS).map(|_| gateway.worker(&["--slots", "2"], SCRIPT)).collect();
    let (mut goal, mut kill_counts) = (0, [0, 0]);
    while goal < task_count {
        goal = task_count.min(goal + 1 + dice.below(2 * MEAN_TASKS_BETWEEN_KILLS));
        // A worker that starts while the gateway is down gives up at once.
        until(async || {
            done_count().await >= goal
                && client.call(ListWorkersRequest::default()).await.unwrap().workers.len() == WORKERS
        })
        .await;
        let (kills_gateway, kills_worker) =
            [(true, false), (false, true), (false, true), (true, true)][dice.below(4)];
        if kills_gateway {
            gateway.kill();
        }
        if kills_worker {
            workers.swap_remove(dice.below(WORKERS));
        }
        if kills_gateway {
            gateway.start();
        }
        workers.resize_with(WORKERS, || gateway.worker(&["--slots", "2"], SCRIPT));
        kill_counts =
            [kill_counts[0] + usize::from(kills_gateway), kill_counts[1] + usize::from(kills_worker)];
    }
    let (parents, records) = (
        creating.await.unwrap(),
        client.records("board/default", u64::MAX).try_collect::<Vec<_>>().await.unwrap(),
    );
    let (completed, lost_count) = check_log(&records, &parents);
    check_journal(&gateway.written("journal").await, &parents);
    for (id, (run, result)) in completed {
        let expected = format!("run {}\nof {id}\n", run.number);
        assert_eq!(
            (texts(&client, &run.session_id).await[1..].concat(), result + "\n"),
            (expected.clone(), expected)
        );
    }
    println!("seed {seed}: {kill_counts:?} kills of the gateway and of workers cost {lost_count} runs");
    assert!(lost_count > 0 && kill_counts[0] >= 5, "the kills must land on work");
    assert!(gateway.run(&["verify"]).ends_with("0 problems."));
}
