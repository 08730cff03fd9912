//! Finding an agent's JSON answer in what it printed, and deciding whether its attempt succeeded.

use runstead_proto::v1::{ErrorClass, Run, RunOutcome};
use serde_json::{Value, json};

use super::{
    failure::Failure,
    limits::{OUTPUT_BYTES, OUTPUT_DEPTH},
    reply::{last_fenced, leading_value, without_drafts, without_thinking},
};
use crate::graph::{json, schema, when::is_truthy};

/// An answer that has one of these keys says that work is left.
const LEFTOVER_KEYS: [&str; 3] = ["remaining", "remaining_work", "leftover"];
const TOOL_MARKUP: [&str; 4] = ["<tool_call>", "<function_call", "<function=", "<invoke name="];
const PROVIDER_ERRORS: [&str; 3] = ["error", "api call failed", "api error"];
const PROVIDER_CODES: [&str; 4] = ["429", "502", "503", "504"];

/// What came of one attempt by an agent.
#[derive(PartialEq, Debug)]
pub(super) enum Outcome {
    Complete(Value),
    /// The agent gave a valid answer, and then its run failed.
    Partial(Value, Failure),
    Failed(Failure),
}

/// What follows the brace that closes the one at the start of the text. It is empty if none closes it.
fn past_braces(text: &str) -> &str {
    let mut depth = 0_usize;
    let mut is_in_string = false;
    let mut is_escaped = false;
    for (offset, byte) in text.bytes().enumerate() {
        if is_escaped {
            is_escaped = false;
            continue;
        }
        match byte {
            b'\\' => is_escaped = is_in_string,
            b'"' => is_in_string = !is_in_string,
            b'{' if !is_in_string => depth += 1,
            b'}' if !is_in_string && depth == 1 => return &text[offset + 1..],
            b'}' if !is_in_string => depth -= 1,
            _ => {}
        }
    }
    ""
}

/// The last JSON object in the text, and what follows it. If that object is broken this is `None`, because
/// neither a part of it nor an earlier draft is the answer.
fn last_object(text: &str) -> Option<(Value, &str)> {
    let mut last = None;
    let mut rest = text;
    while let Some(start) = rest.find('{') {
        if rest[start + 1..].trim_start().starts_with('"') {
            last = Some(&rest[start..]);
            rest = past_braces(&rest[start..]);
        } else {
            rest = &rest[start + 1..];
        }
    }
    leading_value(last?)
}

fn is_provider_error(line: &str) -> bool {
    let line = line.trim_start_matches(|c: char| !c.is_ascii_alphabetic()).to_ascii_lowercase();
    PROVIDER_ERRORS.iter().any(|start| line.starts_with(start))
        && line.split(|c: char| !c.is_ascii_alphanumeric()).any(|word| PROVIDER_CODES.contains(&word))
}

/// An error of the model's provider that ends the text. Only the last line counts, so that an answer can
/// mention such errors.
fn provider_error(text: &str) -> Option<Failure> {
    let line = text.trim_end().lines().next_back().filter(|line| is_provider_error(line))?;
    Some(Failure::new(ErrorClass::Transport, line.trim()))
}

/// Whether the agent got as far as saying anything of its own.
pub(super) fn made_progress(output: &str) -> bool {
    output.lines().any(|line| !line.trim().is_empty() && !is_provider_error(line))
}

pub(super) fn has_leftovers(answer: &Value) -> bool {
    LEFTOVER_KEYS.iter().any(|key| is_truthy(&answer[key]))
}

/// Why the worker's run failed, whatever its answer says. It is `None` for a run that completed.
pub(super) fn run_failure(run: &Run, output: &str) -> Option<Failure> {
    let described = |class| {
        let error = if run.error.is_empty() { "its worker reported this" } else { &run.error };
        Failure::new(class, error)
    };
    if let Some(report) = &run.report
        && report.error_class() != ErrorClass::Unspecified
    {
        return Some(described(report.error_class()));
    }
    Some(match run.outcome() {
        RunOutcome::Completed => return None,
        RunOutcome::Blocked => Failure::new(ErrorClass::DeclaredFailure, &run.summary),
        RunOutcome::TimedOut => described(ErrorClass::Timeout),
        RunOutcome::SpawnFailed => described(ErrorClass::Spawn),
        RunOutcome::RateLimited => described(ErrorClass::Ratelimit),
        RunOutcome::Interrupted => described(ErrorClass::Killed),
        RunOutcome::Crashed | RunOutcome::Stale | RunOutcome::Released | RunOutcome::Reclaimed => {
            described(ErrorClass::Crashed)
        }
        _ => {
            let stderr = run.report.as_ref().map_or("", |report| &report.stderr_tail);
            let known = provider_error(output).or_else(|| provider_error(stderr));
            known.unwrap_or_else(|| Failure::new(ErrorClass::Unknown, &run.error))
        }
    })
}

