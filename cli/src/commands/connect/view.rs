//! The targets of a connection operation (its servers or apps) as lines of text.

use runstead_client::v1::*;
pub use runstead_tui::operation_view::{link, mark, status};

use crate::output::{BOLD, brief, styled};

/// A target's name and status, with any login link, whole, on a line of its own.
pub fn row(connection: &Connection, target: &Target) -> String {
    let (style, mark) = mark(target);
    let status = brief(&status(target, connection.settled_by()), usize::MAX);
    let link = link(target).map(|link| format!("\n  {link}")).unwrap_or_default();
    format!("{} {}  {status}{link}", styled(style, mark), styled(BOLD, brief(&target.name, 100)))
}

pub fn rows(connection: &Connection) -> String {
    connection.targets.iter().map(|target| row(connection, target)).collect::<Vec<_>>().join("\n")
}
