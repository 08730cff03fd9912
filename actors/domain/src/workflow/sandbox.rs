//! A run on its own, in memory, with a clock that moves only when it is told to.

use std::sync::Arc;

use runstead_proto::{Result, StreamName, time::Micros, v1::*};

use super::{Command, Launch, WorkflowState};
use crate::{
    Caller, Changes, Context, Found, Kind, Stamp,
    graph::Compiled,
    settings::{DEFAULT_PROFILE, Settings},
};

pub(super) struct Sandbox {
    pub stream: StreamName,
    pub state: WorkflowState,
    pub now: Micros,
    pub seq: u64,
    pub caller: Caller,
    /// Every cold row.
    pub found: Found,
}

impl Sandbox {
    pub fn new() -> Result<Self> {
        let person =
            Token { name: "simulation".to_owned(), holder: Holder::Person.into(), ..Token::default() };
        let (stream, caller) = (StreamName::workflow("wf_simulated")?, Caller::of(&person));
        Ok(Self { stream, state: WorkflowState::default(), now: 0, seq: 0, caller, found: Found::default() })
    }

    pub fn launch(&self, graph: Compiled) -> Launch {
        let origin = Origin {
            profile: DEFAULT_PROFILE.to_owned(),
            board: runstead_proto::DEFAULT_BOARD.to_owned(),
            created_by: Some(self.caller.author.clone()),
            ..Origin::default()
        };
        Launch { graph: Arc::new(graph), origin, lane_key: String::new() }
    }

    pub fn run(&mut self, command: Command) -> Result<Vec<Event>> {
        let (stream, caller, found, settings) =
            (&self.stream, &self.caller, &self.found, &Settings::default());
        let context = Context { stream, seq: self.seq, now: self.now, caller, settings, entropy: 0, found };
        let events = self.state.decide(command, &context)?.events;
        for event in &events {
            let mut changes = Changes::default();
            self.seq += 1;
            self.state.apply(
                event,
                &Stamp { seq: self.seq, time: self.now, author: &self.caller.author },
                &mut changes,
            );
            self.found.rows.extend(changes.keyed.into_iter().filter_map(|(key, value)| Some((key, value?))));
        }
        Ok(events)
    }

    pub fn output(&self, node_id: &str) -> Option<serde_json::Value> {
        self.state.output(node_id, |key| self.found.rows.get(&key).cloned())
    }
}
