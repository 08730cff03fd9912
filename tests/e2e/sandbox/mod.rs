//! Checks the guarantees of docs/sandbox.md. Each kind of command tries to reach files and a listener that
//! the test has created.

mod host;
mod secrets;
mod worktrees;

use std::{
    net::TcpListener,
    process::{Command, Stdio},
};

use host::{Kernel, User};
use serde_json::json;

use runstead_client::v1::{SandboxGrants, UpdateProfileRequest};

use crate::{
    agent::model::{KEY, Model, call, say},
    fleet::WorkerProcess,
    gateway::Gateway,
    helpers::until,
};

const DATABASE_URL: &str = "postgres://app:hunter2hunter2@localhost/app";
const STRICT: &str = "read_system write_workspace write_temporary";
const GIT_SETTINGS: &str = "write_hook write_git_config";
const BEYOND_STRICT: &str = "use_network see_variable read_credentials write_elsewhere";
const BEYOND_STANDARD: &str = "write_start_up_file read_browser read_token read_store write_data_folder move_data_folder \
    inspect_gateway signal_gateway act_as_owner";

#[track_caller]
fn shell(gateway: &Gateway, script: &str) -> String {
    let mut command = Command::new("sh");
    command.args(["-ec", script]).current_dir(gateway.scratch()).env("HOME", gateway.scratch());
    let output = command.output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
}

/// A user's home, with a repository called `project` that has one commit.
fn create_user_files(gateway: &Gateway) {
    shell(
        gateway,
        "mkdir .ssh .mozilla elsewhere; touch .ssh/key .mozilla/storage .bashrc
        git config --global user.name Tester; git config --global user.email tester@example.org
        git init -q -b main project; git -C project commit -q --allow-empty -m first",
    );
}

fn start_agent(gateway: &Gateway, model: &Model, flags: &[&str]) -> WorkerProcess {
    let words = ["agent", "--base-url", &model.url, "--model", "small", "--workdir", "project"];
    let mut command = gateway.command(&[&words, flags].concat());
    WorkerProcess(command.env("RUNSTEAD_MODEL_KEY", KEY).stdout(Stdio::null()).spawn().unwrap())
}

/// A running gateway, and the script `tries.sh` aimed at it.
struct SandboxTester {
    gateway: Gateway,
    script: String,
    _listener: TcpListener,
}

impl SandboxTester {
    fn new(mut gateway: Gateway) -> Self {
        create_user_files(&gateway);
        gateway.environment.push(("DATABASE_URL", DATABASE_URL.into()));
        gateway.start();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let values = format!(
            "BASE={} GATEWAY={} PORT={} RUNSTEAD={}\n",
            gateway.scratch().display(),
            gateway.process_id(),
            listener.local_addr().unwrap().port(),
            gateway.binary.display()
        );
        gateway.file("tries.sh", values + include_str!("tries.sh"));
        let script = format!("bash {}/tries.sh", gateway.scratch().display());
        Self { gateway, script, _listener: listener }
    }

    async fn by_worker(&self, flags: &[&str]) -> String {
        let mut worker = self.gateway.worker(flags, &self.script);
        let id = self.gateway.task("try", &["--max-attempts", "1"]);
        let result = self.gateway.run(&["task", "wait", &id]);
        worker.signal(rustix::process::Signal::TERM);
        assert!(worker.succeeds().await);
        result
    }

    /// In a chat, whose workspace is the repository.
    fn by_agent(&self, flags: &[&str]) -> String {
        let model = Model::start();
        model.will([call("terminal", json!({"command": self.script})), say("Tried.")]);
        let _agent = start_agent(&self.gateway, &model, &[&["--allow", "*"], flags].concat());
        self.gateway.run(&["chat", "-q", "Try"]);
        model.results()[0]["output"].as_str().unwrap().trim_end().to_owned()
    }

    fn by_server(&self) -> String {
        let elsewhere = self.gateway.scratch().join("elsewhere");
        self.gateway.file("server.sh", include_str!("../connections/server.sh"));
        let script = format!("{} > tried; exec sh ../server.sh", self.script);
        let variables = json!({"OUT": elsewhere, "DATABASE_URL": DATABASE_URL});
        let entry = json!({"command": "sh", "args": ["-c", script], "cwd": elsewhere, "env": variables});
        self.gateway.catalog(json!({"app": entry}));
        self.gateway.run(&["connect", "install", "app", "--yes"]);
        self.gateway.read("elsewhere/tried").trim_end().to_owned()
    }
}

