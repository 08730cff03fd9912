//! `runstead serve`: starting, configuration, TLS, health, metrics and stopping.

use std::os::unix::fs::PermissionsExt;

use futures::StreamExt;
use runstead_client::{error_of, stubs::stream_service_client::StreamServiceClient};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

use crate::{gateway::Gateway, helpers::*};

#[test]
fn a_second_serve_or_a_newer_sled_store_says_so_and_touches_nothing() {
    let mut gateway = Gateway::unstarted();
    gateway.refuses(&["session", "list"], "start one with `runstead serve`");
    gateway.start();
    // Once search has answered, the first gateway has nothing left to write.
    gateway.run(&["session", "search", "anything"]);
    let before = files(&gateway.home);
    gateway.refuses(&["serve", "--listen", "127.0.0.1:0"], "in use by another runstead");
    assert!(files(&gateway.home) == before);
    gateway.run(&["status"]);
    gateway.kill();
    gateway.refuses(&["status"], "start one with `runstead serve`");

    let format = gateway.home.join("store/format");
    std::fs::write(&format, std::fs::read_to_string(&format).unwrap().replace("store 2", "store 3")).unwrap();
    let before = files(&gateway.home);
    for command in [&["serve", "--listen", "127.0.0.1:0"][..], &["verify"]] {
        gateway.refuses(command, "format version 3, newer than the 2");
    }
    assert!(files(&gateway.home) == before);
}

#[test]
fn on_sled_the_owners_token_is_private_lasts_and_is_replaced_when_lost() {
    let mut gateway = Gateway::started();
    let first = gateway.owner_token();
    let file = gateway.home.join("owner.token");
    let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&file), mode(&gateway.home)), (0o600, 0o700));
    gateway.stop();
    gateway.start();
    assert_eq!(gateway.owner_token(), first);
    gateway.stop();
    std::fs::remove_file(file).unwrap();
    gateway.start();
    assert_eq!(
        [gateway.owner_token(), first].map(|token| gateway.http_get("/metrics", &token).0),
        [200, 401]
    );
}

#[test]
fn the_configuration_is_checked_before_anything_starts() {
    let gateway = Gateway::unstarted();
    gateway.refuses(&["serve", "--listen", "0.0.0.0:0"], "--insecure");
    gateway.refuses(&["serve", "--listen", "7411"], "write one like 127.0.0.1:7411");
    assert!(!gateway.home.exists());
    gateway.configure("cache_mib = 8\nlisen = \"x\"\n");
    gateway.refuses(&["serve"], "unknown field `lisen`");
    gateway.configure("\u{FEFF}# saved on Windows\r\ncache_mib = 8\r\n");
    assert_eq!(gateway.json(&["config", "local"])[0]["config"]["cache_mib"], 8);
}

#[test]
fn tls_serves_those_who_trust_its_certificate() {
    let mut gateway = Gateway::unstarted();
    let host = gateway.address.split(':').next().unwrap().to_owned();
    let [own, other] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed([host.clone(), "localhost".into()]).unwrap());
    gateway.configure("[tls]\ncertificate = \"../own.pem\"\nkey = \"../own.key\"\n");
    gateway.file("own.pem", own.cert.pem());
    gateway.file("other.pem", other.cert.pem());
    gateway.file("own.key", other.signing_key.serialize_pem());
    gateway.refuses(&["serve"], "cannot serve TLS");
    gateway.file("own.key", own.signing_key.serialize_pem());
    gateway.start();
    assert!(gateway.address.starts_with("https://"));
    gateway.run(&["session", "new"]);
    gateway.environment =
        vec![("RUNSTEAD_ADDR", gateway.address.clone().into()), ("RUNSTEAD_CA_FILE", "own.pem".into())];
    assert_eq!(gateway.json(&["session", "list"]).len(), 1);
    gateway.environment[1].1 = "other.pem".into();
    gateway.refuses(&["status"], "RUNSTEAD_CA_FILE");
    gateway.environment[0].1 = gateway.address.replace("https://", "").into();
    gateway.refuses(&["status"], "begin its address with https://");
}

#[tokio::test]
async fn health_needs_no_token_and_metrics_count_what_happens() {
    let gateway = Gateway::started();
    let health =
        HealthClient::new(gateway.channel().await).check(HealthCheckRequest::default()).await.unwrap();
    assert_eq!(
        (
            health.into_inner().status(),
            gateway.http_get("/healthz", "").0,
            gateway.http_get("/metrics", "").0
        ),
        (ServingStatus::Serving, 200, 401)
    );
    let client = gateway.client().await;
    let records = gateway.metric("runstead_records_total");
    create(&client, "s").await;
    client.call(append("absent", "user", "hi")).await.unwrap_err();
    assert_eq!(gateway.metric("runstead_records_total"), records + 1.0);
    assert_eq!(
        gateway.metric(
            r#"runstead_calls_total{route="/runstead.v1.SessionService/AppendMessage",code="NotFound"}"#
        ),
        1.0
    );
    let mut idle = client.follow("session/s");
    idle.next().await;
    assert_eq!(gateway.metric("runstead_subscriptions"), 1.0);
    drop(idle);
    until(async || gateway.metric("runstead_subscriptions") == 0.0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stop_ends_open_streams_and_does_not_wait_for_a_stalled_one() {
    let mut gateway = Gateway::unstarted();
    gateway.configure("shutdown_grace_ms = 1000");
    gateway.start();
    let client = gateway.client().await;
    create(&client, "s").await;
    let open = async || {
        let request = bearing(&gateway.owner_token(), subscription("s", None, false));
        StreamServiceClient::new(gateway.channel().await).subscribe(request).await.unwrap().into_inner()
    };
    let _stalled = open().await;
    for _ in 0..100 {
        client.call(append("s", "tool", "x".repeat(60_000))).await.unwrap();
    }
    let reading =
        tokio::spawn(open().await.filter_map(async |response| response.err()).boxed().into_future());
    gateway.stop();
    let error = error_of(reading.await.unwrap().0.unwrap());
    assert!(error.is_transient() && error.message.contains("stopping"), "{error}");
    assert!(gateway.log().contains("outlasted the grace period"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_store_is_served_alike_by_one_thread_and_by_several() {
    let mut gateway = Gateway::unstarted();
    gateway.refuses(&["serve", "--threads", "0"], "not in 1..=1024");
    for threads in ["1", "3"] {
        gateway.flags = vec!["--threads", threads];
        gateway.start();
        let client = gateway.client().await;
        if threads == "1" {
            create(&client, "s").await;
        }
        client.call(append("s", "user", threads)).await.unwrap();
        gateway.stop();
    }
    gateway.start();
    assert_eq!(texts(&gateway.client().await, "s").await, ["1", "3"]);
}
