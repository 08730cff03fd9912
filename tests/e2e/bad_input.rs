//! Mistaken, oversized and hostile input to sessions, through gRPC and the command line.

use futures::TryStreamExt;
use runstead_client::{
    error_of,
    stubs::{
        blob_service_client::BlobServiceClient, session_service_client::SessionServiceClient,
        stream_service_client::StreamServiceClient,
    },
    v1::{subscription::Start, *},
};
use runstead_proto::limits::REQUEST_BYTES;
use tonic::Code;

use crate::{gateway::Gateway, helpers::*};

#[tokio::test]
async fn each_mistake_has_its_own_error_and_changes_nothing() {
    let mut gateway = Gateway::started();
    let client = gateway.client().await;
    let token = gateway.owner_token();
    create(&client, "s").await;
    let mut stub = SessionServiceClient::new(gateway.channel().await);
    let stale = Some(CommandOptions { command_id: String::new(), expected_seq: Some(5) });
    for (request, code, reason, value) in [
        (bearing(&token, append("nobody", "user", "hi")), Code::NotFound, Reason::NotFound, "nobody"),
        (
            bearing(&token, append("s", "wizard", "hi")),
            Code::InvalidArgument,
            Reason::InvalidArgument,
            "wizard",
        ),
        (
            bearing(&token, append(&"x".repeat(9000), "user", "hi")),
            Code::InvalidArgument,
            Reason::TooLarge,
            "9000",
        ),
        (
            bearing(&token, AppendMessageRequest { options: stale, ..append("s", "user", "hi") }),
            Code::Aborted,
            Reason::SeqMismatch,
            "1",
        ),
        (bearing(&token, append("s", "user", "x".repeat(17 << 20))), Code::OutOfRange, Reason::TooLarge, ""),
        (bearing("rst_wrong", append("s", "user", "hi")), Code::Unauthenticated, Reason::TokenInvalid, ""),
        (tonic::Request::new(append("s", "user", "hi")), Code::Unauthenticated, Reason::TokenMissing, ""),
    ] {
        let status = stub.append_message(request).await.unwrap_err();
        let found_code = status.code();
        let error = error_of(status);
        assert_eq!((found_code, error.reason(), error.value.as_str()), (code, reason, value), "{error}");
    }
    assert_eq!(
        reason(client.call(append("s", &"\u{10FFFF}".repeat(50_000), "hi")).await),
        Some(Reason::InvalidArgument)
    );
    assert_eq!(reason(client.call(append("s", "tool", "x".repeat(65 << 20))).await), Some(Reason::TooLarge));
    let oversized = gateway.output(&["session", "append", "s", "-"], &vec![b'x'; 65 << 20]);
    assert!(!oversized.status.success() && holds(&oversized.stderr, "64 MiB"));
    gateway.refuses(&["session", "replay", "nobody"], "no session \"nobody\"");
    gateway.refuses(&["session", "replay", "s", "--at", "9"], "ends at 1");
    gateway.refuses(&["watch", "session/s", "--after", "9"], "ends at 1");
    gateway.refuses(&["watch", "session/s", "--cursor", "abc"], "is not a cursor");
    gateway.refuses(&["watch", "thing/s"], "write session/ID");
    gateway.refuses(&["session", "new", "--profile", "absent"], "no profile \"absent\"");
    gateway.refuses(&["session", "append", "s", "--rol=assistant"], "is not a flag");
    gateway.refuses(&["session", "append", "session/s", ""], "is empty");
    gateway.refuses(&["session", "replay", "s", "--around", "99"], "no message 99");
    gateway.refuses(&["purge", "s"], "write it in full");
    gateway.refuses(&["session", "new", "--id", "s"], "already a session");
    gateway.refuses(&["config", "set", "turn.lease_ms", "soon"], "milliseconds");
    assert_eq!(
        (replay(&client, "s", Start::AfterSeq(0)).await.unwrap().len(), gateway.blobs().len()),
        (1, 0)
    );
    gateway.environment.push(("RUNSTEAD_TOKEN", "rst_wrong".into()));
    gateway.refuses(&["status"], "unknown or revoked");
}