/// The failure of an agent whose answer says that it could not do the work.
fn declared_failure(answer: &Value) -> Option<Failure> {
    if answer["node_outcome"] != "failure" {
        return None;
    }
    let reason = ["reason", "error", "summary"].iter().find_map(|key| answer[key].as_str());
    Some(Failure::new(ErrorClass::DeclaredFailure, reason.unwrap_or("it gave no reason")))
}

/// The failure of an answer that does not fit its schema, or is too large.
fn schema_failure(answer: &Value, schema: &Value) -> Option<Failure> {
    let mut errors = schema::violations(answer, schema);
    if answer.to_string().len() > OUTPUT_BYTES {
        errors.push("the answer is over the limit of 512 KiB".to_owned());
    }
    if json::depth(answer) > OUTPUT_DEPTH {
        errors.push(format!("the answer nests deeper than the limit of {OUTPUT_DEPTH}"));
    }
    if errors.is_empty() {
        return None;
    }
    Some(Failure::new(ErrorClass::Schema, errors.join("; ")))
}

/// What came of an agent's attempt, given how its run ended and what it printed.
pub(super) fn evaluate(run: &Run, output: &str, schema: &Value) -> Outcome {
    let reply = without_thinking(output.trim_start_matches('\u{FEFF}'));
    if let Some(failure) = run_failure(run, &reply) {
        return salvage(&reply, schema, failure);
    }
    let (answer, after_answer) = match find_answer(&reply) {
        Ok(found) => found,
        Err(failure) => return Outcome::Failed(failure),
    };
    if let Some(failure) = declared_failure(&answer) {
        return Outcome::Failed(failure);
    }
    // A provider's error after the answer means that the agent was cut off, unless it had declared success.
    if answer["node_outcome"] != "success"
        && let Some(failure) = provider_error(after_answer)
    {
        return Outcome::Failed(failure);
    }
    match schema_failure(&answer, schema) {
        Some(failure) => Outcome::Failed(failure),
        None => Outcome::Complete(answer),
    }
}

/// A worker's run that failed still yields a partial result if it had printed a valid answer in a fenced
/// block, unless it was killed or its worker vanished.
fn salvage(reply: &str, schema: &Value, failure: Failure) -> Outcome {
    if matches!(failure.class, ErrorClass::Killed | ErrorClass::Crashed) {
        return Outcome::Failed(failure);
    }
    let Some((answer, _)) = last_fenced(reply) else { return Outcome::Failed(failure) };
    if let Some(declared) = declared_failure(&answer) {
        Outcome::Failed(declared)
    } else if schema_failure(&answer, schema).is_some() {
        Outcome::Failed(failure)
    } else {
        Outcome::Partial(answer, failure)
    }
}

/// Returns the answer and the text that follows it. The answer is the last fenced block, or else the whole
/// reply if that is JSON, or else the last object in it, or else its plain text as `{"result": TEXT}`.
fn find_answer(reply: &str) -> Result<(Value, &str), Failure> {
    if let Some(found) = last_fenced(reply) {
        return Ok(found);
    }
    if let Ok(answer) = serde_json::from_str(reply) {
        return Ok((answer, ""));
    }
    // This comes before the search for an object, since a tool call's arguments would pass for an answer.
    if TOOL_MARKUP.iter().any(|markup| reply.contains(markup)) {
        return Err(Failure::new(ErrorClass::MalformedTurn, "it gave a tool call in place of an answer"));
    }
    if let Some(found) = last_object(without_drafts(reply)) {
        return Ok(found);
    }
    if reply.trim().is_empty() {
        return Err(Failure::new(ErrorClass::Schema, "there was no answer"));
    }
    if reply.to_ascii_lowercase().contains("```json") && provider_error(reply).is_none() {
        return Err(Failure::new(ErrorClass::Schema, "the fenced block is not valid JSON"));
    }
    Ok((json!({"result": reply.trim()}), reply))
}
