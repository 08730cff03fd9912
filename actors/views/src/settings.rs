//! The settings that are in force on this node, and the profiles that a listing may show.

use std::sync::Arc;

use runstead_domain::{Caller, settings::Settings};
use runstead_engine::At;
use runstead_proto::{
    Result,
    v1::{Origin, Session, TaskRef},
};
use tokio::sync::watch;

/// Cheap to clone.
#[derive(Clone)]
pub struct CurrentSettings(pub watch::Receiver<At<Settings>>);

impl CurrentSettings {
    pub fn get(&self) -> Arc<Settings> {
        self.0.borrow().state.clone()
    }

    pub fn seq(&self) -> u64 {
        self.0.borrow().seq
    }

    /// Asking for no profile means all that the caller sees.
    pub(crate) fn profile_filter<'a>(&self, caller: &'a Caller, asked: &str) -> Result<ProfileFilter<'a>> {
        if !asked.is_empty() {
            self.get().profile(caller, asked)?;
        }
        Ok(ProfileFilter { caller, asked: asked.to_owned() })
    }
}

/// Passes what a caller both may see and has asked for.
pub(crate) struct ProfileFilter<'a> {
    caller: &'a Caller,
    asked: String,
}

impl ProfileFilter<'_> {
    pub fn is_asked_for(&self, profile: &str) -> bool {
        self.asked.is_empty() || self.asked == profile
    }

    /// For what belongs to a profile, and perhaps comes from a task.
    pub fn passes(&self, profile: &str, task: Option<&TaskRef>) -> bool {
        self.caller.sees_origin(profile, task) && self.is_asked_for(profile)
    }

    pub fn passes_session(&self, session: &Session) -> bool {
        self.passes(&session.profile, session.task.as_ref())
    }

    /// For a workflow or a schedule.
    pub fn passes_work(&self, origin: Option<&Origin>) -> bool {
        origin.is_some_and(|origin| self.caller.sees_work_of(origin) && self.is_asked_for(&origin.profile))
    }
}
