//! Opening and settling gates. A gate is a node that waits for a person's answer, for a time, or for a
//! command, called its probe, to succeed.

use runstead_proto::{Result, option_named, prefix, time::micros, v1::*, word};
use serde_json::{Value, json};

use super::{
    Transaction,
    failure::Failure,
    limits::{ANSWER_BYTES, ERROR_BYTES},
};
use crate::{
    graph::{NodeDef, Wait},
    notification::quoted,
    validate, wrong_state,
};

/// How much of the end of a probe's output goes into its gate's output.
const TAIL_CHARS: usize = 400;
/// The shortest pause between probes, whatever the graph asks for. Each probe adds several records to the
/// log.
const LEAST_PAUSE_S: f64 = 0.1;

fn tail(text: &str) -> &str {
    text.char_indices().nth_back(TAIL_CHARS - 1).map_or(text, |(start, _)| &text[start..])
}

/// Refuses an answer that is not one of the gate's options, unless it is marked as `other`. A mistyped answer
/// would otherwise match no branch's condition, and still count as a decision.
fn checked_answer<'a>(def: &'a NodeDef, request: &'a ReleaseGateRequest) -> Result<&'a str> {
    if def.options.is_empty() {
        return Ok(&request.answer);
    }
    match option_named(&def.options, &request.answer) {
        Some(option) => Ok(option),
        None if request.other => Ok(&request.answer),
        None => {
            let typed = prefix(&request.answer, validate::LABEL_BYTES);
            let options = def.options.join(", ");
            let message = format!(
                "{typed:?} is not an option of the gate {}; answer with one of: {options}. To pass on other \
                 text, mark it as other (--other)",
                def.id
            );
            Err(Error::invalid(message).with_value(typed))
        }
    }
}

