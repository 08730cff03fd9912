//! Tests of how an agent's answer is found and judged, and of which failures are tried again.

use super::*;
use crate::workflow::answer::{Outcome, evaluate};

#[test]
fn an_answer_is_found_wherever_agents_put_it() {
    let cases = [
        ("```json\n{\"a\":1}\n```\nthen\n```JSON\r\n{\"a\":2}\r\n```", json!({"a": 2})),
        ("```json\n{\"code\":\"```json\\n1\\n```\"}\n```", json!({"code": "```json\n1\n```"})),
        ("\u{FEFF} [1, 2] ", json!([1, 2])),
        ("first {\"a\":1} then {not json} and {\"b\":{\"c\":2}} bye", json!({"b": {"c": 2}})),
        (
            "```json\n{\"tip\":\"write ```json {} ``` for none\"}\n```",
            json!({"tip": "write ```json {} ``` for none"}),
        ),
        ("{\"tip\":\"write ```json {} ``` for none\"}", json!({"tip": "write ```json {} ``` for none"})),
        ("<think>\n```json\n{\"a\":1}\n```\n</think>\n{\"a\":2}", json!({"a": 2})),
        ("```json\n{\"a\":1}\n```\n</think>\n{\"a\":2}", json!({"a": 2})),
        ("{\"tag\":\"</think>\"}", json!({"tag": "</think>"})),
        ("just words", json!({"result": "just words"})),
        ("Error 429 means slow down.\n```json\n{}\n```", json!({})),
        (
            "```json\n{\"node_outcome\":\"success\"}\n```\nAPI call failed: 503",
            json!({"node_outcome": "success"}),
        ),
    ];
    for (output, answer) in cases {
        assert_eq!(
            evaluate(&ended(RunOutcome::Completed), output, &Value::Null),
            Outcome::Complete(answer),
            "{output}"
        );
    }
}

#[test]
fn what_is_no_answer_gets_its_class() {
    let reported = Run {
        report: Some(RunReport { error_class: ErrorClass::FatalQuota.into(), ..Default::default() }),
        ..ended(RunOutcome::Failed)
    };
    let cases = [
        (ended(RunOutcome::Completed), "<tool_call>{\"name\":\"ls\"}</tool_call>", ErrorClass::MalformedTurn),
        (
            ended(RunOutcome::Completed),
            "```json\n{}\n```\n❌ API call failed: HTTP 429",
            ErrorClass::Transport,
        ),
        (ended(RunOutcome::Completed), "Error: 502 Bad Gateway", ErrorClass::Transport),
        (ended(RunOutcome::Completed), "```json\n{oops\n```", ErrorClass::Schema),
        (
            ended(RunOutcome::Completed),
            "```json\n{\"a\":\"draft\"}\n```\n```json\n{oops\n```",
            ErrorClass::Schema,
        ),
        (ended(RunOutcome::Completed), "```json\n{\"a\":1}\n```\n```json\n{'a':2}\n```", ErrorClass::Schema),
        (ended(RunOutcome::Completed), &"{\"".repeat(100_000), ErrorClass::Schema),
        (
            ended(RunOutcome::Completed),
            "```json\n{\"a\":\"}\",\"parts\":[{\"a\":1},]}\n```",
            ErrorClass::Schema,
        ),
        (ended(RunOutcome::Failed), "{\"a\": \"not fenced\"}", ErrorClass::Unknown),
        (
            ended(RunOutcome::Failed),
            "```json\n{\"node_outcome\":\"failure\"}\n```",
            ErrorClass::DeclaredFailure,
        ),
        (ended(RunOutcome::SpawnFailed), "", ErrorClass::Spawn),
        (ended(RunOutcome::Interrupted), "```json\n{\"a\":1}\n```", ErrorClass::Killed),
        (reported, "", ErrorClass::FatalQuota),
    ];
    for (run, output, class) in cases {
        let outcome = evaluate(&run, output, &json!({"type": "object", "required": ["a"]}));
        assert!(
            matches!(&outcome, Outcome::Failed(failure) if failure.class == class),
            "{class:?}: {outcome:?}"
        );
    }
}

#[test]
fn a_bad_answer_gets_one_correction() {
    let mut harness =
        Harness::of(&[agent("a", &[], json!({"schema": {"type": "object", "required": ["verdict"]}}))]);
    harness.answer("a", json!({}));
    assert!(harness.prompt("a").split("## Correction").nth(1).unwrap().contains("verdict"));
    harness.answer("a", json!({}));
    assert_eq!(harness.nodes(), "a:failed(schema)");
}

#[test]
fn silent_failures_are_retried_after_5_and_20_seconds() {
    let mut harness = Harness::of(&[plain_agent("a", &[])]);
    for pause_s in [5.0, 20.0] {
        harness.end("a", ended(RunOutcome::Failed), "");
        harness.sleep(pause_s - 0.1);
        assert!(harness.live().is_empty());
        harness.sleep(0.11);
    }
    harness.end("a", ended(RunOutcome::Failed), "");
    assert_eq!(harness.nodes(), "a:failed(transport_exhausted)");
}

#[test]
fn work_that_was_under_way_is_resumed_once_and_an_unexplained_exit_is_not_paid_for_again() {
    let mut harness = Harness::of(&[plain_agent("slow", &[]), plain_agent("odd", &[])]);
    harness.end("odd", ended(RunOutcome::Failed), "I changed three files");
    harness.end("slow", ended(RunOutcome::TimedOut), "working");
    harness.sleep(5.0);
    assert!(harness.prompt("slow").starts_with("An earlier attempt at this work did not finish (timeout)."));
    harness.end("slow", ended(RunOutcome::TimedOut), "working");
    assert_eq!(harness.nodes(), "slow:failed(timeout) odd:failed(unknown)");
}

#[test]
fn a_workflow_has_six_retries_in_all_and_a_lost_worker_takes_none() {
    let mut harness = Harness::of(&[agent("fan", &[], json!({"fanout": {"items": Vec::from_iter(0..8)}}))]);
    for outcome in [RunOutcome::Crashed, RunOutcome::Failed] {
        for label in harness.live() {
            harness.end(&label, ended(outcome), "");
        }
    }
    harness.sleep(5.0);
    assert_eq!(
        (harness.live().len(), harness.state().node("fan").unwrap().fan_out.unwrap().failed_count),
        (6, 2)
    );
}

#[test]
fn a_retry_ends_a_pause() {
    let mut harness = Harness::of(&[plain_agent("a", &[])]);
    harness.end("a", ended(RunOutcome::RateLimited), "");
    harness.retry("a").unwrap();
    assert_eq!((harness.live().len(), reason(harness.retry("a"))), (1, Some(Reason::WrongState)));
}
