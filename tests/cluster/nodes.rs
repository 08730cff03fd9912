//! Several healthy nodes on one database: what each sees of the others, and how shards and workers move.

use std::time::{Duration, Instant};

use futures::TryStreamExt;

use super::*;
use crate::{fleet::each, helpers::*};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn what_one_node_has_acknowledged_every_other_shows_at_once() {
    let server = Postgres::started();
    let nodes = nodes::<3>(&server).await;
    let clients = [nodes[0].client().await, nodes[1].client().await, nodes[2].client().await];
    for number in 0..18 {
        let [first, second, third] = [0, 1, 2].map(|step| &clients[(number + step) % 3]);
        let id = format!("s{number}");

        first.call(CreateProfileRequest { name: id.clone(), ..Default::default() }).await.unwrap();
        second
            .call(CreateSessionRequest { session_id: id.clone(), profile: id.clone(), ..Default::default() })
            .await
            .unwrap();
        let receipt =
            third.call(append(&id, "user", format!("word{number}x"))).await.unwrap().receipt.unwrap();
        let listed = first
            .call(ListSessionsRequest { min_position: receipt.position, ..Default::default() })
            .await
            .unwrap();
        assert_eq!((listed.sessions.len(), listed.sessions[0].seq), (number + 1, receipt.seq));
        assert_eq!(nodes[(number + 1) % 3].json(&["session", "search", &format!("word{number}x")]).len(), 1);
    }
    let status = nodes[1].json(&["status"]).remove(0);
    let mut addresses: Vec<_> = nodes.iter().map(|node| node.address.clone()).collect();
    addresses.sort();
    assert_eq!(each(&status["cluster"]["nodes"], "address"), addresses);
    assert!(nodes[1].run(&["status"]).contains(&format!("this node      {}, 2", nodes[1].address)));
    assert!(nodes.iter().all(|node| node.metric("runstead_records_total") > 0.0));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_revoked_token_loses_its_streams_on_every_node_and_no_token_passes_for_a_node() {
    let server = Postgres::started();
    let nodes = nodes::<3>(&server).await;
    create(&nodes[0].client().await, "s").await;
    let secret = nodes[0].run(&["token", "create", "guest", "--tier", "read"]);
    let mut streams = Vec::new();
    for node in &nodes {
        streams.push_mut(node.client_with(&secret).await.follow("session/s")).try_next().await.unwrap();
    }
    let since = Instant::now();
    nodes[1].run(&["token", "revoke", "guest"]);
    for stream in streams {
        assert_eq!(reason(stream.try_collect::<Vec<_>>().await), Some(Reason::TokenInvalid));
    }
    assert!(since.elapsed() < Duration::from_secs(5));
    let node_request =
        web_client().post(format!("{}/node/errand", nodes[0].address)).bearer_auth(SHARED_TOKEN);
    assert_eq!(node_request.send().await.unwrap().status(), 401);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn shards_spread_to_a_new_node_and_a_clean_stop_hands_them_over_with_their_timers() {
    let server = Postgres::started();
    let mut nodes = Vec::from(nodes::<1>(&server).await);
    let task = nodes[0].task("later", &["--at", "4s"]);
    nodes.push_mut(Gateway::node_of(&server.url)).start();
    await_even_shards(&nodes).await;
    let mut leaving = nodes.remove(owner_of(&nodes, "board/default").await);
    let client = nodes[0].client().await;
    assert_eq!(nodes[0].show(&task)["status"], "scheduled");
    leaving.stop();
    // These are not retried, and come long before a lease could have run out.
    for number in 0..20 {
        create(&client.retrying_for(Duration::ZERO), &format!("s{number}")).await;
    }
    await_even_shards(&nodes).await;
    nodes[0].reaches(&task, "ready").await;
    assert!(!nodes[0].log().contains("lease has run out"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_worker_on_one_node_is_seen_from_another_and_keeps_its_run_when_it_moves() {
    let server = Postgres::started();
    let mut nodes = nodes::<3>(&server).await;
    let mut worker_host = Gateway::on_sled();
    nodes[0].run(&["config", "set", "worker.grace_ms", "1000"]);
    let owner = owner_of(&nodes, "board/default").await;
    let first = (owner + 1) % 3;
    let second = (owner + 2) % 3;
    let absent = Gateway::node_of(&server.url);
    worker_host.environment =
        vec![("RUNSTEAD_ADDR", format!("{},{}", absent.address, addresses(&nodes, first)).into())];
    let script = "echo begun >> $OUT/runs; until [ -e $OUT/go ]; do sleep 0.05; done; runstead task comment $RUNSTEAD_TASK moved";
    let _worker = worker_host.worker_with(&["--", "sh", "-c", script], SHARED_TOKEN);
    until(async || nodes[second].json(&["workers"]).len() == 1).await;
    let created = nodes[second].json(&["task", "create", "move", "--assignee", "default"]).remove(0);
    assert!(created["warning"].is_null());
    worker_host.written("runs").await;
    nodes[first].stop();
    worker_host.file("go", "");
    let task = nodes[owner].reaches(created["id"].as_str().unwrap(), "done").await;
    assert_eq!((worker_host.written("runs").await, &task["comment_count"]), ("begun".into(), &1.into()));
}
