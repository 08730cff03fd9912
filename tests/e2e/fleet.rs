//! Real worker processes, and what tests need to know of their tasks.

use std::{
    path::PathBuf,
    process::{Child, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::{
    gateway::Gateway,
    helpers::{kill_child, until},
};

/// A worker that a test has started as a child process.
pub struct WorkerProcess(pub Child);

impl WorkerProcess {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub async fn succeeds(&mut self) -> bool {
        until(async || self.0.try_wait().unwrap().is_some()).await;
        self.0.wait().unwrap().success()
    }
}

/// Dropping a worker kills it with SIGKILL.
impl Drop for WorkerProcess {
    fn drop(&mut self) {
        kill_child(&mut self.0);
    }
}

impl Gateway {
    /// A worker whose command is this shell script. `$OUT` is the scratch folder.
    pub fn worker(&self, flags: &[&str], script: &str) -> WorkerProcess {
        self.worker_with(&[flags, &["--", "sh", "-c", script]].concat(), &self.owner_token())
    }

    pub fn worker_with(&self, arguments: &[&str], token: &str) -> WorkerProcess {
        let mut command = self.command(&[&["worker"], arguments].concat());
        WorkerProcess(
            command
                .env("OUT", self.scratch())
                .env("RUNSTEAD_TOKEN", token)
                .stdout(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }

    /// Creates a task for the default profile, and gives its id.
    #[track_caller]
    pub fn task(&self, title: &str, flags: &[&str]) -> String {
        self.run(&[&["task", "create", title, "--assignee", "default"], flags].concat())
    }

    #[track_caller]
    pub fn show(&self, id: &str) -> Value {
        self.json(&["task", "show", id]).remove(0)
    }

    /// The task, once it has this status and no lease that outlasts a run.
    pub async fn reaches(&self, id: &str, status: &str) -> Value {
        let has_reached =
            |task: &Value| task["status"] == status && (status == "running" || task["lease"].is_null());
        until(async || has_reached(&self.show(id))).await;
        self.show(id)
    }

    #[track_caller]
    pub fn obstacles(&self, id: &str) -> Vec<String> {
        each(&self.json(&["task", "why", id])[0]["obstacles"], "kind")
    }

    /// A file of the scratch folder, once a line of it has been written.
    pub async fn written(&self, name: &str) -> String {
        let path: PathBuf = self.scratch().join(name);
        until(async || std::fs::read_to_string(&path).is_ok_and(|text| text.ends_with('\n'))).await;
        std::fs::read_to_string(path).unwrap().trim_end().to_owned()
    }
}

/// One key of every item of a list.
#[track_caller]
pub fn each(list: &Value, key: &str) -> Vec<String> {
    list.as_array().unwrap().iter().map(|item| item[key].as_str().unwrap().to_owned()).collect()
}
