//! The tool `memory`: notes that outlast a session, in two small files of the profile's that a person can edit.

use std::{fs, path::PathBuf};

use runstead_client::{
    Result,
    v1::{Error, Reason},
};
use runstead_proto::limits::KIB;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{TextFile, Tool, file_error};
use crate::{agent::Agent, calls::Call, cut_middle, run_context::RunContext};

/// The limit on each file. It is small because both are in every prompt.
const STORE_BYTES: usize = 4 * KIB;
/// What stands between entries. Hermes Agent uses the same, so its files can be copied in.
const SEPARATOR: &str = "\n§\n";

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Store {
    #[default]
    Memory,
    User,
}

impl Store {
    fn path(self, run: &RunContext) -> PathBuf {
        let name = match self {
            Self::Memory => "MEMORY.md",
            Self::User => "USER.md",
        };
        run.tenant_folder().join("memories").join(name)
    }
}

fn entries(content: &str) -> Vec<String> {
    content.split(SEPARATOR).map(str::trim).filter(|entry| !entry.is_empty()).map(str::to_owned).collect()
}

/// Both files as lists for the system prompt. One that is missing or cannot be read is left out.
pub fn recall(run: &RunContext) -> String {
    let mut lists = String::new();
    for (store, title) in [(Store::Memory, "Your notes"), (Store::User, "About the user")] {
        let Ok(text) = TextFile::read_linked(&store.path(run)) else { continue };
        let list: String = entries(&text.content).iter().map(|entry| format!("- {entry}\n")).collect();
        if !list.is_empty() {
            lists += &format!("{title}:\n{}\n", cut_middle(&list, 2 * STORE_BYTES));
        }
    }
    lists
}

/// Keeps short, lasting facts, which you are shown at the start of every turn. The `target` is memory for your own
/// notes, or user for who the user is and what they prefer.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Action {
    /// Adds an entry.
    Add { target: Option<Store>, content: String },
    /// Replaces the one entry that has `old_text` in it.
    Replace { target: Option<Store>, old_text: String, content: String },
    /// Removes that entry.
    Remove { target: Option<Store>, old_text: String },
}

impl Tool for Action {
    const NAME: &'static str = "memory";

    async fn run(self, agent: &Agent<'_>, _: &mut Call) -> Result<Value> {
        let (target, old_text, content) = match self {
            Self::Add { target, content } => (target, None, Some(content)),
            Self::Replace { target, old_text, content } => (target, Some(old_text), Some(content)),
            Self::Remove { target, old_text } => (target, Some(old_text), None),
        };
        if old_text.iter().chain(&content).any(|text| text.trim().is_empty() || text.contains(SEPARATOR)) {
            return Err(Error::invalid(
                "`content` and `old_text` cannot be blank, or have a line that is only §",
            ));
        }
        let path = super::workspace::real_path(&target.unwrap_or_default().path(agent.run))?;
        let folder = path.parent().unwrap_or(&path);
        // The folder is locked, since other agents of the same profile may be changing the file.
        let lock =
            fs::create_dir_all(folder).and_then(|()| fs::File::open(folder)).map_err(file_error(folder))?;
        lock.lock().map_err(file_error(folder))?;
        let mut text = TextFile::read_or_new(&path)?;
        let mut all = entries(&text.content);
        let before_bytes = text.content.len();
        let mut position = all.len();
        if let Some(old_text) = old_text {
            let found: Vec<_> =
                (0..all.len()).filter(|index| all[*index].contains(old_text.trim())).collect();
            let [only] = found[..] else {
                return Err(Error::invalid(format!(
                    "`old_text` is in {} entries, and must be in one",
                    found.len()
                )));
            };
            all.remove(only);
            position = only;
        }
        if let Some(entry) =
            content.map(|content| content.trim().to_owned()).filter(|entry| !all.contains(entry))
        {
            all.insert(position, entry);
        }
        text.content = all.join(SEPARATOR);
        if text.content.len() > STORE_BYTES.max(before_bytes) {
            return Err(Error::new(
                Reason::TooLarge,
                format!("it would be over its {STORE_BYTES} bytes; shorten or remove entries first"),
            ));
        }
        text.write(&path)?;
        Ok(json!({"entry_count": all.len(), "free_bytes": STORE_BYTES.saturating_sub(text.content.len())}))
    }
}
