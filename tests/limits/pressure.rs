//! How the gateway behaves under more load than it has memory, file descriptors or processor time for.

use std::{
    io::{Read, Write},
    net::TcpStream,
    os::unix::fs::PermissionsExt,
    sync::atomic::{AtomicBool, Ordering},
};

use runstead_client::{error_of, stubs::session_service_client::SessionServiceClient, v1::Reason};

use super::*;
use crate::helpers::{append, bearing, create, until};

fn connect(gateway: &Gateway) -> TcpStream {
    TcpStream::connect(gateway.address.trim_start_matches("http://")).unwrap()
}

fn begin_post(gateway: &Gateway, method: &str, size_bytes: usize) -> TcpStream {
    let mut socket = connect(gateway);
    let head = format!(
        "POST /v1/{method} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {}\r\ncontent-length: {size_bytes}\r\n\r\n",
        gateway.owner_token()
    );
    socket.write_all(head.as_bytes()).unwrap();
    socket
}

#[tokio::test]
async fn large_requests_are_refused_unread_past_the_budget_and_those_that_stall_give_way() {
    let gateway = Gateway::started();
    let client = gateway.client().await;
    create(&client, "s").await;
    let mut stub = SessionServiceClient::new(gateway.channel().await);
    let mut refusal = async || {
        let request = bearing(&gateway.owner_token(), append("s", "tool", text(20 * KIB)));
        stub.append_message(request).await.err().map(|status| error_of(status).reason())
    };
    // Each counts twice, so eight of these take all of the 256 MiB.
    let mut stalled = Vec::new();
    while refusal().await != Some(Reason::Overloaded) {
        assert!(stalled.len() < 100, "nothing is refused");
        stalled.push(begin_post(&gateway, "SessionService/AppendMessage", 16 * MIB));
    }
    gateway.run(&["session", "append", "s", "a small command still gets through"]);
    until(async || refusal().await.is_none()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_crowd_of_large_requests_stays_within_the_budget() {
    let gateway = Gateway::started();
    let body = json!({"session_id": "absent", "message": {"role": "tool", "parts": [{"kind": "text", "text": text(15 * MIB)}]}});
    let body = body.to_string();
    let mut sockets = [(); 60].map(|()| begin_post(&gateway, "SessionService/AppendMessage", body.len()));
    let send = |socket: &mut TcpStream| {
        // A request that is refused need not be read to its end.
        socket.write_all(body.as_bytes()).ok();
        let mut status = [0; 12];
        socket.read_exact(&mut status).map_or(0, |()| str::from_utf8(&status[9..]).unwrap().parse().unwrap())
    };
    let statuses: Vec<u16> = std::thread::scope(|scope| {
        let threads = Vec::from_iter(sockets.iter_mut().map(|socket| scope.spawn(|| send(socket))));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    assert_memory_under(CAP_MIB + 256, gateway.peak_kib());
    assert!(statuses.contains(&404) && statuses.contains(&429), "{statuses:?}");
}

#[tokio::test]
async fn readers_of_events_that_stall_stay_within_the_budget() {
    let gateway = Gateway::started();
    let client = gateway.client().await;
    create(&client, "s").await;
    for _ in 0..250 {
        client.call(append("s", "tool", text(60 * KIB))).await.unwrap();
    }
    let before_kib = gateway.resident_kib().unwrap();
    let request = json!({"subscriptions": [{"stream": "session/s", "after_seq": 0}]}).to_string();
    let mut readers = Vec::new();
    for _ in 0..200 {
        let mut socket = begin_post(&gateway, "StreamService/Subscribe", request.len());
        socket.write_all(request.as_bytes()).unwrap();
        socket.read_exact(&mut [0; 12]).unwrap();
        readers.push(socket);
    }
    // The gateway has sent all that it will once it is idle for a second.
    until(async || {
        let before_s = gateway.cpu_s();
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        gateway.cpu_s() - before_s < 0.05
    })
    .await;
    assert_memory_under(256, gateway.resident_kib().map(|now_kib| now_kib.saturating_sub(before_kib)));
    client.call(append("s", "tool", text(MIB))).await.unwrap();
}

#[tokio::test]
async fn connections_are_refused_while_the_store_and_the_index_still_have_descriptors() {
    let mut gateway = Gateway::unstarted();
    gateway
        .file("limited", format!("#!/bin/sh\nulimit -n 256\nexec '{}' \"$@\"\n", gateway.binary.display()));
    gateway.binary = gateway.scratch().join("limited");
    std::fs::set_permissions(&gateway.binary, PermissionsExt::from_mode(0o755)).unwrap();
    until(async || gateway.command(&["--version"]).output().is_ok()).await;
    gateway.start();
    let client = gateway.client().await;
    create(&client, "s").await;
    let crowd = Vec::from_iter((0..300).map(|_| connect(&gateway)));
    until(async || gateway.log().contains("connection")).await;
    let client = client.retrying_for(std::time::Duration::ZERO);
    client.call(append("s", "user", format!("needle{}", " ".repeat(100_000)))).await.unwrap();
    let search = runstead_client::v1::DiscoverRequest { query: "needle".into(), ..Default::default() };
    assert_eq!(client.call(search).await.unwrap().hits.len(), 1);
    drop(crowd);
    gateway.run(&["status"]);
}

#[test]
fn a_search_is_answered_while_other_programs_keep_every_core_busy() {
    let gateway = Gateway::started();
    let message =
        |number: usize| json!({"role": "user", "content": format!("word{number} and more ").repeat(100)});
    gateway.file("chat.json", json!({"id": "s", "messages": list(2000, message)}).to_string());
    let is_done = AtomicBool::new(false);
    let found = std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    std::hint::spin_loop()
                }
            });
        }
        gateway.output(&["import", "chat.json"], b"");
        let found = gateway.output(&["session", "search", "word1999"], b"");
        is_done.store(true, Ordering::Relaxed);
        found
    });
    assert!(crate::helpers::holds(&found.stdout, "word1999"), "{}", String::from_utf8_lossy(&found.stderr));
}
