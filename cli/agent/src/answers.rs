//! Whether a reply with no tool calls ends the work.

use runstead_client::v1::{ErrorClass, Message};

use crate::{
    agent::{Brief, Role},
    model::CUT_AT_LIMIT,
    stop::Stop,
};

/// How often a chat's reply may be cut and go on.
const CONTINUATIONS: u32 = 3;
const GO_ON: &str =
    "[Runstead] Your reply was cut off at the limit of its length. Go on exactly where it stopped.";
const UNFIT_REPLY: &str =
    "[Runstead] Your reply was empty or cut off. Go on with the work, or give your whole answer, briefly.";
const NO_VERDICT: &str = "[Runstead] This task ends only with a verdict. Go on with the work, and end with kanban_complete, \
    kanban_request_changes, kanban_request_review or kanban_block.";

pub enum Judgement {
    Final,
    /// The model is told this, and goes on.
    Remind(&'static str),
}

#[derive(Default)]
pub struct Answers {
    whole_count: u32,
    unfit_count: u32,
    continued_count: u32,
}

impl Answers {
    pub fn judge(&mut self, answer: &Message, brief: &Brief, is_review: bool) -> Result<Judgement, Stop> {
        let is_cut = answer.finish_reason == CUT_AT_LIMIT;
        let is_empty = answer.text().trim().is_empty();
        // A person has read the start already. Anywhere else the last reply must stand alone.
        if is_cut && !is_empty && brief.role == Role::Chat {
            self.continued_count += 1;
            if self.continued_count > CONTINUATIONS {
                let message = format!(
                    "the model's reply was cut off at its length limit {} times",
                    self.continued_count
                );
                return Err(Stop::Failed(ErrorClass::MalformedTurn, message));
            }
            return Ok(Judgement::Remind(GO_ON));
        }
        if is_cut || is_empty {
            self.unfit_count += 1;
            if self.unfit_count > 1 {
                let message = "the model's answer was empty or cut off twice".to_owned();
                return Err(Stop::Failed(ErrorClass::MalformedTurn, message));
            }
            return Ok(Judgement::Remind(UNFIT_REPLY));
        }
        self.whole_count += 1;
        if self.whole_count < brief.verdict_turns {
            return Ok(Judgement::Remind(NO_VERDICT));
        }
        // The board gives a review with no verdict to a person, with these words.
        if brief.verdict_turns == 0 || is_review {
            return Ok(Judgement::Final);
        }
        let message = format!("it answered {} times, and gave no verdict", brief.verdict_turns);
        Err(Stop::Failed(ErrorClass::IncompleteWork, message))
    }
}
