//! Full disks, on real file systems.

use runstead_client::v1::*;
use rustix::process::Signal;

use super::Mount;
use crate::{gateway::Gateway, helpers::*};

#[test]
fn with_less_free_space_than_the_reserve_writes_are_refused_and_reads_go_on() {
    let mut gateway = Gateway::started();
    gateway.run(&["session", "new", "--id", "s"]);
    gateway.run(&["session", "append", "s", "kept"]);
    gateway.kill();
    gateway.configure(&format!("disk_reserve_mib = {}", u32::MAX));
    gateway.start();
    gateway.refuses(&["session", "append", "s", "refused"], "the disk is full");
    assert_eq!(gateway.column(&["session", "replay", "s"], "text"), ["kept"]);
    assert_eq!(gateway.column(&["session", "search", "kept"], "id"), ["s"]);
    assert_eq!(
        (gateway.column(&["status"], "status"), gateway.http_get("/healthz", "").0),
        (vec!["read_only".into()], 503)
    );
    gateway.run(&["purge", "session/s"]);
}

#[tokio::test]
#[ignore = "needs root, to mount a small file system"]
async fn a_full_disk_refuses_writes_and_keeps_every_acknowledged_one() {
    let mut gateway = Gateway::unstarted();
    let _disk = Mount::new(&["-t", "tmpfs", "-o", "size=96m", "tmpfs"], &gateway.home);
    let filler = gateway.home.join("filler");
    let mut acknowledged = Vec::new();
    std::fs::write(&filler, vec![0; 24 << 20]).unwrap();
    gateway.start();
    let client = gateway.client().await;
    create(&client, "s").await;
    let error = loop {
        let text = format!("{} {}", acknowledged.len(), "x".repeat(acknowledged.len() * 7919 % 90_000));
        match client.call(append("s", "tool", &text)).await {
            Ok(_) => acknowledged.push(text),
            Err(error) => break error,
        }
    };
    assert!(error.reason() == Reason::DiskFull && acknowledged.len() > 50, "{error}");

    // Another program takes the last byte, and then the gateway is killed. Paused meanwhile, it cannot
    // give the space of its reserve file up to that program.
    let mut file = std::fs::File::options().append(true).open(&filler).unwrap();
    gateway.signal(Signal::STOP);
    std::io::copy(&mut std::io::repeat(0), &mut file).unwrap_err();
    gateway.signal(Signal::CONT);
    match reason(client.call(append("s", "user", "last")).await) {
        // Housekeeping has deleted the reserve file, which makes room again.
        None if !gateway.home.join("store/reserve").exists() => acknowledged.push("last".to_owned()),
        refusal => assert_eq!(refusal, Some(Reason::DiskFull)),
    }
    gateway.kill();
    gateway.start();
    assert!(texts(&client, "s").await == acknowledged);
    file.set_len(0).unwrap();
    client.call(append("s", "user", "there is room again")).await.unwrap();
    assert_eq!(gateway.column(&["session", "search", "room again"], "id"), ["s"]);
    gateway.run(&["verify"]);
}
