//! A card's rows in words.

use anstyle::{AnsiColor, Style};
use runstead_client::v1::*;

use crate::output::{BOLD, DIM, brief, counted, styled, word};

pub fn status(target: &Target, settled_by: SettledBy) -> String {
    let said = match target.state() {
        TargetState::NotConnected if target.committed && !target.detail.is_empty() => {
            "not waited for".to_owned()
        }
        TargetState::Pending if target.takes_approval() => {
            format!("waits for approval to {}", word(target.action()))
        }
        TargetState::Initiated if !target.connect_url.is_empty() => "waits for a login".to_owned(),
        TargetState::Pending | TargetState::Initiated => "connecting".to_owned(),
        TargetState::Connected if !target.discovery_error.is_empty() => {
            format!("connected, but its tools could not be listed: {}", target.discovery_error)
        }
        TargetState::Connected if target.kind() == TargetKind::Mcp => {
            format!("connected, with {}", counted(target.tool_count.into(), "tool"))
        }
        TargetState::NotConnected => match settled_by {
            SettledBy::Deadline => "left as it was at the deadline",
            SettledBy::Interrupt => "called off, and left as it was",
            _ => "left as it was",
        }
        .to_owned(),
        other => word(other),
    };
    if target.detail.is_empty() { said } else { format!("{said}: {}", target.detail) }
}

pub fn mark(target: &Target) -> (Style, &'static str) {
    match target.state() {
        TargetState::Connected => (AnsiColor::Green.on_default(), "✓"),
        TargetState::Failed | TargetState::Expired | TargetState::NotConnected => {
            (AnsiColor::Red.on_default(), "✗")
        }
        TargetState::Skipped => (DIM, "–"),
        _ if target.is_live() => (AnsiColor::Cyan.on_default(), "…"),
        _ => (AnsiColor::Yellow.on_default(), "?"),
    }
}

/// With its link, whole, on a line of its own.
pub fn row(connection: &Connection, target: &Target) -> String {
    let ((style, mark), status) = (mark(target), brief(&status(target, connection.settled_by()), usize::MAX));
    let link = link(target).map(|link| format!("\n  {link}")).unwrap_or_default();
    format!("{} {}  {status}{link}", styled(style, mark), styled(BOLD, brief(&target.name, 100)))
}

pub fn rows(connection: &Connection) -> String {
    connection.targets.iter().map(|target| row(connection, target)).collect::<Vec<_>>().join("\n")
}

/// The gateway lets no other kind through, but it is this machine's browser that would be aimed.
pub fn link(target: &Target) -> Option<&str> {
    Some(&*target.connect_url).filter(|url| runstead_proto::is_web_link(url))
}
