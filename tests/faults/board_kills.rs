//! A board under SIGKILL. Workers and the gateway are killed at random. Then both the board's log, and a
//! journal that the commands wrote, must show that each task completed once, after its parents.

use std::collections::{HashMap, HashSet};

use futures::TryStreamExt;
use runstead_client::{
    Client,
    v1::{board_event::Kind as EventKind, *},
};

use crate::{
    gateway::Gateway,
    helpers::*,
    seeds::{Random, seeds},
};

const WORKERS: usize = 8;
const FEWEST_KILLS: usize = 5;
const MEAN_TASKS_BETWEEN_KILLS: usize = 25;

/// The command of every run. It holds the task's lock for as long as any of its processes lives, so a second
/// run that overlaps it writes `overlap` to the journal.
pub const SCRIPT: &str = r#"exec 9> $OUT/$RUNSTEAD_TASK.lock
    flock -n 9 || echo overlap $RUNSTEAD_TASK >> $OUT/journal
    echo start $RUNSTEAD_TASK >> $OUT/journal
    echo run $RUNSTEAD_RUN; sleep 0.05; echo of $RUNSTEAD_TASK
    echo end $RUNSTEAD_TASK >> $OUT/journal"#;

/// Each task's parents, by its id.
pub type Parents = HashMap<String, Vec<String>>;

/// Creates tasks with random parents and priorities, for as long as `wants` accepts the count so far.
pub async fn create_tasks(client: Client, mut random: Random, wants: impl AsyncFn(usize) -> bool) -> Parents {
    let mut ids = Vec::<String>::new();
    let mut parents = Parents::new();
    while wants(ids.len()).await {
        let number = ids.len();
        let parent_ids: Vec<_> = (0..random.below(4).min(number))
            .map(|_| ids[number - 1 - random.below(number.min(200))].clone())
            .collect();
        let title = format!("task {number}");
        let priority = random.below(3) as i64;
        let spec = TaskSpec {
            title,
            priority,
            assignee: "default".into(),
            parent_ids: parent_ids.clone(),
            ..TaskSpec::default()
        };
        let created =
            client.call(CreateTaskRequest { spec: Some(spec), ..Default::default() }).await.unwrap();
        ids.push(created.task.unwrap().id);
        parents.insert(ids[number].clone(), parent_ids);
    }
    parents
}

