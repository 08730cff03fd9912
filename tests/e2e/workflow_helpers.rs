//! What tests need to launch workflows and to follow them.

use serde_json::{Value, json};

use crate::{fleet::WorkerProcess, gateway::Gateway, helpers::until};

/// The shell script that stands in for an agent. It saves its prompt, and adds its node's name to the file
/// `started`. It then runs the file `NODE.sh` if there is one, or else answers with its node's name.
const AGENT: &str = r#"
me="$RUNSTEAD_NODE${RUNSTEAD_ITEM:+.$RUNSTEAD_ITEM}"
cat > "$OUT/$me.prompt"
echo "$me" >> "$OUT/started"
answer() { printf 'Done.\n```json\n%s\n```\n' "$1"; }
await() { until [ -e "$OUT/$1" ]; do sleep 0.02; done; }
[ -e "$OUT/$RUNSTEAD_NODE.sh" ] && { . "$OUT/$RUNSTEAD_NODE.sh"; exit; }
answer "{\"from\": \"$me\"}"
"#;

/// An agent node of a graph, with the keys of `extra` added.
pub fn agent(id: &str, after: &[&str], extra: Value) -> Value {
    let mut node = json!({"id": id, "type": "agent", "goal": format!("do {id}"), "after": after});
    node.as_object_mut().unwrap().extend(extra.as_object().cloned().unwrap_or_default());
    node
}

/// An agent node with no further keys.
pub fn plain(id: &str, after: &[&str]) -> Value {
    agent(id, after, Value::Null)
}

/// Each node's status, with its error class if it has one.
pub fn nodes(workflow: &Value) -> String {
    let describe = |node: &Value| {
        let [id, status, class] =
            ["id", "status", "error_class"].map(|key| node[key].as_str().unwrap_or_default());
        if ["", "unspecified"].contains(&class) {
            format!("{id}:{status}")
        } else {
            format!("{id}:{status}({class})")
        }
    };
    Vec::from_iter(workflow["nodes"].as_array().unwrap().iter().map(describe)).join(" ")
}

impl Gateway {
    /// Starts a worker that runs `AGENT` for each node.
    pub fn agents(&self, flags: &[&str]) -> WorkerProcess {
        self.worker(&[&["--slots", "4"], flags].concat(), AGENT)
    }

    pub fn script(&self, node: &str, script: &str) {
        self.file(&format!("{node}.sh"), script);
    }

    /// A file of the scratch folder. One that no command has written yet is empty.
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.scratch().join(name)).unwrap_or_default()
    }

    /// Every start of an agent, sorted.
    pub fn starts(&self) -> Vec<String> {
        let mut starts: Vec<_> = self.read("started").lines().map(str::to_owned).collect();
        starts.sort();
        starts
    }

    pub async fn has_started(&self, name: &str) {
        until(async || self.starts().iter().any(|start| start == name)).await;
    }

    #[track_caller]
    pub fn launch(&self, graph: &Value, flags: &[&str]) -> String {
        self.file("graph.json", graph.to_string());
        self.run(&[&["workflow", "run", "graph.json"], flags].concat())
    }

    #[track_caller]
    pub fn status(&self, workflow: &str) -> Value {
        self.json(&["workflow", "status", workflow]).remove(0)
    }

    /// Waits until the workflow has ended or is held, asserts that it has this status, and gives it.
    #[track_caller]
    pub fn settles(&self, workflow: &str, status: &str) -> Value {
        let output = self.output(&["workflow", "wait", workflow, "--timeout", "2m", "--json"], b"");
        let workflow: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(workflow["status"], status, "{}: {}", nodes(&workflow), workflow["nodes"]);
        let exit_code = match status {
            "done" => 0,
            "held" => 3,
            _ => 1,
        };
        assert_eq!(output.status.code(), Some(exit_code));
        workflow
    }

    #[track_caller]
    pub fn node_output(&self, workflow: &str, node: &str) -> Value {
        self.json(&["workflow", "output", workflow, node]).remove(0)
    }
}
