//! JSON over HTTP.

use runstead_client::v1::*;
use serde_json::{Value, json};

use crate::{gateway::Gateway, helpers::*};

#[derive(Default, Debug)]
pub struct Event {
    pub name: String,
    pub id: String,
    pub data: Value,
}

impl Event {
    pub fn seqs(&self) -> Vec<u64> {
        self.data["frames"]["records"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|record| record["seq"].as_u64().unwrap())
            .collect()
    }
}

/// Parses the complete server-sent events of a response that may have been cut off.
pub fn events(text: &str) -> Vec<Event> {
    let event = |lines: &str| {
        let field = |name: &str| {
            lines.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().to_owned()
        };
        Some(Event {
            name: field("event: "),
            id: field("id: "),
            data: serde_json::from_str(&field("data: ")).ok()?,
        })
    };
    text.split_inclusive("\n\n").filter(|lines| lines.ends_with("\n\n")).filter_map(event).collect()
}

impl Gateway {
    pub fn posting(&self, token: &str, path: &str, body: impl ToString) -> reqwest::RequestBuilder {
        web_client().post(format!("{}{path}", self.address)).bearer_auth(token).body(body.to_string())
    }

    async fn post(&self, method: &str, body: impl ToString) -> (u16, Value) {
        answer(self.posting(&self.owner_token(), &format!("/v1/{method}"), body)).await
    }

    async fn stream(&self, method: &str, body: impl ToString, last_id: &str) -> Vec<Event> {
        let request = self
            .posting(&self.owner_token(), &format!("/v1/{method}"), body)
            .header("last-event-id", last_id);
        events(&request.send().await.unwrap().text().await.unwrap())
    }
}

pub async fn answer(request: reqwest::RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), serde_json::from_str(&response.text().await.unwrap()).unwrap_or_default())
}

