//! Notes that outlast a session, in two small files of the profile's that a person can edit.

use std::{fs, path::PathBuf};

use runstead_client::{
    Result,
    v1::{Error, Reason},
};
use runstead_proto::limits::KIB;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Text, Tool, file_error};
use crate::{agent::Agent, calls::Call, clip, host::Host};

/// All of it is in every prompt.
const STORE_BYTES: usize = 4 * KIB;
/// As Hermes Agent has it, so that its files can be copied in.
const BETWEEN: &str = "\n§\n";

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Store {
    #[default]
    Memory,
    User,
}

impl Store {
    fn path(self, host: &Host) -> PathBuf {
        host.own_folder().join("memories").join(if matches!(self, Self::User) {
            "USER.md"
        } else {
            "MEMORY.md"
        })
    }
}

fn entries(content: &str) -> Vec<String> {
    content.split(BETWEEN).map(str::trim).filter(|entry| !entry.is_empty()).map(str::to_owned).collect()
}

pub fn recall(host: &Host) -> String {
    let listed = |(store, title): (Store, &str)| {
        let lines: String = entries(&Text::read_linked(&store.path(host)).ok()?.content)
            .iter()
            .map(|entry| format!("- {entry}\n"))
            .collect();
        (!lines.is_empty()).then(|| format!("{title}:\n{}\n", clip(&lines, 2 * STORE_BYTES)))
    };
    [(Store::Memory, "Your notes"), (Store::User, "About the user")].into_iter().filter_map(listed).collect()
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
        if old_text.iter().chain(&content).any(|text| text.trim().is_empty() || text.contains(BETWEEN)) {
            return Err(Error::invalid(
                "`content` and `old_text` cannot be blank, or have a line that is only §",
            ));
        }
        let path = super::workspace::real(&target.unwrap_or_default().path(agent.host))?;
        let folder = path.parent().unwrap_or(&path);
        // Other runs of the profile change it too.
        let lock =
            fs::create_dir_all(folder).and_then(|()| fs::File::open(folder)).map_err(file_error(folder))?;
        lock.lock().map_err(file_error(folder))?;
        let mut text = Text::read_or_new(&path)?;
        let (mut all, before_bytes) = (entries(&text.content), text.content.len());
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
        text.content = all.join(BETWEEN);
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
