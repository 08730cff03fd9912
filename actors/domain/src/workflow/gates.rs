//! Gates: those that wait for a person, for a time, and for a command to succeed.

use runstead_proto::{Result, option_named, prefix, v1::*, word};
use serde_json::{Value, json};

use super::{
    Draft,
    advance::Failure,
    limits::{ANSWER_BYTES, ERROR_BYTES},
};
use crate::{
    graph::{NodeDef, Wait},
    letters::quoted,
    validate, wrong_state,
};

const TAIL_CHARS: usize = 400;
/// Each probe is several records, so a graph cannot have them come faster.
const LEAST_PAUSE_S: f64 = 0.1;

fn tail(text: &str) -> &str {
    text.char_indices().nth_back(TAIL_CHARS - 1).map_or(text, |(start, _)| &text[start..])
}

/// A slip of the finger would otherwise match no branch, and pass for a decision.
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

impl Draft<'_> {
    pub fn open_gate(&mut self, def: &NodeDef) {
        match def.wait() {
            Some(wait) => self.begin_wait(def, &wait),
            None if def.has_only_when() && self.state.plan.passes_when_gates => {
                self.complete(def, &json!({"answer": "pass", "_machine": "when"}));
            }
            None => self.hold(def, ""),
        }
    }

    fn begin_wait(&mut self, def: &NodeDef, wait: &Wait) {
        let (delay, has_probe) =
            (wait.wait_s.and_then(|seconds| self.in_seconds(seconds)), !wait.until_argv.is_empty());
        let (wake_at, deadline) = (delay.filter(|_| !has_probe), self.in_seconds(wait.timeout_s()));
        self.begin(
            Node { status: NodeStatus::Running.into(), wake_at, deadline, ..self.node(def) },
            String::new(),
        );
        if has_probe {
            self.start(
                def,
                Attempt { kind: AttemptKind::Probe.into(), not_before: delay, ..Attempt::default() },
            );
        }
    }

    /// `error` says why its `when` could not be evaluated.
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
        let gate = Gate {
            node_id: def.id.clone(),
            hold_id: self.next_seq(),
            question,
            context: def.context.clone(),
            options: def.options.clone(),
            // Nobody has seen whether it should have been asked at all, so it takes no answer by itself.
            default_option: def.default_option.clone().filter(|_| error.is_empty()).unwrap_or_default(),
            since: self.now(),
            expires_at: def.hold_timeout.and_then(|seconds| self.in_seconds(seconds)),
            error: prefix(error, ERROR_BYTES).to_owned(),
        };
        let held = Node { status: NodeStatus::Held.into(), wake_at: gate.expires_at, ..self.node(def) };
        self.begin(Node { gate: Some(gate.clone()), ..held }, String::new());
        self.notify(|draft| {
            let options = if gate.options.is_empty() {
                String::new()
            } else {
                format!("\nOptions: {}", gate.options.join(", "))
            };
            let release = format!("runstead workflow release {} {} ANSWER", draft.state.workflow.id, def.id);
            let asked = quoted(&format!("{}{options}\n{}", gate.question, gate.error));
            format!("holds at the gate {}.\n\n{asked}\n\nA person answers with `{release}`.", def.id)
        });
    }

    fn waited_s(&self, def: &NodeDef) -> f64 {
        (self.elapsed_micros(self.node(def).started_at) / 1000) as f64 / 1000.0
    }

    pub fn tend_gate(&mut self, def: &NodeDef) {
        let node = self.node(def);
        // After a restart both may have passed, and then the earlier one counts.
        let micros = runstead_proto::time::micros;
        let is_woken = self.has_passed(node.wake_at)
            && (node.deadline.is_none() || micros(node.wake_at) <= micros(node.deadline));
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
                let last = self.state.attempts_at(&def.id).find_map(|attempt| attempt.tries.as_ref());
                let last = last.map(|tries| &tries.last_error).filter(|error| !error.is_empty());
                let last = last.map(|error| format!("; its last probe: {error}")).unwrap_or_default();
                let failure = Failure::new(
                    ErrorClass::Timeout,
                    format!("it waited {} s in vain{last}", self.waited_s(def)),
                );
                self.fail_with(def, failure, &json!({"answer": Value::Null, "wait": "timeout"}));
            }
            _ => {}
        }
    }

    pub fn take_probe(&mut self, def: &NodeDef, attempt: Attempt, run: &Run, stdout: &str) {
        if run.outcome() != RunOutcome::Completed {
            let pause_s = def.wait().unwrap_or_default().every_s().max(LEAST_PAUSE_S);
            return self.start(def, Attempt { not_before: self.in_seconds(pause_s), ..attempt });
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

    pub fn release(&mut self, request: &ReleaseGateRequest) -> Result<()> {
        let (plan, node, id) =
            (self.state.plan.clone(), self.state.node(&request.node_id)?, &request.node_id);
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
            _ if workflow.verdict() != WorkflowStatus::Unspecified => Err(self.has_ended()),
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
