//! Reports of what the gateway has seen for itself during an attempt to connect a target, which is a server
//! or an app. Only a report can mark a target as connected. No command from a client can.

use borsh::{BorshDeserialize, BorshSerialize};
use runstead_proto::{
    is_web_link,
    limits::KIB,
    prefix,
    v1::{TargetState::*, *},
};

use super::{OperationDraft, Try};
use crate::validate::{LABEL_BYTES, one_line};

const LINK_BYTES: usize = 8 * KIB;
const NAMED_TOOLS: usize = 100;

/// What has happened in one attempt.
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub enum Report {
    /// Where a person logs in, with the account to watch if it is a managed connector's.
    Link {
        url: String,
        account_id: String,
    },
    /// The attempt is about to do what cannot be undone: save a server, or create an account.
    Committing,
    Connected {
        tools: Vec<String>,
        discovery_error: String,
    },
    Failed(String),
    Expired,
}

/// Whether an attempt is to go on. Skipping its target or interrupting the operation cancels it, unless it
/// had already reported [`Report::Committing`].
pub fn wants(connection: &Connection, attempt: &Try) -> bool {
    let is_wanted = |target: &Target| match target.state() {
        Pending | Initiated | Connected => true,
        Skipped => target.committed,
        NotConnected => target.committed || connection.settled_by() != SettledBy::Interrupt,
        Failed | Expired | Unspecified => false,
    };
    connection
        .target(&attempt.target)
        .is_some_and(|target| target.attempt == attempt.number && is_wanted(target))
}

/// The text on one line, or `otherwise` if that leaves nothing.
fn readable(text: &str, otherwise: &str) -> String {
    let line = one_line(prefix(text, LABEL_BYTES));
    if line.is_empty() { otherwise.to_owned() } else { line }
}

impl OperationDraft<'_> {
    /// Moves a target as a report says, unless the attempt is no longer its current one.
    pub fn take_report(&mut self, attempt: &Try, report: Report) {
        let is_current = |target: &&Target| target.is_live() && target.attempt == attempt.number;
        let Some(old) = self.connection.target(&attempt.target).filter(is_current).cloned() else { return };
        let target = old.clone();
        let (changed, by) = match report {
            Report::Link { url, account_id }
                if !is_web_link(&url) || url.len() > LINK_BYTES || account_id.len() > LABEL_BYTES =>
            {
                let cause = "its link is not an http or https address of a usable length".to_owned();
                return self.take_report(attempt, Report::Failed(cause));
            }
            Report::Link { url, account_id } => {
                (Target { state: Initiated.into(), connect_url: url, account_id, ..target }, Mover::Watcher)
            }
            Report::Committing => {
                (Target { committed: true, connect_url: String::new(), ..target }, Mover::Watcher)
            }
            // A target cannot go straight from pending to connected, so it passes through initiated first.
            Report::Connected { .. } if old.state() == Pending => {
                self.move_target(Target { state: Initiated.into(), ..target }, Mover::Watcher);
                return self.take_report(attempt, report);
            }
            Report::Connected { mut tools, discovery_error } => {
                let tool_count = tools.len() as u32;
                let discovery_error = readable(&discovery_error, "");
                tools.truncate(NAMED_TOOLS);
                (
                    Target { state: Connected.into(), tools, tool_count, discovery_error, ..target },
                    Mover::Watcher,
                )
            }
            Report::Failed(cause) => (
                Target {
                    state: Failed.into(),
                    committed: false,
                    detail: readable(&cause, "it failed, and did not say why"),
                    ..target
                },
                Mover::Watcher,
            ),
            Report::Expired => (
                Target { state: Expired.into(), detail: "its link has expired".to_owned(), ..target },
                Mover::Clock,
            ),
        };
        if changed != old {
            self.move_target(changed, by);
        }
    }
}
