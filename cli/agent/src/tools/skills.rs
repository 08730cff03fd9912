//! Skills: folders of the profile's, each with a `SKILL.md` that begins with its description.

use std::{
    fs,
    path::{Path, PathBuf},
};

use runstead_client::{
    Result,
    v1::{Error, Reason},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Text, Tool, file_error, workspace::real, wrong_state};
use crate::{agent::Agent, calls::Call, host::Host};

pub const MAIN_FILE: &str = "SKILL.md";
const SKILLS: usize = 1000;
const NAME_BYTES: usize = 64;
const LISTED_FILES: usize = 200;
/// A skill's folder may be in that of a category, which may be in another.
const DEPTH: usize = 4;

#[derive(Serialize)]
pub struct Skill {
    pub name: String,
    pub description: String,
    #[serde(skip)]
    folder: PathBuf,
}

/// From its front matter, else its first line of prose.
fn description(content: &str) -> String {
    let (matter, body) =
        content.strip_prefix("---").and_then(|rest| rest.split_once("\n---")).unwrap_or(("", content));
    let parsed = yaml_serde::from_str::<Value>(matter)
        .ok()
        .and_then(|matter| Some(matter["description"].as_str()?.to_owned()));
    // A description with a colon in it is often left unquoted, which YAML refuses.
    let loose = || matter.lines().find_map(|line| line.strip_prefix("description:"));
    let first_line = || body.lines().find(|line| !line.trim().is_empty() && !line.starts_with('#'));
    parsed.as_deref().or_else(loose).or_else(first_line).unwrap_or_default().trim().to_owned()
}

fn files_in(folder: &Path, follows_links: bool) -> impl Iterator<Item = PathBuf> + use<> {
    let mut walk = ignore::WalkBuilder::new(folder);
    walk.standard_filters(false)
        .hidden(true)
        .follow_links(follows_links)
        .max_depth(Some(DEPTH))
        .sort_by_file_path(Path::cmp);
    walk.build().flatten().map(ignore::DirEntry::into_path).filter(|path| path.is_file())
}

/// A tenant's own come first, and hide the profile's of the same name.
pub fn index(host: &Host) -> Vec<Skill> {
    let mut all: Vec<Skill> = Vec::new();
    let mains = [host.own_folder(), host.profile_folder()].into_iter().flat_map(|own| {
        // That one would make all the others its files.
        let stray = own.join("skills").join(MAIN_FILE);
        files_in(&own.join("skills"), true).filter(move |path| *path != stray)
    });
    for main in mains.filter(|path| path.ends_with(MAIN_FILE)).take(2 * SKILLS) {
        let folder = main.parent().unwrap_or(&main).to_owned();
        let name = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        if let Some(text) =
            all.iter().all(|other| other.name != name).then(|| Text::read_linked(&main).ok()).flatten()
        {
            all.push(Skill { name, description: description(&text.content), folder });
        }
    }
    all
}

pub fn folder(host: &Host, name: &str) -> Result<PathBuf> {
    let missing =
        || Error::new(Reason::NotFound, format!("there is no skill {name:?}; skills_list has them"));
    index(host).into_iter().find(|skill| skill.name == name).map(|skill| skill.folder).ok_or_else(missing)
}

fn file(folder: &Path, name: Option<&str>) -> Result<PathBuf> {
    let (folder, path) = (real(folder)?, real(&folder.join(name.unwrap_or(MAIN_FILE)))?);
    if path.starts_with(folder) {
        Ok(path)
    } else {
        Err(Error::denied("`file_path` leads out of the skill's folder"))
    }
}

/// Lists your skills: instructions for work that recurs.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {}

impl Tool for List {
    const NAME: &'static str = "skills_list";

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, agent: &Agent<'_>, _: &mut Call) -> Result<Value> {
        Ok(json!({"skills": index(agent.host)}))
    }
}

/// Reads a skill, or one of its other files.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct View {
    name: String,
    file_path: Option<String>,
}

