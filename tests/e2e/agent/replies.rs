//! The built-in agent never treats an incomplete reply as complete, and tells the model only what really
//! happened.

use super::*;

#[tokio::test]
async fn a_reply_with_an_unknown_finish_reason_is_asked_for_again() {
    let (gateway, model, _agent) = with_agent(&[]);
    model.will([Step::End("The answer is", "aborted"), say("The answer is 42.")]);
    assert_eq!(gateway.reaches(&gateway.task("Answer", &[]), "done").await["result"], "The answer is 42.");
    model.will([Step::End("Well", "content_filter")]);
    gateway.ask("Tell me").fails("stopped by a filter");
}

#[tokio::test]
async fn a_chat_goes_on_from_a_cut_and_says_so_if_it_never_gets_to_the_end() {
    let (gateway, model, _agent) = with_agent(&[]);
    model.will([Step::End("One, tw", "length"), say("o, three.")]);
    assert_eq!(gateway.ask("Count").reply(), "One, two, three.");
    model.will(vec![Step::End("and", "length"); 4]);
    gateway.ask("Go on").fails("cut off at its length limit");
}

#[tokio::test]
async fn results_with_no_ids_go_to_their_calls_in_order() {
    let (gateway, model, _agent) = with_agent(&[]);
    let weather = |city: &str| json!({"function": {"name": "weather", "arguments": {"city": city}}});
    let messages = json!([
        {"role": "user", "content": "Oslo and Lima?"},
        {"role": "assistant", "tool_calls": [weather("Oslo"), weather("Lima")]},
        {"role": "tool", "content": "snow"},
        {"role": "tool", "content": "fog"},
        {"role": "assistant", "tool_calls": [weather("Cairo")]},
        {"role": "tool", "content": "sun"},
        {"role": "assistant", "content": "It varies."},
    ]);
    gateway.file("chat.json", json!({"id": "old", "messages": messages}).to_string());
    gateway.run(&["import", "chat.json"]);
    model.will([say("Cairo.")]);
    gateway.run(&["chat", "--session", "old", "-q", "Where is it warm?"]);
    assert_eq!(model.heard("tool"), ["snow", "fog", "sun"]);
}

#[tokio::test]
async fn a_call_whose_result_was_rewound_is_said_to_have_been_made() {
    let (gateway, model, _agent) = with_agent(ALLOW_ALL);
    gateway.try_calls(&model, [terminal("echo paid >> ledger")]);
    let result = gateway.transcript("s").into_iter().find(|message| message["role"] == "tool").unwrap();
    gateway.run(&["session", "rewind", "s", &result["id"].to_string()]);
    assert_contains(&gateway.try_calls(&model, [])[0], "this call was made");
    assert_eq!(gateway.read("work/ledger"), "paid\n");
}
