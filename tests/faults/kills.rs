//! Kills the gateway with SIGKILL again and again, while writers and subscribers use it. `KILL_ROUNDS` sets
//! how often.

use std::time::Duration;

use runstead_client::{
    Client,
    stubs::stream_service_client::StreamServiceClient,
    v1::{subscription::Start, *},
};

use super::{
    checkers::isolated,
    load::{self, Load},
};
use crate::{gateway::Gateway, helpers::*};

/// A subscription on a connection of its own, which nobody reads.
async fn stall(gateway: &Gateway, session_id: &str, after_seq: u64) -> tonic::Streaming<SubscribeResponse> {
    let request =
        bearing(&gateway.owner_token(), subscription(session_id, Some(Start::AfterSeq(after_seq)), false));
    StreamServiceClient::new(gateway.channel().await).subscribe(request).await.unwrap().into_inner()
}

#[tokio::test(flavor = "multi_thread")]
async fn every_guarantee_holds_through_repeated_kills() {
    let rounds = test_size("KILL_ROUNDS", 9) as u64;
    let mut gateway = Gateway::unstarted();
    gateway.configure("cache_mib = 4");
    gateway.start();
    let load = Load::start(async |_| gateway.client().await, Duration::ZERO).await;
    for round in 0..rounds {
        let _stalled = stall(&gateway, "pipelined-large", 0).await;
        load.advance().await;
        gateway.kill();
        if round % 3 == 0 {
            // And once more, somewhere in the middle of recovery.
            gateway.spawn();
            tokio::time::sleep(Duration::from_millis(5 + round * 13 % 120)).await;
            gateway.kill();
        }
        gateway.start();
    }
    let histories = load.finish().await;
    gateway.kill();
    gateway.run(&["verify"]);
    gateway.start();
    let client = gateway.client().await;
    load::check(histories, &client).await;
    outrun_a_stalled_subscriber(&gateway, &client).await;
}

pub async fn outrun_a_stalled_subscriber(gateway: &Gateway, client: &Client) {
    const MESSAGES: u64 = 2000;
    const MESSAGE_KIB: u64 = 60;
    create(client, "flood").await;
    let message = Some(Message {
        role: "tool".into(),
        parts: vec![Part::new(PartKind::Opaque, "x".repeat(MESSAGE_KIB as usize * 1024))],
        ..Default::default()
    });
    let flood = async |count| {
        for _ in 0..count {
            client
                .call(AppendMessageRequest { message: message.clone(), ..append("flood", "", "") })
                .await
                .unwrap();
        }
        let search = DiscoverRequest { query: "settled".into(), ..Default::default() };
        client.retrying_for(Duration::from_secs(300)).call(search).await.unwrap();
        gateway.resident_kib()
    };
    // The first part fills the caches.
    let before_kib = flood(MESSAGES / 4).await;
    let mut stalled = stall(gateway, "flood", 1 + MESSAGES / 4).await;
    let grown_kib = flood(MESSAGES)
        .await
        .zip(before_kib)
        .map(|(after_kib, before_kib)| after_kib.saturating_sub(before_kib));
    let mut next_seq = 2 + MESSAGES / 4;
    while next_seq < 2 + MESSAGES / 4 + MESSAGES {
        for record in frames(stalled.message().await.unwrap().unwrap()) {
            assert_eq!(<Record as prost::Message>::decode(record).unwrap().seq, next_seq);
            next_seq += 1;
        }
    }
    isolated(MESSAGES * MESSAGE_KIB, grown_kib, gateway.metric("runstead_log_fallbacks_total"));
}
