//! Helpers on tasks, their attachments, and the names of boards.

use crate::{
    prefix,
    v1::{Attachment, BlobRef, BoardEvent, Record, Task, TaskStatus, event},
};

/// The board that always exists.
pub const DEFAULT_BOARD: &str = "default";
/// The limit on a file's name. It leaves room to add a number within the 255 bytes that file systems allow.
const FILE_NAME_BYTES: usize = 200;

/// The hidden board that holds the tasks of this board's workflows.
pub fn system_board(board_id: &str) -> String {
    format!("_{}", home_board(board_id))
}

/// The board that a system board belongs to, or any other board itself.
pub fn home_board(board_id: &str) -> &str {
    board_id.strip_prefix('_').unwrap_or(board_id)
}

pub fn is_system_board(board_id: &str) -> bool {
    home_board(board_id) != board_id
}

/// The last part of a path, as a name that cannot leave its folder. `None` if nothing is left.
pub fn file_name(path: &str) -> Option<String> {
    let last = path.rsplit(['/', '\\']).next()?;
    let name = last.replace(char::is_control, "");
    let name = prefix(name.trim(), FILE_NAME_BYTES).trim_end();
    (!name.trim_matches('.').is_empty()).then(|| name.to_owned())
}

impl TaskStatus {
    /// Every status, in the order of a board's columns.
    pub const ALL: [Self; 9] = [
        Self::Triage,
        Self::Todo,
        Self::Scheduled,
        Self::Ready,
        Self::Running,
        Self::Blocked,
        Self::Review,
        Self::Done,
        Self::Archived,
    ];

    pub fn is_finished(self) -> bool {
        matches!(self, Self::Done | Self::Archived)
    }
}

impl Task {
    /// Whether another stream, such as a workflow, made the task and decides what becomes of it.
    pub fn is_owned(&self) -> bool {
        !self.owner.is_empty()
    }

    /// What to tell the person who must finish a review that the reviewing agent left without a verdict.
    pub fn reviewers_words(&self) -> Option<String> {
        let review = self.review.as_ref().filter(|review| review.pending && review.needs_person)?;
        Some(match review.remarks.trim() {
            "" => "Its reviewer gave no verdict, and said nothing.".to_owned(),
            words => format!("Its reviewer gave no verdict, and said:\n{words}"),
        })
    }

    /// Whether a person must review it, because the reviewing agent gave no verdict.
    pub fn needs_persons_review(&self) -> bool {
        self.review.as_ref().is_some_and(|review| review.pending && review.needs_person)
    }

    /// Whether its next run, or the one under way, is a review.
    pub fn is_in_review(&self) -> bool {
        self.review.as_ref().is_some_and(|review| review.pending)
    }
}

impl Attachment {
    /// `None` if an import did not find the file.
    pub fn content(&self) -> Option<&BlobRef> {
        self.blob.as_ref().filter(|blob| !blob.sha256.is_empty())
    }
}

impl Record {
    pub fn board_event(&self) -> Option<&BoardEvent> {
        match self.event.as_ref()?.kind.as_ref()? {
            event::Kind::Board(event) => Some(event),
            _ => None,
        }
    }
}
