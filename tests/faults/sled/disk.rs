//! Full disks and power cuts, on real file systems.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use runstead_client::v1::*;

use crate::{gateway::Gateway, helpers::*};

fn run(program: &str, arguments: &[&str]) {
    assert!(Command::new(program).args(arguments).status().unwrap().success(), "{program} {arguments:?}");
}

struct Mount(PathBuf);

impl Mount {
    fn new(arguments: &[&str], at: &Path) -> Self {
        std::fs::create_dir_all(at).unwrap();
        run("mount", &[arguments, &[at.to_str().unwrap()]].concat());
        Self(at.to_owned())
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        drop(Command::new("umount").arg("--lazy").arg(&self.0).status());
    }
}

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
    let (filler, mut acknowledged) = (gateway.home.join("filler"), Vec::new());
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

    // Another program takes the last byte, and then the gateway is killed.
    let mut file = std::fs::File::options().append(true).open(&filler).unwrap();
    std::io::copy(&mut std::io::repeat(0), &mut file).unwrap_err();
    assert_eq!(reason(client.call(append("s", "user", "refused")).await), Some(Reason::DiskFull));
    gateway.kill();
    gateway.start();
    assert!(texts(&client, "s").await == acknowledged);
    file.set_len(0).unwrap();
    client.call(append("s", "user", "there is room again")).await.unwrap();
    assert_eq!(gateway.column(&["session", "search", "room again"], "id"), ["s"]);
    gateway.run(&["verify"]);
}

/// Copies an ext4 image from under a mounted file system, which leaves out whatever the kernel had not
/// sent to the device, and gives whether all that was acknowledged is in the copy.
async fn survives_a_power_cut(drops_the_sync: bool) -> bool {
    let mut gateway = Gateway::unstarted();
    let [image, copy] =
        ["disk.img", "copy.img"].map(|name| gateway.scratch().join(name).display().to_string());
    std::fs::File::create(&image).unwrap().set_len(256 << 20).unwrap();
    run("mkfs.ext4", &["-q", &image]);
    let _disk = Mount::new(&["-o", "loop,commit=600", &image], &gateway.home);
    // Syncs of the search index would take the log's writes along by chance.
    let index = gateway.scratch().join("index");
    let _index = Mount::new(&["-t", "tmpfs", "tmpfs"], &index);
    let _bound = Mount::new(&["--bind", index.to_str().unwrap()], &gateway.home.join("search"));
    if drops_the_sync {
        gateway.preload_shim();
        gateway.environment.push(("SHIM_DROP", "1".into()));
    }
    gateway.start();
    let client = gateway.client().await;
    create(&client, "s").await;
    let acknowledged: Vec<_> =
        (0..100).map(|number| format!("{number} {}", "x".repeat(number * 7919 % 90_000))).collect();
    for text in &acknowledged {
        client.call(append("s", "tool", text)).await.unwrap();
    }
    gateway.kill();
    run("cp", &["--sparse=always", &image, &copy]);

    let mut after = Gateway::unstarted();
    let _copy = Mount::new(&["-o", "loop", &copy], &after.home);
    let verified = after.output(&["verify", "--json"], b"");
    let is_whole = verified.status.success() && holds(&verified.stdout, "\"record_count\":103");
    if is_whole {
        after.start();
        assert!(texts(&after.client().await, "s").await == acknowledged);
    }
    is_whole
}

#[tokio::test]
#[ignore = "needs root, to mount a loop device"]
async fn a_power_cut_loses_nothing_unless_the_sync_is_removed() {
    assert_eq!((survives_a_power_cut(false).await, survives_a_power_cut(true).await), (true, false));
}