#[tokio::test]
async fn a_call_takes_either_spelling_and_has_the_receipts_and_errors_of_grpc() {
    let gateway = Gateway::started();
    let create = json!({"options": {"commandId": "once"}, "spec": {"title": "x", "priority": "-5", "setup": {"workspace": "WORKSPACE_KIND_SCRATCH"}}});
    let (status, created) = gateway.post("TaskService/CreateTask", format!("\u{FEFF}{create:#}\r\n")).await;
    assert_eq!(
        json!([status, created["task"]["status"], created["task"]["priority"], created["existing"]]),
        json!([200, "ready", -5, false])
    );
    assert_eq!(gateway.post("TaskService/CreateTask", create).await.1["receipt"]["repeat"], true);

    let refusal = gateway
        .client()
        .await
        .call(GetSessionRequest { session_id: "absent".into(), at_seq: None })
        .await
        .unwrap_err();
    let expected = json!({"error": {"reason": "not_found", "message": refusal.message, "value": "absent"}});
    assert_eq!(
        gateway.post("SessionService/GetSession", json!({"session_id": "absent"})).await,
        (404, expected)
    );
    let bad = [
        (
            "SessionService/CreateSession",
            r#"{"titel": "x"}"#.to_owned(),
            "unknown field \"titel\"; CreateSessionRequest has session_id",
        ),
        ("SessionService/CreateSession", r#"{"title": 1}"#.into(), "title: expected a string"),
        ("SessionService/CreateSession", "{\n\"title\": }".into(), "line 2"),
        ("SessionService/CreateSession", "[".repeat(100_000), "recursion limit"),
        ("SessionService/CreateSession", format!("[{}0]", "0,".repeat(2_000_000)), "values"),
        (
            "TaskService/ListTasks",
            r#"{"statuses": ["redy"]}"#.into(),
            "statuses: expected one of triage, todo",
        ),
        (
            "LibraryService/GetGraph",
            r#"{"name": "a", "workflow_id": "b"}"#.into(),
            "only one of name and workflow_id",
        ),
        ("StreamService/Subscribe", r#"{"subscriptions": [7]}"#.into(), "expected an object"),
        ("SessionService/WatchSessions", "7".into(), "expected an object"),
        (
            "BlobService/PutBlob",
            "{\"scope\": {\"profile\": \"default\"}}\n{\"data\": \"?\"}".into(),
            "data: expected base64",
        ),
        ("SessionService/Nothing", String::new(), "no method"),
    ];
    for (method, body, saying) in bad {
        let (status, refusal) = gateway.post(method, body).await;
        assert!(
            [400, 404].contains(&status) && refusal["error"]["message"].as_str().unwrap().contains(saying),
            "{method}: {refusal}"
        );
    }
    assert!(gateway.json(&["session", "list"]).is_empty());
    assert_eq!(gateway.http_get("/v1/SessionService/CreateSession", &gateway.owner_token()).0, 400);
}

#[tokio::test]
async fn requests_stream_as_lines_and_several_streams_resume_by_one_event_id() {
    let gateway = Gateway::started();
    let client = gateway.client().await;
    let (_, stored) = gateway
        .post(
            "BlobService/PutBlob",
            "{\"scope\": {\"profile\": \"default\"}, \"data\": \"YQ==\"}\r\n\n{\"data\": \"Yg==\"}",
        )
        .await;
    let read = gateway
        .stream(
            "BlobService/GetBlob",
            json!({"scope": {"profile": "default"}, "sha256": stored["blob"]["sha256"]}),
            "",
        )
        .await;
    assert_eq!((&read[0].data["data"], &*read[1].name), (&json!("YWI="), "end"));

    futures::future::join_all(["a", "b"].map(|id| create(&client, id))).await;
    let both = json!({"subscriptions": [{"stream": "session/a"}, {"stream": "session/b", "afterSeq": 0}], "no_follow": true});
    let last_id = gateway
        .stream("StreamService/Subscribe", &both, "")
        .await
        .into_iter()
        .rfind(|event| !event.id.is_empty())
        .unwrap()
        .id;
    let command = |counter: u64, id: &str| json!({"producer_id": "p", "commands": [{"counter": counter, "append_message": {"session_id": id, "message": {"role": "user"}}}]});
    gateway
        .stream("SessionService/Pipeline", format!("{}\n{}\n", command(1, "a"), command(2, "b")), "")
        .await;
    let rest = gateway.stream("StreamService/Subscribe", &both, &last_id).await;
    assert!(rest.iter().all(|event| event.data["snapshot"].is_null()));
    assert_eq!(rest.iter().flat_map(Event::seqs).collect::<Vec<_>>(), [2, 2]);
    let swapped = last_id.split(',').rev().collect::<Vec<_>>().join(",");
    let refused = gateway
        .posting(&gateway.owner_token(), "/v1/StreamService/Subscribe", both)
        .header("last-event-id", swapped);
    assert_eq!(answer(refused).await.1["error"]["reason"], "cursor_invalid");
}

#[tokio::test]
async fn a_feed_opens_with_get_and_ends_with_an_error_when_its_token_is_revoked() {
    let gateway = Gateway::started();
    let token = gateway.run(&["token", "create", "page"]);
    let feed = web_client()
        .get(format!("{}/v1/SessionService/WatchSessions?request=%7B%7D", gateway.address))
        .bearer_auth(token)
        .send()
        .await
        .unwrap();
    gateway.run(&["token", "revoke", "page"]);
    let last = events(&feed.text().await.unwrap()).pop().unwrap();
    assert_eq!((&*last.name, &last.data["error"]["reason"]), ("error", &json!("token_invalid")));
}

#[tokio::test]
async fn a_foreign_host_or_origin_is_refused() {
    let mut gateway = Gateway::unstarted();
    gateway.configure("host_names = [\"agents.test\"]");
    gateway.start();
    let cases = [
        ("host", "localhost:1", true),
        ("host", "Agents.test", true),
        ("origin", &gateway.address, true),
        ("origin", "https://agents.test", true),
        ("host", "other.test", false),
        ("host", "localhost.other.test", false),
        ("host", "192.0.2.1", false),
        ("origin", "https://other.test", false),
        ("origin", "http://localhost:1", false),
        ("origin", "null", false),
    ];
    for (name, value, is_own) in cases {
        for path in ["/v1/AdminService/GetStatus", "/mcp"] {
            let (status, body) =
                answer(gateway.posting(&gateway.owner_token(), path, "").header(name, value)).await;
            assert_eq!(status != 403, is_own, "{name}: {value} gave {body}");
        }
    }
}