/// Returns each task's completing run, and how many runs were lost.
pub fn check_log(records: &[Record], parents: &Parents) -> (HashMap<String, (Run, String)>, usize) {
    let mut leases = HashMap::new();
    let mut completed = HashMap::new();
    let mut created_count = 0;
    let mut lost_count = 0;
    for event in records.iter().map(|record| record.board_event().unwrap().clone()) {
        let id = event.task.unwrap_or_default().id;
        match event.kind.unwrap() {
            EventKind::Created(_) => created_count += 1,
            EventKind::Claimed(lease) => {
                assert!(leases.insert(id.clone(), lease.id).is_none(), "{id} has two live leases");
                assert!(
                    parents[&id].iter().all(|parent| completed.contains_key(parent)),
                    "{id} starts before its parents"
                );
                assert!(!completed.contains_key(&id), "{id} starts after its completion");
            }
            EventKind::RunEnded(RunEnded { run: Some(run), result, keeps_lease: false, .. }) => {
                assert!(leases.remove(&id).is_some(), "{id} ends a run that has no lease");
                match run.outcome() {
                    RunOutcome::Completed => {
                        assert!(completed.insert(id.clone(), (run, result)).is_none(), "{id} completes twice")
                    }
                    RunOutcome::Crashed | RunOutcome::Stale | RunOutcome::Released => lost_count += 1,
                    _ => panic!("{run:?}"),
                }
            }
            EventKind::BoardSaved(_) | EventKind::Moved(_) => {}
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

/// What to kill once `done_count` tasks are done.
struct Kill {
    done_count: usize,
    gateway: bool,
    worker_index: Option<usize>,
}

fn draw_kills(random: &mut Random, task_count: usize) -> Vec<Kill> {
    let mut kills = Vec::new();
    let mut done_count = 0;
    while done_count < task_count {
        done_count = task_count.min(done_count + 1 + random.below(2 * MEAN_TASKS_BETWEEN_KILLS));
        let (gateway, kills_worker) =
            [(true, false), (false, true), (false, true), (true, true)][random.below(4)];
        let worker_index = if kills_worker { Some(random.below(WORKERS)) } else { None };
        kills.push(Kill { done_count, gateway, worker_index });
    }
    kills
}

/// Plans kills at random, and plans again until both the gateway and workers are killed often enough, so that
/// every seed is a real test.
fn plan_kills(seed: u64, task_count: usize) -> Vec<Kill> {
    let mut random = Random(seed);
    for _ in 0..1000 {
        let kills = draw_kills(&mut random, task_count);
        let gateway_count = kills.iter().filter(|kill| kill.gateway).count();
        let worker_count = kills.iter().filter(|kill| kill.worker_index.is_some()).count();
        if gateway_count >= FEWEST_KILLS && worker_count >= FEWEST_KILLS {
            return kills;
        }
    }
    panic!("{task_count} tasks are too few for {FEWEST_KILLS} kills of each kind; raise KILL_TASKS");
}

#[tokio::test(flavor = "multi_thread")]
async fn tasks_each_complete_once_while_workers_and_the_gateway_are_killed() {
    for seed in seeds() {
        work_through_kills(seed, test_size("KILL_TASKS", 250)).await;
    }
}

async fn work_through_kills(seed: u64, task_count: usize) {
    let mut gateway = Gateway::started();
    gateway.run(&["config", "set", "worker.grace_ms", "2500"]);
    gateway.run(&["config", "set", "worker.lease_ms", "6000"]);
    gateway.run(&["board", "set", "--backoff", "100ms"]);
    let client = gateway.client().await;
    let creating =
        tokio::spawn(create_tasks(client.clone(), Random(seed.wrapping_add(1)), async move |count| {
            count < task_count
        }));
    let counts = async || client.call(GetBoardRequest::default()).await.unwrap().summary.unwrap().counts;
    let done_count = async || counts().await["done"] as usize;
    // Without a backlog, the workers would mostly be idle when they are killed.
    until(async || counts().await.values().map(|count| *count as usize).sum::<usize>() >= task_count / 2)
        .await;
    let mut workers: Vec<_> = (0..WORKERS).map(|_| gateway.worker(&["--slots", "2"], SCRIPT)).collect();
    for kill in plan_kills(seed, task_count) {
        // A worker that starts while the gateway is down gives up at once.
        until(async || {
            done_count().await >= kill.done_count
                && client.call(ListWorkersRequest::default()).await.unwrap().workers.len() == WORKERS
        })
        .await;
        if kill.gateway {
            gateway.kill();
        }
        if let Some(index) = kill.worker_index {
            // Dropping a worker kills it.
            workers.swap_remove(index);
        }
        if kill.gateway {
            gateway.start();
        }
        workers.resize_with(WORKERS, || gateway.worker(&["--slots", "2"], SCRIPT));
    }
    let parents = creating.await.unwrap();
    let records = client.records("board/default", u64::MAX).try_collect::<Vec<_>>().await.unwrap();
    let (completed, lost_count) = check_log(&records, &parents);
    check_journal(&gateway.written("journal").await, &parents);
    for (id, (run, result)) in completed {
        let expected = format!("run {}\nof {id}\n", run.number);
        assert_eq!(
            (texts(&client, &run.session_id).await[1..].concat(), result + "\n"),
            (expected.clone(), expected)
        );
    }
    println!("the kills cost {lost_count} runs");
    assert!(lost_count > 0, "the kills must land on work");
    assert!(gateway.run(&["verify"]).ends_with("0 problems."));
}
