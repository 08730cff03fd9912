//! Limits of sessions, messages, turns, prompts and todos.

use runstead_client::v1::Reason;

use super::*;
use crate::helpers::{append, reason};

async fn with_session() -> LimitTester {
    let tester = LimitTester::new();
    tester.call("Session/CreateSession", json!({"session_id": "s"})).await;
    tester
}

fn saying(text: &str) -> Value {
    json!({"role": "user", "parts": [{"kind": "text", "text": text}]})
}

#[tokio::test]
async fn limits_of_sessions_and_messages() {
    let mut tester = with_session().await;
    let create = "Session/CreateSession";
    tester.check_limit(200, create, |size| json!({"session_id": text(size)})).await;
    tester.check_limit(100, create, |size| json!({"title": "é".repeat(size)})).await;
    for label in ["source", "model", "key"] {
        tester.check_limit(KIB, create, |size| json!({label: text(size)})).await;
    }
    tester.check_limit_with_overhead(16 * KIB, create, |size| json!({"attributes": {"a": text(size)}})).await;
    for (size, is_blob) in [(4 * KIB, false), (4 * KIB + 1, true)] {
        let before = tester.gateway.blobs().len();
        tester.call(create, json!({"system_prompt": text(size)})).await;
        tester.expect((tester.gateway.blobs().len() > before) == is_blob, size);
    }

    let add = "Session/AppendMessage";
    let with = |key: &str, value: Value| {
        let mut message = json!({"role": "assistant", "parts": saying("Hello")["parts"]});
        message[key] = value;
        json!({"session_id": "s", "message": message})
    };
    let parts = |count, size| {
        with("parts", list(count, |number| json!({"kind": "text", "text": format!("{number:size$}")})))
    };
    tester.check_limit(512, add, |count| parts(count, 1)).await;
    let tool_call = |number| json!({"id": format!("c{number}"), "name": "tool"});
    tester.check_limit(512, add, |count| with("tool_calls", list(count, tool_call))).await;
    tester
        .check_limit(8 * KIB, add, |size| with("parts", json!([{"kind": "image", "url": text(size)}])))
        .await;
    tester
        .check_limit_with_overhead(16 * KIB, add, |size| with("attributes", json!({"a": text(size)})))
        .await;
    for (count, size, is_spilled) in
        [(1, 64_000, false), (1, 65_535, false), (1, 65_535 + 2, true), (5, 50_000, false), (5, 53_000, true)]
    {
        let before = tester.gateway.blobs().len();
        let part = |number: usize| json!({"kind": "text", "text": number.to_string().repeat(size)});
        tester.call(add, with("parts", list(count, part))).await;
        tester.expect((tester.gateway.blobs().len() > before) == is_spilled, format!("{count} of {size}"));
    }
    tester.finish();
}

#[tokio::test]
async fn limits_of_turns_prompts_and_todos() {
    let mut tester = with_session().await;
    tester.refuses(100, "Session/BeginTurn", json!({"session_id": "s", "lease_ms": 99})).await;
    tester
        .check_limit(30 * DAY_MS, "Session/BeginTurn", |ms| json!({"session_id": "s", "lease_ms": ms}))
        .await;
    tester
        .fill_to_limit(
            64,
            0,
            "Session/AppendMessage",
            |_| json!({"session_id": "s", "message": saying("More")}),
        )
        .await;

    let todos = |todos: Value| json!({"session_id": "s", "todos": todos});
    let todo = |id: String, content: String| json!({"id": id, "content": content, "status": "pending"});
    let set = "Session/SetTodos";
    tester
        .check_limit(256, set, |count| todos(list(count, |number| todo(number.to_string(), text(1)))))
        .await;
    tester.check_limit(200, set, |size| todos(json!([todo(text(size), text(1))]))).await;
    tester.check_limit(4000, set, |size| todos(json!([todo(text(1), "é".repeat(size))]))).await;

    let ask = "Session/Ask";
    let approve = "Session/RequestApproval";
    let asking = |questions: Value| json!({"session_id": "s", "questions": questions});
    tester.check_limit(5, ask, |count| asking(list(count, |_| json!({"text": "Why?"})))).await;
    tester.check_limit(20, ask, |count| asking(json!([{"text": "Why?", "choices": names(count)}]))).await;
    tester
        .check_limit(KIB, ask, |size| asking(json!([{"text": "Why?", "choices": [text(size), "no"]}])))
        .await;
    tester.check_limit(8 * KIB, ask, |size| asking(json!([{"text": text(size)}]))).await;
    let approval = |approval: Value| json!({"session_id": "s", "approval": approval});
    tester.check_limit(64 * KIB, approve, |size| approval(json!({"action": text(size)}))).await;
    tester
        .check_limit(8 * KIB, approve, |size| approval(json!({"action": "a", "description": text(size)})))
        .await;
    tester.check_limit(KIB, approve, |size| approval(json!({"action": "a", "pattern": text(size)}))).await;

    let answer = "Session/AnswerPrompt";
    let id = tester.call(ask, asking(json!([{"id": "q", "text": "Why?"}]))).await["prompt"]["id"].take();
    let answers = |size| json!([{"question_id": "q", "values": [text(size)]}]);
    tester
        .check_limit(
            8 * KIB,
            answer,
            |size| json!({"session_id": "s", "prompt_id": id, "answers": answers(size)}),
        )
        .await;
    let id = tester.call(approve, approval(json!({"action": "a"}))).await["prompt"]["id"].take();
    let denial = |size| json!({"session_id": "s", "prompt_id": id, "choice": "deny", "comment": text(size)});
    tester.check_limit(8 * KIB, answer, denial).await;
    tester.fill_to_limit(32, 7, ask, |_| asking(json!([{"text": "Why?"}]))).await;
    tester.finish();
}

#[tokio::test]
#[ignore = "slow unoptimised"]
async fn limits_of_the_largest_things_in_a_session() {
    let mut tester = with_session().await;
    let client = tester.gateway.client().await;
    for (size, refusal) in [(64 * MIB + 1, Some(Reason::TooLarge)), (64 * MIB - KIB, None)] {
        tester.expect(reason(client.call(append("s", "tool", text(size))).await) == refusal, size);
    }
    let session = |more: Value| {
        let mut request = more;
        request["session_id"] = "s".into();
        request
    };
    for number in 0..=256 {
        let approval = json!({"approval": {"action": "a", "pattern": format!("p{number}")}});
        let id = tester.call("Session/RequestApproval", session(approval)).await["prompt"]["id"].take();
        let answer = session(json!({"prompt_id": id, "choice": "session"}));
        if number == 256 {
            tester.refuses(256, "Session/AnswerPrompt", answer).await;
        } else {
            tester.call("Session/AnswerPrompt", answer).await;
        }
    }
    for number in 0..=2048 {
        let added =
            tester.call_many(2, "Session/AppendMessage", |_| session(json!({"message": saying("Hi")}))).await;
        let last = added.iter().map(|added| added["message_id"].as_u64().unwrap()).max();
        let rewind = session(json!({"message_id": last}));
        if number == 2048 {
            tester.refuses(4096, "Session/Rewind", rewind).await;
        } else {
            tester.call("Session/Rewind", rewind).await;
        }
    }
    let epoch = tester.call("Session/BeginTurn", session(json!({"lease_ms": 600_000}))).await["epoch"].take();
    let delta =
        |size| session(json!({"epoch": epoch, "text": text(size / 2), "reasoning": text(size - size / 2)}));
    tester.check_limit(8 * MIB, "Session/AppendReply", delta).await;
    tester.finish();
}