impl Transaction<'_> {
    pub fn open_gate(&mut self, def: &NodeDef) {
        match def.wait() {
            Some(wait) => self.begin_wait(def, wait),
            None if def.has_only_when() && self.state.plan.passes_when_gates => {
                self.complete(def, &json!({"answer": "pass", "_machine": "when"}));
            }
            None => self.hold(def, ""),
        }
    }

    fn begin_wait(&mut self, def: &NodeDef, wait: &Wait) {
        let delay = wait.wait_s.and_then(|seconds| self.in_seconds(seconds));
        let has_probe = !wait.until_argv.is_empty();
        // With a probe, the delay puts off the first probe. Without one, it is all that the gate waits for.
        let wake_at = if has_probe { None } else { delay };
        let deadline = self.in_seconds(wait.timeout_s());
        self.begin(
            Node { status: NodeStatus::Running.into(), wake_at, deadline, ..self.node(def) },
            String::new(),
        );
        if has_probe {
            self.start_attempt(
                def,
                Attempt { kind: AttemptKind::Probe.into(), not_before: delay, ..Attempt::default() },
            );
        }
    }

    /// Puts the gate's question to a person. `error` is empty, or says why its `when` could not be evaluated.
    pub fn hold(&mut self, def: &NodeDef, error: &str) {
        let question = match def.question.as_str() {
            "" => {
                let condition =
                    def.when.as_ref().map(|text| format!(" on the condition {text}")).unwrap_or_default();
                format!(
                    "The run has reached {}{condition}. Any answer lets it go on; to keep it from that, stop it.",
                    def.id
                )
            }
            question => question.to_owned(),
        };
        // If the condition could not be evaluated, nobody knows whether the gate should have been reached, so
        // its default option must not be chosen automatically.
        let default_option = match &def.default_option {
            Some(option) if error.is_empty() => option.clone(),
            _ => String::new(),
        };
        let gate = Gate {
            node_id: def.id.clone(),
            hold_id: self.next_seq(),
            question,
            context: def.context.clone(),
            options: def.options.clone(),
            default_option,
            since: self.now(),
            expires_at: def.hold_timeout.and_then(|seconds| self.in_seconds(seconds)),
            error: prefix(error, ERROR_BYTES).to_owned(),
        };
        let held = Node { status: NodeStatus::Held.into(), wake_at: gate.expires_at, ..self.node(def) };
        self.begin(Node { gate: Some(gate.clone()), ..held }, String::new());
        self.notify(|transaction| {
            let options = if gate.options.is_empty() {
                String::new()
            } else {
                format!("\nOptions: {}", gate.options.join(", "))
            };
            let release =
                format!("runstead workflow release {} {} ANSWER", transaction.state.workflow.id, def.id);
            let asked = quoted(&format!("{}{options}\n{}", gate.question, gate.error));
            format!("holds at the gate {}.\n\n{asked}\n\nA person answers with `{release}`.", def.id)
        });
    }

    fn waited_s(&self, def: &NodeDef) -> f64 {
        (self.elapsed_micros(self.node(def).started_at) / 1000) as f64 / 1000.0
    }

    /// Acts on an open gate's timer or deadline, if one has passed.
    pub fn advance_gate(&mut self, def: &NodeDef) {
        let node = self.node(def);
        // After a restart, both the wake-up time and the deadline may have passed, and then the earlier one
        // counts.
        let is_woken = self.has_passed(node.wake_at)
            && (node.deadline.is_none() || micros(node.wake_at) <= micros(node.deadline));
        // Only a gate that asks a person has a `gate`, which is its question.
        match &node.gate {
            Some(gate) if is_woken && !gate.default_option.is_empty() => {
                self.complete(def, &json!({"answer": gate.default_option, "_machine": "auto_release"}));
            }
            Some(_) if is_woken => {
                self.change(Node { wake_at: None, ..node }, "its hold has expired, and it has no default")
            }
            None if is_woken => {
                self.complete(def, &json!({"answer": "timer", "waited_s": self.waited_s(def)}))
            }
            None if self.has_passed(node.deadline) => {
                let mut error = format!("it waited {} s in vain", self.waited_s(def));
                if let Some(tries) =
                    self.state.attempts_at(&def.id).find_map(|attempt| attempt.tries.as_ref())
                    && !tries.last_error.is_empty()
                {
                    error += &format!("; its last probe: {}", tries.last_error);
                }
                let failure = Failure::new(ErrorClass::Timeout, error);
                self.fail_with(def, failure, &json!({"answer": Value::Null, "wait": "timeout"}));
            }
            _ => {}
        }
    }

    /// Completes the gate if its probe succeeded, and otherwise schedules the next probe.
    pub fn on_probe_ended(&mut self, def: &NodeDef, attempt: Attempt, run: &Run, stdout: &str) {
        if run.outcome() != RunOutcome::Completed {
            let pause_s = def.wait().map_or(0.0, Wait::every_s).max(LEAST_PAUSE_S);
            self.start_attempt(def, Attempt { not_before: self.in_seconds(pause_s), ..attempt });
            return;
        }
        let output = json!({
            "answer": "check",
            "attempt": attempt.tries.map_or(1, |tries| tries.count),
            "waited_s": self.waited_s(def),
            "last_exit": run.exit_code.unwrap_or(0),
            "stdout_tail": tail(stdout),
            "stderr_tail": tail(run.report.as_ref().map_or("", |report| &report.stderr_tail)),
        });
        self.complete(def, &output);
    }

    /// Takes a person's answer to a gate.
    pub fn release(&mut self, request: &ReleaseGateRequest) -> Result<()> {
        let plan = self.state.plan.clone();
        let id = &request.node_id;
        let node = self.state.node(id)?;
        let def = plan.node(id).filter(|def| def.is_gate());
        let def = def.ok_or_else(|| Error::invalid(format!("{id} is not a gate")).with_value(id))?;
        self.context.caller.require_person("answer a gate")?;
        validate::filled("the answer", &request.answer, ANSWER_BYTES)?;
        let is_stale =
            request.hold_id != 0 && node.gate.as_ref().is_none_or(|gate| gate.hold_id != request.hold_id);
        let workflow = self.state.workflow();
        match node.status() {
            status if status.is_settled() => {
                let message = format!("the gate {id} is {} already, and takes no other answer", word(status));
                Err(Error::new(Reason::AlreadyAnswered, message).with_value(id))
            }
            _ if workflow.verdict() != WorkflowStatus::Unspecified => Err(self.already_ended_error()),
            _ if is_stale => {
                let message =
                    format!("that hold at {id} is over; `runstead inbox` shows what is being asked now");
                Err(Error::new(Reason::AlreadyAnswered, message).with_value(request.hold_id))
            }
            NodeStatus::Pending => Err(wrong_state(format!(
                "the gate {id} has yet to open; `runstead workflow wait {}` returns when it holds",
                workflow.id
            ))),
            _ => {
                let answer = checked_answer(def, request)?;
                self.complete(def, &json!({"answer": answer}));
                Ok(())
            }
        }
    }
}
