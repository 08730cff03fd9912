//! What a gateway checks before it joins a cluster.

use super::*;
use crate::{gateway::VAULT_KEY, postgres::sql};

fn refuses_to_join(url: &str, environment: &[(&'static str, &str)], saying: &str) {
    let mut node = Gateway::on_sled();
    node.environment = environment.iter().map(|(name, value)| (*name, value.into())).collect();
    let output = node.output(&["serve", "--store", url, "--listen", &node.address], b"");
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && said.contains(saying) && !said.contains("hunter2"), "{said}");
}

const KEYED: [(&str, &str); 1] = [("RUNSTEAD_VAULT_KEY", VAULT_KEY)];

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_node_that_does_not_fit_the_database_refuses_to_start() {
    let server = Postgres::started();
    let url = server.url.replace("runstead@", "runstead:hunter2@");
    refuses_to_join("mysql://u:hunter2@localhost/db", &KEYED, "does not begin with postgres://");
    refuses_to_join(&format!("{url}?sslmode=sometimes"), &KEYED, "sslmode=sometimes");
    refuses_to_join(&format!("{url}_absent"), &KEYED, "\"postgres_absent\" does not exist");
    refuses_to_join(&url, &[], "needs the same RUNSTEAD_VAULT_KEY");
    refuses_to_join(&url, &KEYED, "RUNSTEAD_TOKEN must give its token");
    let [mut first] = nodes(&server).await;
    refuses_to_join(
        &url,
        &[("RUNSTEAD_VAULT_KEY", &"f".repeat(64))],
        "not the one that this database was set up with",
    );
    first.configure(&format!("store = {url:?}"));
    assert!(!first.run(&["config", "local"]).contains("hunter2"));
    first.refuses(&["serve", "--listen", &Gateway::on_sled().address], "in use by another runstead process");

    let mut twin = Gateway::node_of(&url);
    twin.configure(&format!("advertise = {:?}", first.address));
    twin.start();
    assert!(!first.exit_status().success() && first.log().contains("another node has started as"));
    sql(&server.url, "UPDATE runstead.log SET schema_version = 3");
    refuses_to_join(&url, &KEYED, "schema version 3, newer than");
    assert!(!twin.exit_status().success() && !twin.log().contains("hunter2"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn another_token_replaces_only_an_owner_that_was_revoked() {
    let server = Postgres::started();
    let [mut node] = nodes(&server).await;
    let mut restart_with = |token: &str| {
        node.stop();
        node.environment = vec![("RUNSTEAD_TOKEN", token.into())];
        node.start();
        let is_accepted = node.output(&["status"], b"").status.success();
        node.output(&["token", "revoke", "owner"], b"");
        is_accepted
    };
    assert_eq!(
        ["mistyped", SHARED_TOKEN, SHARED_TOKEN, "successor"].map(&mut restart_with),
        [false, true, false, true]
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn tls_protects_the_way_to_the_database_and_between_nodes() {
    let mut server = Postgres::unstarted();
    let host = server.url.split(['@', ':']).nth(2).unwrap().to_owned();
    let mut authority = rcgen::CertificateParams::default();
    authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, "authority");
    let authority =
        rcgen::CertifiedIssuer::self_signed(authority, rcgen::KeyPair::generate().unwrap()).unwrap();
    let key = rcgen::KeyPair::generate().unwrap();
    let stranger = rcgen::generate_simple_self_signed([host.clone()]).unwrap();
    server.file(
        "server.crt",
        &rcgen::CertificateParams::new([host]).unwrap().signed_by(&key, &authority).unwrap().pem(),
    );
    server.file("server.key", &key.serialize_pem());
    server.file("pg_hba.conf", "hostssl all all 127.0.0.0/8 trust");
    server.start(&["ssl=on"]);
    let trusting =
        |name, pem: String| format!("{}?sslrootcert={}", server.url, server.file(name, &pem).display());
    refuses_to_join(&format!("{}?sslmode=disable", server.url), &KEYED, "no encryption");
    refuses_to_join(
        &trusting("stranger.pem", stranger.cert.pem()),
        &KEYED,
        "name its authority with ?sslrootcert=FILE",
    );

    let mut nodes = [trusting("authority.pem", authority.pem()), format!("{}?sslmode=require", server.url)]
        .map(|url| Gateway::node_of(&url));
    for node in &mut nodes {
        let own =
            rcgen::generate_simple_self_signed([node.address.split(':').next().unwrap().to_owned()]).unwrap();
        node.file("own.pem", own.cert.pem());
        node.file("own.key", own.signing_key.serialize_pem());
        node.configure(&format!(
            "take_shards = {}\n[tls]\ncertificate = \"../own.pem\"\nkey = \"../own.key\"",
            !node.store_url.as_ref().unwrap().ends_with("require")
        ));
        node.start();
    }
    let id = nodes[1].run(&["session", "new"]);
    assert_eq!(nodes[0].column(&["session", "list"], "id"), [id]);
}
