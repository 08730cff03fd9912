//! Finding an agent's answer in what it printed, and judging it.

use runstead_proto::v1::{ErrorClass, Run, RunOutcome};
use serde_json::{Value, json};

use super::{
    advance::Failure,
    limits::OUTPUT_BYTES,
    reply::{last_fenced, leading_value, without_drafts, without_thinking},
};
use crate::graph::{schema, when::is_truthy};

const LEFTOVER_KEYS: [&str; 3] = ["remaining", "remaining_work", "leftover"];
const TOOL_MARKUP: [&str; 4] = ["<tool_call>", "<function_call", "<function=", "<invoke name="];
const PROVIDER_ERRORS: [&str; 3] = ["error", "api call failed", "api error"];
const PROVIDER_CODES: [&str; 4] = ["429", "502", "503", "504"];
const NAMED_VIOLATIONS: usize = 20;

#[derive(PartialEq, Debug)]
pub(super) enum Harvest {
    Whole(Value),
    /// It gave a valid answer, and then failed.
    Partial(Value, Failure),
    Failed(Failure),
}

/// What follows the brace that closes the one at the start. Nothing, if none does.
fn past_braces(text: &str) -> &str {
    let (mut depth, mut is_in_string, mut is_escaped) = (0_usize, false, false);
    for (offset, byte) in text.bytes().enumerate() {
        match byte {
            _ if std::mem::take(&mut is_escaped) => {}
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

/// If the last is broken there is none: a part of it, or an earlier draft, is not the answer.
fn last_object(text: &str) -> Option<(Value, &str)> {
    let (mut last, mut rest) = (None, text);
    while let Some(start) = rest.find('{') {
        if rest[start + 1..].trim_start().starts_with('"') {
            (last, rest) = (Some(&rest[start..]), past_braces(&rest[start..]));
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

/// Only the last line counts, so that an answer may speak of such errors.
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

/// How the run went, apart from its answer.
pub(super) fn mishap(run: &Run, output: &str) -> Option<Failure> {
    let report = run.report.clone().unwrap_or_default();
    let class = match (report.error_class(), run.outcome()) {
        (ErrorClass::Unspecified, RunOutcome::Completed) => return None,
        (ErrorClass::Unspecified, RunOutcome::Blocked) => {
            return Some(Failure::new(ErrorClass::DeclaredFailure, &run.summary));
        }
        (ErrorClass::Unspecified, RunOutcome::TimedOut) => ErrorClass::Timeout,
        (ErrorClass::Unspecified, RunOutcome::SpawnFailed) => ErrorClass::Spawn,
        (ErrorClass::Unspecified, RunOutcome::RateLimited) => ErrorClass::Ratelimit,
        (ErrorClass::Unspecified, RunOutcome::Interrupted) => ErrorClass::Killed,
        (
            ErrorClass::Unspecified,
            RunOutcome::Crashed | RunOutcome::Stale | RunOutcome::Released | RunOutcome::Reclaimed,
        ) => ErrorClass::Crashed,
        (ErrorClass::Unspecified, _) => {
            let known = provider_error(output).or_else(|| provider_error(&report.stderr_tail));
            return known.or_else(|| Some(Failure::new(ErrorClass::Unknown, &run.error)));
        }
        (reported, _) => reported,
    };
    Some(Failure::new(class, if run.error.is_empty() { "its worker reported this" } else { &run.error }))
}

fn declared_failure(answer: &Value) -> Option<Failure> {
    let reason = ["reason", "error", "summary"].iter().find_map(|key| answer[key].as_str());
    (answer["node_outcome"] == "failure")
        .then(|| Failure::new(ErrorClass::DeclaredFailure, reason.unwrap_or("it gave no reason")))
}

fn misfit(answer: &Value, schema: &Value) -> Option<Failure> {
    let mut errors = schema::violations(answer, schema);
    errors.truncate(NAMED_VIOLATIONS);
    errors.extend(
        (answer.to_string().len() > OUTPUT_BYTES)
            .then(|| "the answer is over the limit of 512 KiB".to_owned()),
    );
    (!errors.is_empty()).then(|| Failure::new(ErrorClass::Schema, errors.join("; ")))
}

pub(super) fn harvest(run: &Run, output: &str, schema: &Value) -> Harvest {
    let reply = without_thinking(output.trim_start_matches('\u{FEFF}'));
    let output = reply.as_str();
    let fenced = last_fenced(output);
    if let Some(failure) = mishap(run, output) {
        let answer = fenced
            .map(|(answer, _)| answer)
            .filter(|_| !matches!(failure.0, ErrorClass::Killed | ErrorClass::Crashed));
        return match (answer.as_ref().and_then(declared_failure), answer) {
            (Some(declared), _) => Harvest::Failed(declared),
            (None, Some(answer)) if misfit(&answer, schema).is_none() => Harvest::Partial(answer, failure),
            _ => Harvest::Failed(failure),
        };
    }
    let has_markup = |text: &str| TOOL_MARKUP.iter().any(|markup| text.contains(markup));
    let whole = || serde_json::from_str(output).ok().map(|answer| (answer, ""));
    // A tool call's arguments would pass for an answer.
    let found =
        fenced.or_else(whole).or_else(|| last_object(without_drafts(output)).filter(|_| !has_markup(output)));
    let unusable = |error: &str| Harvest::Failed(Failure::new(ErrorClass::Schema, error));
    let (answer, rest) = match found {
        Some(found) => found,
        None if has_markup(output) => {
            return Harvest::Failed(Failure::new(
                ErrorClass::MalformedTurn,
                "it gave a tool call in place of an answer",
            ));
        }
        None if output.trim().is_empty() => return unusable("there was no answer"),
        None if output.to_ascii_lowercase().contains("```json") && provider_error(output).is_none() => {
            return unusable("the fenced block is not valid JSON");
        }
        None => (json!({"result": output.trim()}), output),
    };
    let interrupted = || provider_error(rest).filter(|_| answer["node_outcome"] != "success");
    declared_failure(&answer)
        .or_else(interrupted)
        .or_else(|| misfit(&answer, schema))
        .map_or(Harvest::Whole(answer), Harvest::Failed)
}
