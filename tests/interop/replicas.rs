//! The Rust, Python and TypeScript replicas, given the same frames, must hold the same rows.
//!
//! The frames are recorded from a real gateway. The Rust replica takes them first, and must end with the rows
//! that the gateway's `Get` returns. The frames then go to a file, each with what the Rust replica held after
//! it. A script for each other language gives them to its own replica, and compares after every frame.

use std::{path::Path, process::Command};

use futures::TryStreamExt;
use prost::{Message as _, Name};
use runstead_client::{
    Client, Replica,
    v1::{row_change::Operation, subscribe_response::Kind, subscription::Start, *},
};
use runstead_proto::{
    Frames,
    json::{Defaults, to_json},
};
use serde_json::{Value, json};

use super::{interop_file, printed_by, python};
use crate::{
    fixtures::Release,
    gateway::Gateway,
    helpers::{append, create},
};

const SESSION: &str = "chat";
const STREAM: &str = "session/chat";

/// Characters of two, three and four bytes, a combining accent, and what could be taken for a line's end or a
/// byte-order mark. Offsets count UTF-8 bytes, which is the native length of a string only in Rust.
const AWKWARD_TEXTS: [&str; 4] = ["café ", "満潮 ", "🌊 e\u{301} ", "\u{FEFF}\u{2028}\r\n\n\"\\"];

/// A snapshot page has about 256 KiB, so this many characters of three bytes fill several.
const LONG_TEXT_CHARACTERS: usize = 240_000;

type Recording = Vec<SubscribeResponse>;

/// All that a subscription gets until it has caught up. With no `start`, that is a snapshot.
async fn record(client: &Client, stream: &str, start: Option<Start>) -> Recording {
    let subscriptions = vec![Subscription { stream: stream.into(), start }];
    client.subscribe(SubscribeRequest { subscriptions, no_follow: true }).try_collect().await.unwrap()
}

fn records_of(recording: &[SubscribeResponse]) -> Vec<Record> {
    let mut records = Vec::new();
    for response in recording {
        if let Some(Kind::Frames(frames)) = &response.kind {
            records.extend(frames.decoded().map(Result::unwrap));
        }
    }
    records
}

/// A response for each record, since the gateway may cut a commit between any two of its records.
fn one_by_one(records: &[Record]) -> Recording {
    let response = |record: &Record| SubscribeResponse {
        stream: STREAM.into(),
        kind: Some(Kind::Frames(Frames { records: vec![record.encode_to_vec().into()] })),
        cursor: String::new(),
    };
    records.iter().map(response).collect()
}

/// A message as Python gets it, in protobuf, and as the dashboard gets it, in JSON.
fn in_both_encodings(message: &impl Name) -> Value {
    json!({"protobuf": hex::encode(message.encode_to_vec()), "json": to_json(message, Defaults::Keep)})
}

fn state_of(replica: &Replica) -> SnapshotPage {
    SnapshotPage {
        seq: replica.seq(),
        rows: replica.rows().values().cloned().collect(),
        ..Default::default()
    }
}

/// The cases for the scripts. Each has a `name` and `steps`. A step has a `response`, and with it the new
/// `state`, or `refused`, or neither if the state must stay as it was.
#[derive(Default)]
struct Cases(Vec<Value>);

impl Cases {
    /// Adds a case, and gives the Rust replica at its end, or the error with which that refused a response.
    fn add(&mut self, name: &str, recording: &[SubscribeResponse]) -> runstead_client::Result<Replica> {
        let mut replica = Replica::default();
        let mut steps = Vec::new();
        let mut outcome = Ok(());
        for response in recording {
            let before = state_of(&replica);
            outcome = replica.apply(response.clone());
            let after = state_of(&replica);
            let mut step = json!({"response": in_both_encodings(response)});
            if outcome.is_err() {
                step["refused"] = true.into();
                steps.push(step);
                break;
            }
            if after != before {
                step["state"] = in_both_encodings(&after);
            }
            steps.push(step);
        }
        self.0.push(json!({"name": name, "steps": steps}));
        outcome?;
        Ok(replica)
    }

    /// Adds frames that must lead to the rows that the gateway has at the same record.
    async fn add_sound(&mut self, client: &Client, name: &str, recording: &[SubscribeResponse]) -> Replica {
        let replica = self.add(name, recording).unwrap_or_else(|error| panic!("{name}: {error}"));
        let request = GetRequest { stream: recording[0].stream.clone(), at_seq: Some(replica.seq()) };
        assert!(client.get(request).await.unwrap().rows() == replica.rows(), "{name}");
        replica
    }

    /// Adds frames that every replica must refuse.
    fn add_damaged(&mut self, name: &str, recording: &[SubscribeResponse]) {
        let reason = self.add(name, recording).err().map(|error| error.reason());
        assert_eq!(reason, Some(Reason::Corrupt), "{name}");
    }

    /// Has the Python and the TypeScript replica go through every case.
    fn check_other_replicas(&self, gateway: &Gateway) {
        let file = gateway.scratch().join("cases.json");
        std::fs::write(&file, serde_json::to_vec(&self.0).unwrap()).unwrap();
        let mut node = Command::new("node");
        node.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("../gateway/web/tests/check-replica.js"));
        for mut script in [python(gateway, "client", &interop_file("check_replica.py")), node] {
            assert_eq!(printed_by(script.arg(&file)), format!("{} cases agree\n", self.0.len()));
        }
    }
}

