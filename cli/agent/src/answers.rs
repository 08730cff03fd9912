//! Decides whether a reply with no tool calls ends the agent's work, or the model is told to go on.

use runstead_client::v1::{ErrorClass, Message};

use crate::{
    agent::{AgentConfig, Role},
    model::CUT_AT_LIMIT,
    stop::Stop,
};

/// How often the model is asked to continue a chat reply that was cut off at its length limit.
const MAX_CONTINUATIONS: u32 = 3;
const GO_ON: &str =
    "[Runstead] Your reply was cut off at the limit of its length. Go on exactly where it stopped.";
const UNUSABLE_REPLY: &str =
    "[Runstead] Your reply was empty or cut off. Go on with the work, or give your whole answer, briefly.";
const NO_VERDICT: &str = "[Runstead] This task ends only with a verdict. Go on with the work, and end with kanban_complete, \
    kanban_request_changes, kanban_request_review or kanban_block.";

pub enum Judgement {
    Final,
    /// The model is told this, and goes on.
    Remind(&'static str),
}

/// Counts the replies with no tool calls so far: those that were whole, those that were empty or cut off,
/// and those of a chat that were cut off and continued.
#[derive(Default)]
pub struct AnswerCounts {
    whole_count: u32,
    unusable_count: u32,
    continued_count: u32,
}

impl AnswerCounts {
    /// Counts the answer and decides on it. `Err` ends the work, once the model has had all of its reminders.
    pub fn judge(
        &mut self,
        answer: &Message,
        config: &AgentConfig,
        is_review: bool,
    ) -> Result<Judgement, Stop> {
        let is_cut = answer.finish_reason == CUT_AT_LIMIT;
        let is_empty = answer.text().trim().is_empty();
        // In a chat a person has read the start already, so the model can go on from there. Anywhere else
        // only the last reply is used, so it must be given again whole.
        if is_cut && !is_empty && config.role == Role::Chat {
            self.continued_count += 1;
            if self.continued_count > MAX_CONTINUATIONS {
                let message = format!(
                    "the model's reply was cut off at its length limit {} times",
                    self.continued_count
                );
                return Err(Stop::Failed(ErrorClass::MalformedTurn, message));
            }
            return Ok(Judgement::Remind(GO_ON));
        }
        if is_cut || is_empty {
            self.unusable_count += 1;
            if self.unusable_count > 1 {
                let message = "the model's answer was empty or cut off twice".to_owned();
                return Err(Stop::Failed(ErrorClass::MalformedTurn, message));
            }
            return Ok(Judgement::Remind(UNUSABLE_REPLY));
        }
        self.whole_count += 1;
        if self.whole_count < config.verdict_turns {
            return Ok(Judgement::Remind(NO_VERDICT));
        }
        // A review may end with no verdict: the board then gives this answer to a person.
        if config.verdict_turns == 0 || is_review {
            return Ok(Judgement::Final);
        }
        let message = format!("it answered {} times, and gave no verdict", config.verdict_turns);
        Err(Stop::Failed(ErrorClass::IncompleteWork, message))
    }
}