#[tokio::test]
async fn a_ten_mebibyte_result_is_ordinary_for_a_client_with_default_limits() {
    let gateway = Gateway::started();
    let client = gateway.client().await;
    let token = gateway.owner_token();
    let channel = gateway.channel().await;
    create(&client, "s").await;
    let mut streams = StreamServiceClient::new(channel.clone());
    let mut live = streams
        .subscribe(bearing(&token, subscription("s", Some(Start::AfterSeq(1)), false)))
        .await
        .unwrap()
        .into_inner();
    let result = format!("{} end", "=".repeat(1000).replace('=', "0123456789").repeat(1049));
    SessionServiceClient::new(channel.clone())
        .append_message(bearing(&token, append("s", "tool", &result)))
        .await
        .unwrap();
    assert!(
        gateway
            .output(&["session", "append", "s", "--role", "tool", "-"], result.as_bytes())
            .status
            .success()
    );

    live.message().await.unwrap();
    let record: Record =
        prost::Message::decode(frames(live.message().await.unwrap().unwrap()).remove(0)).unwrap();
    let scope = Some(BlobScope { kind: Some(blob_scope::Kind::Stream("session/s".into())) });
    let request = GetBlobRequest { scope, sha256: record.blobs()[0].sha256.clone() };
    let chunks =
        BlobServiceClient::new(channel).get_blob(bearing(&token, request)).await.unwrap().into_inner();
    assert!(chunks.map_ok(|chunk| chunk.data.to_vec()).try_concat().await.unwrap() == result.as_bytes());
    assert!(
        texts(&client, "s").await == [result.as_str(); 2]
            && gateway.run(&["session", "replay", "s"]).ends_with(&result)
    );

    // An unfinished reply of that order is live state, and its snapshot comes in pages.
    let epoch = client
        .call(BeginTurnRequest { session_id: "s".into(), lease_ms: 600_000, ..Default::default() })
        .await
        .unwrap()
        .epoch;
    client
        .call(AppendReplyRequest {
            session_id: "s".into(),
            epoch,
            text: "€".repeat(2 << 20),
            ..Default::default()
        })
        .await
        .unwrap();
    let state = client.get(GetRequest { stream: "session/s".into(), at_seq: None }).await.unwrap();
    assert_eq!(state.rows()["reply/text"].text.len(), 6 << 20);
}

#[test]
fn escape_codes_print_as_text_everywhere() {
    const HOSTILE: &str = "spy\u{1b}]0;title\u{7}\u{1b}[2J\u{9b}31m\u{202e}\r\u{8}end";
    let mut gateway = Gateway::started();
    gateway
        .run(&["session", "new", "--id", "s", "--title", HOSTILE, "--source", HOSTILE, "--system", HOSTILE]);
    gateway.run(&["session", "append", "s", "--role", "tool", "--tool-name", HOSTILE, HOSTILE]);
    gateway.run(&["session", "ask", "s", HOSTILE, "--choice", HOSTILE]);
    gateway.run(&["session", "request-approval", "s", HOSTILE]);
    gateway.run(&["session", "todos", "s", "--set", HOSTILE, "--content", HOSTILE]);
    gateway.run(&["profile", "allow", "default", HOSTILE]);
    assert!(
        gateway
            .run(&["session", "replay", "s"])
            .ends_with(r"spy\x1b]0;title\x07\x1b[2J\x9b31m\u{202e}\x0d\x08end")
    );
    assert_eq!(gateway.column(&["session", "replay", "s"], "text"), [HOSTILE]);
    // With colour on, nothing is stripped on the way out, as on a terminal.
    gateway.environment.push(("CLICOLOR_FORCE", "1".into()));
    let commands = [
        "session replay s",
        "session list",
        "session show s",
        "session search spy",
        "session todos s",
        "session export s",
        "session export s --format markdown",
        "inbox",
        "watch session/s --no-follow",
        "watch session/s --snapshot --no-follow",
        "profile show default",
    ];
    for command in commands.into_iter().flat_map(|command| [command.to_owned(), format!("{command} --json")])
    {
        let printed = gateway.run(&command.split(' ').collect::<Vec<_>>());
        let own_styles = ["0", "1", "2", "32", "33", "36"]
            .iter()
            .fold(printed.clone(), |text, code| text.replace(&format!("\u{1b}[{code}m"), ""));
        assert!(
            printed.contains("spy")
                && !own_styles.contains(|c: char| c == '\u{202e}' || (c.is_control() && c != '\n')),
            "{command}: {printed:?}"
        );
    }
}

#[tokio::test]
async fn every_service_reads_a_request_of_16_mib_and_no_more() {
    let gateway = Gateway::started();
    let mut services = std::collections::BTreeSet::new();
    for method in crate::probes::methods() {
        if method.is_client_streaming() || !services.insert(method.parent_service().name().to_owned()) {
            continue;
        }
        for (size_bytes, is_read) in [(REQUEST_BYTES, true), (REQUEST_BYTES + 1, false)] {
            // One field that no request has: two bytes of tag, four of length, and then padding.
            let mut request = Vec::new();
            prost::encoding::bytes::encode(2000, &vec![0_u8; size_bytes - 6], &mut request);
            assert_eq!(request.len(), size_bytes);
            let outcome =
                crate::probes::call_encoded(&gateway, &gateway.owner_token(), &method, request).await;
            assert_eq!(
                reason(outcome) != Some(Reason::TooLarge),
                is_read,
                "{} with {size_bytes} bytes",
                method.name()
            );
        }
    }
    assert!(services.len() >= 15, "{services:?}");
}