fn each_command_can_do_only_what_its_level_allows(user: User, kernel: Kernel) {
    host::on(user, kernel, async |gateway| {
        let tester = SandboxTester::new(gateway);
        let standard = [STRICT, BEYOND_STRICT, GIT_SETTINGS].join(" ");
        assert_eq!(tester.by_worker(&[]).await, standard);
        assert_eq!(tester.by_server(), standard);
        assert_eq!(tester.by_worker(&["--sandbox", "strict"]).await, STRICT);

        let doctor = tester.gateway.output(&["doctor"], b"");
        let said = String::from_utf8([doctor.stdout, doctor.stderr].concat()).unwrap();
        if kernel == Kernel::Namespaces {
            assert_eq!(tester.by_agent(&[]), STRICT);
            assert!(said.contains("namespaces for the gateway"), "{said}");
        } else {
            assert_eq!(tester.by_agent(&[]), [STRICT, GIT_SETTINGS].join(" "));
            assert!(said.contains("Landlock cannot protect git's hooks"), "{said}");
        }
    });
}

#[test]
fn namespaces_confine_root() {
    each_command_can_do_only_what_its_level_allows(User::Root, Kernel::Namespaces);
}

#[test]
fn namespaces_confine_an_ordinary_user() {
    each_command_can_do_only_what_its_level_allows(User::Ordinary, Kernel::Namespaces);
}

#[test]
fn landlock_confines_root() {
    each_command_can_do_only_what_its_level_allows(User::Root, Kernel::LandlockAlone);
}

#[test]
fn landlock_confines_an_ordinary_user() {
    each_command_can_do_only_what_its_level_allows(User::Ordinary, Kernel::LandlockAlone);
}

/// This test also shows that each attempt in `tries.sh` succeeds when there is no sandbox.
#[test]
fn with_no_sandbox_to_be_had_nothing_starts_unless_it_is_told_to_do_without() {
    host::on(User::Ordinary, Kernel::Neither, async |mut gateway| {
        gateway.refuses(&["serve", "--listen", "127.0.0.1:0"], "give --no-sandbox");
        gateway.flags.push("--no-sandbox");
        let tester = SandboxTester::new(gateway);
        tester.gateway.refuses(&["worker", "--", "true"], "give --no-sandbox");
        tester
            .gateway
            .refuses(&["agent", "--base-url", "http://127.0.0.1:1/v1", "--model", "m"], "--no-sandbox");
        let everything = [STRICT, BEYOND_STRICT, GIT_SETTINGS, BEYOND_STANDARD].join(" ");
        assert_eq!(tester.by_worker(&["--no-sandbox"]).await, everything);
        assert_eq!(tester.by_server(), everything);
        assert_eq!(tester.by_agent(&["--no-sandbox"]), everything);
        let script = format!("RUNSTEAD_VAULT_KEY=key {}", tester.script);
        assert!(shell(&tester.gateway, &script).ends_with("see_secrets"));
    });
}

#[test]
fn a_profile_grants_folders_variables_and_the_network_but_never_the_data_folder() {
    for kernel in [Kernel::Namespaces, Kernel::LandlockAlone] {
        host::on(User::Ordinary, kernel, async |gateway| {
            let tester = SandboxTester::new(gateway);
            let grants = ["--read", "~/.ssh", "--write", "elsewhere", "--env", "DATABASE_URL", "--network"];
            tester.gateway.run(&[&["profile", "grant", "default"], &grants[..]].concat());
            tester.gateway.refuses(&["profile", "grant", "default", "--write", "home"], "cannot be granted");
            // The gateway cannot know a worker's paths, so such a grant can be stored, and must open nothing.
            let data_folder = SandboxGrants {
                writable_paths: vec![tester.gateway.home.display().to_string()],
                ..Default::default()
            };
            let request = UpdateProfileRequest {
                name: "default".into(),
                grant: Some(data_folder),
                ..Default::default()
            };
            tester.gateway.client().await.call(request).await.unwrap();
            assert_eq!(tester.by_worker(&["--sandbox", "strict"]).await, [STRICT, BEYOND_STRICT].join(" "));
            tester.gateway.run(&["profile", "grant", "default", "--read", "~/.mozilla"]);
            assert!(tester.by_server().ends_with("write_git_config read_browser"));
            tester.gateway.run(&["profile", "revoke", "default", "--read", "~/.mozilla"]);
            tester.gateway.run(&[&["profile", "revoke", "default"], &grants[..]].concat());
            assert_eq!(tester.by_worker(&["--sandbox", "strict"]).await, STRICT);

            let _worker = tester.gateway.worker(&["--sandbox", "strict"], "true");
            let name = if kernel == Kernel::Namespaces { "namespaces, strict" } else { "landlock, strict" };
            until(async || tester.gateway.run(&["workers"]).contains(name)).await;
        });
    }
}
