//! The built-in agent, against a scripted model.

mod chats;
mod confinement;
mod crashes;
mod failures;
mod limits;
mod middleware;
pub mod model;
mod replies;
mod tools;
mod work;

use std::{
    path::PathBuf,
    process::{Child, Stdio},
};

use model::{KEY, Model, Step, call, calls, say, tool_names};
use serde_json::{Value, json};

use crate::{
    fleet::{WorkerProcess, each},
    gateway::Gateway,
    helpers::until,
    survivors::MARK,
};

const ALLOW_ALL: &[&str] = &["--allow", "*"];

fn set_up() -> (Gateway, Model) {
    let mut gateway = Gateway::unstarted();
    gateway.environment.extend([("RUNSTEAD_MODEL_KEY", KEY.into()), ("OUT", gateway.scratch().into())]);
    gateway.start();
    std::fs::create_dir(gateway.scratch().join("work")).unwrap();
    gateway.run(&["config", "set", "worker.grace_ms", "200"]);
    gateway.run(&["session", "new", "--id", "s"]);
    (gateway, Model::start())
}

fn with_agent(flags: &[&str]) -> (Gateway, Model, WorkerProcess) {
    let (gateway, model) = set_up();
    let agent = gateway.start_agent(&model.url, flags);
    (gateway, model, agent)
}

/// Starts a gateway, a scripted model and an agent. The agent's commands can write to `$OUT`, the scratch
/// folder, so that the test can see their progress.
fn with_reporting_agent(flags: &[&str]) -> (Gateway, Model, WorkerProcess) {
    let (gateway, model, agent) = with_agent(flags);
    gateway.run(&["profile", "grant", "default", "--env", "OUT", "--write", "."]);
    (gateway, model, agent)
}

fn terminal(command: &str) -> Step {
    call("terminal", json!({"command": command}))
}

#[track_caller]
fn assert_contains(text: impl ToString, part: &str) {
    assert!(text.to_string().contains(part), "{part:?} is not in: {}", text.to_string());
}

/// A `chat -q` that is under way.
struct PendingChat(Child);

impl PendingChat {
    #[track_caller]
    fn reply(self) -> String {
        let output = self.0.wait_with_output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
    }

    #[track_caller]
    fn fails(self, saying: &str) -> String {
        let output = self.0.wait_with_output().unwrap();
        assert!(!output.status.success());
        let said = String::from_utf8(output.stderr).unwrap();
        assert_contains(&said, saying);
        said
    }
}

impl Gateway {
    fn start_agent(&self, url: &str, flags: &[&str]) -> WorkerProcess {
        let mut command = self.command(
            &[&["agent", "--base-url", url, "--model", "small", "--workdir", "work"], flags].concat(),
        );
        WorkerProcess(command.stdout(Stdio::null()).spawn().unwrap())
    }

    fn work_file(&self, name: &str) -> PathBuf {
        self.scratch().join("work").join(name)
    }

    /// Starts a chat with this text in the session `s`.
    fn ask(&self, text: &str) -> PendingChat {
        PendingChat(
            self.command(&["chat", "--session", "s", "-q", text])
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap(),
        )
    }

    /// Has the model make these calls, and gives the results of all that it has made.
    #[track_caller]
    fn try_calls(&self, model: &Model, steps: impl IntoIterator<Item = Step>) -> Vec<Value> {
        model.will(steps.into_iter().chain([say("Done.")]));
        assert_eq!(self.ask("Go").reply(), "Done.");
        model.results()
    }

    async fn inbox_item(&self) -> Value {
        until(async || !self.json(&["inbox"]).is_empty()).await;
        self.json(&["inbox"]).remove(0)
    }

    async fn answer(&self, words: &[&str]) -> Value {
        let item = self.inbox_item().await;
        self.run(&[&["answer", item["id"].as_str().unwrap()], words].concat());
        item
    }

    fn transcript(&self, session_id: &str) -> Vec<Value> {
        self.json(&["session", "replay", session_id, "--all"])
    }
}