/// One turn of a session, with snapshots from along the way.
struct RecordedTurn {
    /// From the middle of the reply, while a message is queued. Later records remove the rows of both.
    early_snapshot: Recording,
    /// In several pages.
    long_snapshot: Recording,
    /// What follows `long_snapshot` when its cursor is resumed: more appends, and then the end of the turn.
    after_long_snapshot: Recording,
    final_snapshot: Recording,
    /// Every record, from the first.
    history: Recording,
}

async fn record_a_turn(client: &Client) -> RecordedTurn {
    create(client, SESSION).await;
    let begin = BeginTurnRequest { session_id: SESSION.into(), lease_ms: 600_000, ..Default::default() };
    let epoch = client.call(begin).await.unwrap().epoch;
    // The reasoning and the text each get a record, so that one commit has several.
    let reply = async |text: &str| {
        let request = AppendReplyRequest {
            session_id: SESSION.into(),
            epoch,
            reasoning: "思考".into(),
            text: text.into(),
            ..Default::default()
        };
        client.call(request).await.unwrap();
    };
    for text in AWKWARD_TEXTS {
        reply(text).await;
    }
    assert!(client.call(append(SESSION, "user", "Und die Ebbe?")).await.unwrap().queued);
    let early_snapshot = record(client, STREAM, None).await;
    reply(&"€".repeat(LONG_TEXT_CHARACTERS)).await;
    let long_snapshot = record(client, STREAM, None).await;
    reply(&AWKWARD_TEXTS.concat()).await;
    client
        .call(FinishReplyRequest { session_id: SESSION.into(), epoch, ..Default::default() })
        .await
        .unwrap();
    client.call(EndTurnRequest { session_id: SESSION.into(), epoch, ..Default::default() }).await.unwrap();

    let cursor = long_snapshot.iter().rfind(|response| !response.cursor.is_empty()).unwrap().cursor.clone();
    RecordedTurn {
        early_snapshot,
        long_snapshot,
        after_long_snapshot: record(client, STREAM, Some(Start::Cursor(cursor))).await,
        final_snapshot: record(client, STREAM, None).await,
        history: record(client, STREAM, Some(Start::AfterSeq(0))).await,
    }
}

async fn add_sound_cases(cases: &mut Cases, client: &Client, turn: &RecordedTurn) {
    let early = cases.add_sound(client, "a snapshot in one page", &turn.early_snapshot).await;
    assert_eq!(early.rows()["reply/text"].text, AWKWARD_TEXTS.concat());

    let pages = turn.long_snapshot.iter().filter(|response| matches!(response.kind, Some(Kind::Snapshot(_))));
    assert!(pages.count() >= 3);
    let resumed = [&turn.long_snapshot[..], &turn.after_long_snapshot].concat();
    let ended = cases.add_sound(client, "a snapshot in pages, and the records after it", &resumed).await;
    assert!(!ended.rows().contains_key("reply/text"));

    let records = records_of(&turn.history);
    cases.add_sound(client, "the whole history", &turn.history).await;
    cases.add_sound(client, "the whole history, a record at a time", &one_by_one(&records)).await;

    // A reset is a snapshot that comes to a replica that has rows already. It replaces whatever was
    // unfinished.
    let next_record = &records[early.seq() as usize];
    assert!(!next_record.ends_commit);
    let half_a_commit = one_by_one(std::slice::from_ref(next_record));
    let reset = [&turn.early_snapshot[..], &half_a_commit, &resumed].concat();
    cases.add_sound(client, "a reset in the middle of a commit", &reset).await;
    let reset = [&turn.early_snapshot[..], &turn.long_snapshot[..1], &turn.final_snapshot].concat();
    cases.add_sound(client, "a reset in the middle of a snapshot", &reset).await;
}

fn add_damaged_cases(cases: &mut Cases, turn: &RecordedTurn) {
    let records = records_of(&turn.history);
    cases.add_damaged("a gap", &one_by_one(&[&records[..1], &records[2..]].concat()));
    cases.add_damaged("a repeat", &one_by_one(&[&records[..2], &records[1..]].concat()));
    cases.add_damaged("a repeated page", &[&turn.long_snapshot[..2], &turn.long_snapshot[1..]].concat());

    let stray_append = |key: &str, offset| Some(Operation::Append(TextAppend { key: key.into(), offset }));
    for (name, operation) in [
        ("an append at the wrong offset", stray_append("session", 1)),
        ("an append to no row", stray_append("absent", 0)),
        ("an unknown operation", None),
    ] {
        let mut damaged = records.clone();
        damaged[1].changes.push(RowChange { operation });
        cases.add_damaged(name, &one_by_one(&damaged));
    }
}

#[tokio::test]
#[ignore = "needs what tests/interop/run installs"]
async fn the_three_replicas_agree_on_snapshots_appends_removals_resets_and_damage() {
    let gateway = Gateway::started();
    let client = gateway.client().await;
    let turn = record_a_turn(&client).await;
    let mut cases = Cases::default();
    add_sound_cases(&mut cases, &client, &turn).await;
    add_damaged_cases(&mut cases, &turn);
    cases.check_other_replicas(&gateway);
}

/// A release's fixture has every kind of stream, and every type of event that the release knew.
#[tokio::test]
#[ignore = "needs what tests/interop/run installs"]
async fn the_three_replicas_agree_on_every_stream_that_a_release_stored() {
    for release in Release::all() {
        let mut gateway = Gateway::on_sled();
        release.unpack_for(&gateway);
        gateway.start();
        let client = gateway.client().await;
        let mut cases = Cases::default();
        for stream in release.stream_names() {
            let history = record(&client, stream, Some(Start::AfterSeq(0))).await;
            cases.add_sound(&client, stream, &history).await;
        }
        cases.check_other_replicas(&gateway);
    }
}
