//! Helpers on workflows: statuses, a gate's options, a fan-out's counts, and showing a finding from
//! the validation of a graph.

use std::fmt;

use crate::v1::*;

impl WorkflowStatus {
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Done | Self::Failed | Self::Stopped | Self::Partial)
    }
}

impl NodeStatus {
    pub fn is_settled(self) -> bool {
        !matches!(self, Self::Unspecified | Self::Pending | Self::Running | Self::Held)
    }

    /// Whether the node ended with an output that later nodes can use.
    pub fn is_success(self) -> bool {
        matches!(self, Self::Done | Self::Partial)
    }
}

impl Gate {
    /// Whether a number stands for an option, which it cannot if the options are numbers themselves.
    pub fn takes_numbers(&self) -> bool {
        !self.options.is_empty() && self.options.iter().all(|option| option.parse::<f64>().is_err())
    }

    /// The option that someone typed, in any case or by its number.
    pub fn option_meant(&self, typed: &str) -> Option<&String> {
        if let Some(option) = option_named(&self.options, typed) {
            return Some(option);
        }
        if !self.takes_numbers() {
            return None;
        }
        let number: usize = typed.trim().parse().ok()?;
        self.options.get(number.checked_sub(1)?)
    }
}

/// The option with this text. Letter case is forgiven, unless it is all that tells two options apart.
pub fn option_named<'a>(options: &'a [String], typed: &str) -> Option<&'a String> {
    if let Some(exact) = options.iter().find(|option| option.trim() == typed.trim()) {
        return Some(exact);
    }
    let typed = typed.trim().to_lowercase();
    let mut alike = options.iter().filter(|option| option.trim().to_lowercase() == typed);
    let first = alike.next()?;
    alike.next().is_none().then_some(first)
}

impl FanOut {
    pub fn success_count(&self) -> u32 {
        self.done_count + self.partial_count
    }

    pub fn settled_count(&self) -> u32 {
        self.success_count() + self.failed_count + self.skipped_count + self.cancelled_count
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut place = Vec::new();
        if self.line > 0 {
            place.push(format!("line {}, column {}", self.line, self.column));
        }
        if !self.node.is_empty() {
            place.push(format!("node {}", self.node));
        }
        if !self.field.is_empty() {
            place.push(self.field.clone());
        }
        if !place.is_empty() {
            write!(formatter, "{}: ", place.join(", "))?;
        }
        formatter.write_str(&self.message)?;
        if !self.suggestion.is_empty() {
            write!(formatter, "; did you mean {}?", self.suggestion)?;
        }
        Ok(())
    }
}

impl Record {
    pub fn workflow_event(&self) -> Option<&WorkflowEvent> {
        match self.event.as_ref()?.kind.as_ref()? {
            event::Kind::Workflow(event) => Some(event),
            _ => None,
        }
    }
}
