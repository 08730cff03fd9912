//! Masks secrets in all that the agent shows to its model or writes to its session.

use std::{cell::RefCell, env, sync::LazyLock};

use regex::Regex;
use runstead_proto::{
    masks::Masks,
    secrets::{MASK, pattern, replace},
};
use runstead_sandbox::{Sandbox, Variables};
use serde_json::Value;

static RUNSTEAD_TOKENS: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b(?<v>rs[tr]_[\w-]{40,})"));

/// It masks Runstead's tokens, and the values of the variables that are passed to commands or have a
/// secret's name. Anything else that only looks like a secret stays, since it may be the very thing that
/// the model is working on.
pub struct Secrets {
    masks: RefCell<Masks>,
    /// The names of the variables that are never masked.
    exempt: Vec<String>,
}

impl Secrets {
    pub fn new(sandbox: &Sandbox, exempt: Vec<String>) -> Self {
        let secrets = Self { masks: RefCell::default(), exempt };
        secrets.add(&sandbox.passed_variables(&[]));
        let secret_name = pattern("(?i)(KEY|TOKEN|SECRET|PASSWORD|PASSWD)$");
        for (name, value) in env::vars_os() {
            let name = name.to_string_lossy().into_owned();
            if secret_name.is_match(&name) && !secrets.exempt.contains(&name) {
                secrets.masks.borrow_mut().add(&value.to_string_lossy(), MASK);
            }
        }
        secrets
    }

    /// Masks the values of these variables too, from now on.
    pub fn add(&self, passed: &Variables) {
        self.masks.borrow_mut().add_variables(passed, &self.exempt);
    }

    pub fn mask(&self, text: &str) -> String {
        replace(&self.masks.borrow().apply(text), &RUNSTEAD_TOKENS, &mut |_| Some(MASK.to_owned()))
    }

    /// Takes the text out of `unread`, masked. Unless no more is to come, it leaves an end that may be the
    /// start of a secret.
    pub fn take_masked(&self, unread: &mut String, is_last: bool) -> String {
        let masked = self.masks.borrow().take(unread, is_last);
        self.mask(&masked)
    }

    pub fn mask_within(&self, value: &mut Value) {
        runstead_tools::kit::each_text(value, &mut |text| *text = self.mask(text));
    }
}