impl Tool for View {
    const NAME: &'static str = "skill_view";

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, agent: &Agent<'_>, _: &mut Call) -> Result<Value> {
        let folder = folder(agent.host, &self.name)?;
        let names = files_in(&folder, false)
            .filter_map(|path| Some(path.strip_prefix(&folder).ok()?.to_str()?.to_owned()));
        let content = Text::read(&file(&folder, self.file_path.as_deref())?)?.content;
        Ok(
            json!({"content": content, "folder": folder.to_string_lossy(), "files": names.take(LISTED_FILES).collect::<Value>()}),
        )
    }
}

/// Saves how you did something that will recur, or corrects a skill that proved wrong.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Manage {
    /// Makes a skill.
    Create {
        /// Lower-case letters, digits, - and _.
        name: String,
        /// Its SKILL.md: Markdown after YAML front matter with a `description` of when to use it.
        content: String,
    },
    /// Replaces its SKILL.md.
    Edit { name: String, content: String },
    /// Replaces a piece of its SKILL.md, or of another file.
    Patch { name: String, old_string: String, new_string: String, file_path: Option<String> },
    /// Adds or replaces another file of it.
    WriteFile { name: String, file_path: String, file_content: String },
    /// Removes such a file.
    RemoveFile { name: String, file_path: String },
    /// Removes the skill.
    Delete { name: String },
}

fn write(path: &Path, content: &str) -> Result<()> {
    if path.ends_with(MAIN_FILE) && description(content).is_empty() {
        return Err(Error::invalid("a skill needs a `description` in its front matter"));
    }
    let mut text = Text::read_or_new(path)?;
    text.set(content);
    text.write(path)
}

impl Tool for Manage {
    const NAME: &'static str = "skill_manage";

    async fn run(self, agent: &Agent<'_>, _: &mut Call) -> Result<Value> {
        let (host, own_skills) = (agent.host, agent.host.own_folder().join("skills"));
        let own = |name: &str| {
            let (folder, shared) = (folder(host, name)?, || {
                wrong_state(format!(
                    "{name} is linked from elsewhere or shared, so only a person can change it"
                ))
            });
            real(&folder)?.starts_with(real(&own_skills)?).then_some(folder).ok_or_else(shared)
        };
        match self {
            Self::Create { name, content } => {
                let is_plain =
                    name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_".contains(c));
                if !is_plain || !(1..=NAME_BYTES).contains(&name.len()) {
                    return Err(Error::invalid("`name` takes up to 64 lower-case letters, digits, - and _"));
                } else if folder(host, &name).is_ok()
                    || own_skills.join(&name).exists()
                    || index(host).len() >= SKILLS
                {
                    return Err(wrong_state(format!(
                        "the name {name} is taken, or there are {SKILLS} skills; use edit or patch"
                    )));
                }
                write(&real(&own_skills.join(name).join(MAIN_FILE))?, &content)?;
            }
            Self::Edit { name, content } => write(&file(&own(&name)?, None)?, &content)?,
            Self::WriteFile { name, file_path, file_content } => {
                write(&file(&own(&name)?, Some(&file_path))?, &file_content)?
            }
            Self::Patch { name, old_string, new_string, file_path } => {
                let path = file(&own(&name)?, file_path.as_deref())?;
                let mut text = Text::read(&path)?;
                text.replace(&old_string, &new_string, false).and_then(|_| write(&path, &text.content))?;
            }
            Self::RemoveFile { name, file_path } => match file(&own(&name)?, Some(&file_path))? {
                path if path.ends_with(MAIN_FILE) => {
                    return Err(Error::invalid("a skill cannot do without its SKILL.md; use delete"));
                }
                path => fs::remove_file(&path).map_err(file_error(&path))?,
            },
            Self::Delete { name } => {
                own(&name).and_then(|folder| fs::remove_dir_all(&folder).map_err(file_error(&folder)))?
            }
        }
        Ok(json!({}))
    }
}
