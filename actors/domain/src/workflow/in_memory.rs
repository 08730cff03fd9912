//! One workflow kept in memory, with no store, board or real clock. Simulations and tests drive it by hand.

use std::sync::Arc;

use runstead_proto::{Result, StreamName, time::Micros, v1::*};

use super::{Command, Launch, WorkflowState};
use crate::{
    Caller, Changes, Context, Found, Kind, Stamp,
    graph::Compiled,
    settings::{DEFAULT_PROFILE, Settings},
};

/// A workflow's state, with all that the engine would otherwise keep for it.
pub(super) struct InMemoryWorkflow {
    pub stream: StreamName,
    pub state: WorkflowState,
    pub now: Micros,
    pub seq: u64,
    pub caller: Caller,
    /// Every row that would otherwise be read from the store, such as outputs and items.
    pub found: Found,
}

impl InMemoryWorkflow {
    pub fn new() -> Result<Self> {
        let person =
            Token { name: "simulation".to_owned(), holder: Holder::Person.into(), ..Token::default() };
        let stream = StreamName::workflow("wf_simulated")?;
        let caller = Caller::of(&person);
        Ok(Self { stream, state: WorkflowState::default(), now: 0, seq: 0, caller, found: Found::default() })
    }

    /// The command's argument for launching this graph under the default profile and board.
    pub fn launch(&self, graph: Compiled) -> Launch {
        let origin = Origin {
            profile: DEFAULT_PROFILE.to_owned(),
            board: runstead_proto::DEFAULT_BOARD.to_owned(),
            created_by: Some(self.caller.author.clone()),
            ..Origin::default()
        };
        Launch { graph: Arc::new(graph), origin, lane_key: String::new() }
    }

    /// Decides a command, applies its events, and returns them.
    pub fn execute(&mut self, command: Command) -> Result<Vec<Event>> {
        let context = Context {
            stream: &self.stream,
            seq: self.seq,
            now: self.now,
            caller: &self.caller,
            settings: &Settings::default(),
            entropy: 0,
            found: &self.found,
        };
        let events = self.state.decide(command, &context)?.events;
        for event in &events {
            let mut changes = Changes::default();
            self.seq += 1;
            self.state.apply(
                event,
                &Stamp { seq: self.seq, time: self.now, author: &self.caller.author },
                &mut changes,
            );
            for (key, value) in changes.keyed {
                if let Some(value) = value {
                    self.found.rows.insert(key, value);
                }
            }
        }
        Ok(events)
    }

    pub fn output(&self, node_id: &str) -> Result<Option<serde_json::Value>> {
        self.state.output(node_id, |key| self.found.rows.get(&key).cloned())
    }
}
