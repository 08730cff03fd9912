//! grpcurl as a client, with nothing but server reflection to go by.

use std::process::Command;

use serde_json::{Value, json};

use crate::gateway::Gateway;

/// With no `.proto` file at hand, grpcurl has only reflection to go by.
fn grpcurl(gateway: &Gateway, token: &str, data: &[Value], arguments: &[&str]) -> Result<String, String> {
    let mut command = Command::new("grpcurl");
    command.args(["-plaintext", "-H", &format!("authorization: Bearer {token}")]);
    if !data.is_empty() {
        command.arg("-d").arg(data.iter().map(Value::to_string).collect::<String>());
    }
    let output = command
        .arg(gateway.address.trim_start_matches("http://"))
        .args(arguments)
        .output()
        .expect("grpcurl is on PATH");
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

#[test]
#[ignore = "needs grpcurl"]
fn grpcurl_drives_a_session_through_reflection_alone() {
    let gateway = Gateway::started();
    let token = gateway.owner_token();
    let call = |method: &str, data: &[Value]| -> Vec<Value> {
        let output = grpcurl(&gateway, &token, data, &[&format!("runstead.v1.{method}")]).unwrap();
        serde_json::Deserializer::from_str(&output).into_iter().map(Result::unwrap).collect()
    };
    assert!(grpcurl(&gateway, &token, &[], &["list"]).unwrap().contains("runstead.v1.SessionService"));
    assert!(
        grpcurl(&gateway, &token, &[], &["describe", "runstead.v1.SessionService"])
            .unwrap()
            .contains("// Begins a turn")
    );
    assert!(grpcurl(&gateway, "wrong", &[], &["list"]).unwrap_err().contains("Unauthenticated"));

    let id =
        call("SessionService/CreateSession", &[json!({ "title": "By hand" })])[0]["session"]["id"].clone();
    let hello = [
        json!({ "session_id": id, "options": { "command_id": "1" }, "message": { "role": "user", "parts": [{ "text": "Hello" }] } }),
    ];
    assert_eq!(
        [(); 2].map(|()| call("SessionService/AppendMessage", &hello)[0]["receipt"]["repeat"] == true),
        [false, true]
    );
    let epoch = call("SessionService/BeginTurn", &[json!({ "session_id": id })])[0]["epoch"].clone();
    let delta = |counter, text| json!({ "producer_id": "p", "commands": [{ "counter": counter, "append_reply": { "session_id": id, "epoch": epoch, "text": text } }] });
    assert_eq!(call("SessionService/Pipeline", &[delta(1, "Good "), delta(2, "morning")]).len(), 2);
    let stream = format!("session/{}", id.as_str().unwrap());
    assert_eq!(
        call("StreamService/Get", &[json!({ "stream": stream })])[0]["snapshot"]["texts"][0]["text"],
        "Good morning"
    );
    call("SessionService/EndTurn", &[json!({ "session_id": id, "epoch": epoch })]);

    let replayed = call(
        "StreamService/Subscribe",
        &[json!({ "subscriptions": [{ "stream": stream, "after_seq": 0 }], "no_follow": true })],
    );
    assert_eq!(
        (&replayed[0]["frames"]["records"][3]["event"]["text"], &replayed[1]["caughtUp"]["seq"]),
        (&json!("Good "), &json!("7"))
    );
    assert_eq!(
        call("SearchService/Discover", &[json!({ "query": "morning" })])[0]["hits"][0]["snippet"],
        "Good morning"
    );
    let refusal = grpcurl(
        &gateway,
        &token,
        &[json!({ "session_id": id, "epoch": epoch })],
        &["runstead.v1.SessionService/EndTurn"],
    )
    .unwrap_err();
    assert!(refusal.contains("FailedPrecondition") && refusal.contains("TURN_LOST"), "{refusal}");
}
