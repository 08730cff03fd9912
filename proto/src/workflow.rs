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

    /// Whether it has an answer.
    pub fn is_success(self) -> bool {
        matches!(self, Self::Done | Self::Partial)
    }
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
        let place = [
            (self.line > 0).then(|| format!("line {}, column {}", self.line, self.column)),
            (!self.node.is_empty()).then(|| format!("node {}", self.node)),
            (!self.field.is_empty()).then(|| self.field.clone()),
        ];
        let place: Vec<_> = place.into_iter().flatten().collect();
        let colon = if place.is_empty() { "" } else { ": " };
        write!(formatter, "{}{colon}{}", place.join(", "), self.message)?;
        if self.suggestion.is_empty() {
            Ok(())
        } else {
            write!(formatter, "; did you mean {}?", self.suggestion)
        }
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
