//! Whose a workflow run or a schedule is.

use runstead_proto::{
    DEFAULT_BOARD, Result, StreamName, is_system_board,
    v1::{Error, Origin},
};

use crate::{
    Caller,
    board::tenant_for,
    settings::{DEFAULT_PROFILE, Settings},
};

fn or_own(asked: &str, own: &[String], default: &str) -> String {
    match (asked.trim(), own) {
        ("", [only]) => only.clone(),
        ("", _) => default.to_owned(),
        (asked, _) => asked.to_owned(),
    }
}

impl Caller {
    /// The profile that a request means, if it exists for this caller.
    pub fn profile(&self, asked: &str, settings: &Settings) -> Result<String> {
        let name = or_own(&asked.to_lowercase(), self.profiles(), DEFAULT_PROFILE);
        settings.profile(self, &name).map(|profile| profile.name.clone())
    }

    /// What this caller asked for, checked and with its defaults filled in.
    pub fn origin(&self, asked: Origin, settings: &Settings) -> Result<Origin> {
        let profile = self.profile(&asked.profile, settings)?;
        let board = or_own(&asked.board, self.boards(), DEFAULT_BOARD);
        StreamName::board(&board)?;
        if is_system_board(&board) || !self.sees_board(&board) {
            return Err(Error::not_found("board", &board));
        }
        if !asked.session_id.is_empty() {
            StreamName::session(&asked.session_id)?;
        }
        Ok(Origin {
            profile,
            board,
            tenant: tenant_for(self, &asked.tenant)?.unwrap_or_default(),
            session_id: if self.prints_to(&asked.session_id) { String::new() } else { asked.session_id },
            created_by: Some(self.author.clone()),
            created_by_task_id: self.run().map(|run| run.task.id.clone()).unwrap_or_default(),
            schedule_id: String::new(),
        })
    }

    /// A run works with other profiles, so its bound is its tenant, as it is for tasks.
    pub fn sees_work_of(&self, origin: &Origin) -> bool {
        self.sees_board(&origin.board)
            && self.run().map_or_else(|| self.sees(&origin.profile), |run| run.task.tenant == origin.tenant)
    }
}

/// The stream that is told when this origin's work holds or ends.
pub(crate) fn listener(origin: &Origin) -> Option<String> {
    StreamName::session(&origin.session_id).ok().map(|stream| stream.to_string())
}
