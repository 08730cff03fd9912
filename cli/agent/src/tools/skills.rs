//! The tools `skills_list`, `skill_view` and `skill_manage`. A skill is a folder of the profile's with
//! instructions for work that recurs, in a `SKILL.md` that begins with its description.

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

use super::{TextFile, Tool, file_error, workspace::real_path, wrong_state};
use crate::{agent::Agent, calls::Call, run_context::RunContext};

pub const MAIN_FILE: &str = "SKILL.md";
const MAX_SKILLS: usize = 1000;
const NAME_BYTES: usize = 64;
const LISTED_FILES: usize = 200;
/// A skill's folder may be in that of a category, which may be in another.
const MAX_DEPTH: usize = 4;

#[derive(Serialize)]
pub struct Skill {
    pub name: String,
    pub description: String,
    #[serde(skip)]
    folder: PathBuf,
}

/// A skill's description, from the front matter of its `SKILL.md` or else from the first line of prose.
fn description(content: &str) -> String {
    let (front_matter, body) =
        content.strip_prefix("---").and_then(|rest| rest.split_once("\n---")).unwrap_or(("", content));
    let parsed = yaml_serde::from_str::<Value>(front_matter)
        .ok()
        .and_then(|front_matter| Some(front_matter["description"].as_str()?.to_owned()));
    // A description with a colon in it is often left unquoted, which YAML refuses.
    let unquoted = || front_matter.lines().find_map(|line| line.strip_prefix("description:"));
    let first_line = || body.lines().find(|line| !line.trim().is_empty() && !line.starts_with('#'));
    parsed.as_deref().or_else(unquoted).or_else(first_line).unwrap_or_default().trim().to_owned()
}

fn files_in(folder: &Path, follows_links: bool) -> impl Iterator<Item = PathBuf> + use<> {
    let mut walk = ignore::WalkBuilder::new(folder);
    walk.standard_filters(false)
        .hidden(true)
        .follow_links(follows_links)
        .max_depth(Some(MAX_DEPTH))
        .sort_by_file_path(Path::cmp);
    walk.build().flatten().map(ignore::DirEntry::into_path).filter(|path| path.is_file())
}

/// Every skill that can be read. A tenant's own come first, and hide the profile's of the same name.
pub fn index(run: &RunContext) -> Vec<Skill> {
    let main_files = main_files(&run.tenant_folder()).chain(main_files(&run.profile_folder()));
    let mut skills: Vec<Skill> = Vec::new();
    for main_file in main_files.take(2 * MAX_SKILLS) {
        let Some(folder) = main_file.parent() else { continue };
        let Some(name) = folder.file_name() else { continue };
        let name = name.to_string_lossy().into_owned();
        if skills.iter().any(|other| other.name == name) {
            continue;
        }
        if let Ok(text) = TextFile::read_linked(&main_file) {
            skills.push(Skill { name, description: description(&text.content), folder: folder.to_owned() });
        }
    }
    skills
}

/// The `SKILL.md` of each skill in the folder of a profile or a tenant.
fn main_files(owner: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let skills = owner.join("skills");
    // One directly in `skills` would make a skill that has all the others as its files.
    let stray = skills.join(MAIN_FILE);
    files_in(&skills, true).filter(move |path| path.ends_with(MAIN_FILE) && *path != stray)
}

pub fn folder(run: &RunContext, name: &str) -> Result<PathBuf> {
    let missing =
        || Error::new(Reason::NotFound, format!("there is no skill {name:?}; skills_list has them"));
    index(run).into_iter().find(|skill| skill.name == name).map(|skill| skill.folder).ok_or_else(missing)
}

/// The folder of a skill that the agent may change.
fn changeable_folder(run: &RunContext, name: &str) -> Result<PathBuf> {
    let folder = folder(run, name)?;
    if !real_path(&folder)?.starts_with(real_path(&run.tenant_folder().join("skills"))?) {
        return Err(wrong_state(format!(
            "{name} is linked from elsewhere or shared, so only a person can change it"
        )));
    }
    Ok(folder)
}

/// The path of a file within a skill's folder. With no name, it is the skill's `SKILL.md`.
fn file(folder: &Path, name: Option<&str>) -> Result<PathBuf> {
    let real_folder = real_path(folder)?;
    let path = real_path(&folder.join(name.unwrap_or(MAIN_FILE)))?;
    if path.starts_with(real_folder) {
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
        Ok(json!({"skills": index(agent.run)}))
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
        let folder = folder(agent.run, &self.name)?;
        let names = files_in(&folder, false)
            .filter_map(|path| Some(path.strip_prefix(&folder).ok()?.to_str()?.to_owned()));
        let content = TextFile::read(&file(&folder, self.file_path.as_deref())?)?.content;
        let files: Value = names.take(LISTED_FILES).collect();
        Ok(json!({"content": content, "folder": folder.to_string_lossy(), "files": files}))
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
    let mut text = TextFile::read_or_new(path)?;
    text.set(content);
    text.write(path)
}

fn create(run: &RunContext, name: &str, content: &str) -> Result<()> {
    let is_plain = name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_".contains(c));
    if !is_plain || !(1..=NAME_BYTES).contains(&name.len()) {
        return Err(Error::invalid("`name` takes up to 64 lower-case letters, digits, - and _"));
    }
    let new_folder = run.tenant_folder().join("skills").join(name);
    if folder(run, name).is_ok() || new_folder.exists() || index(run).len() >= MAX_SKILLS {
        return Err(wrong_state(format!(
            "the name {name} is taken, or there are {MAX_SKILLS} skills; use edit or patch"
        )));
    }
    write(&real_path(&new_folder.join(MAIN_FILE))?, content)
}

impl Tool for Manage {
    const NAME: &'static str = "skill_manage";

    async fn run(self, agent: &Agent<'_>, _: &mut Call) -> Result<Value> {
        let run = agent.run;
        match self {
            Self::Create { name, content } => create(run, &name, &content)?,
            Self::Edit { name, content } => write(&file(&changeable_folder(run, &name)?, None)?, &content)?,
            Self::WriteFile { name, file_path, file_content } => {
                let path = file(&changeable_folder(run, &name)?, Some(&file_path))?;
                write(&path, &file_content)?;
            }
            Self::Patch { name, old_string, new_string, file_path } => {
                let path = file(&changeable_folder(run, &name)?, file_path.as_deref())?;
                let mut text = TextFile::read(&path)?;
                text.replace(&old_string, &new_string, false)?;
                write(&path, &text.content)?;
            }
            Self::RemoveFile { name, file_path } => {
                let path = file(&changeable_folder(run, &name)?, Some(&file_path))?;
                if path.ends_with(MAIN_FILE) {
                    return Err(Error::invalid("a skill cannot do without its SKILL.md; use delete"));
                }
                fs::remove_file(&path).map_err(file_error(&path))?;
            }
            Self::Delete { name } => {
                let folder = changeable_folder(run, &name)?;
                fs::remove_dir_all(&folder).map_err(file_error(&folder))?;
            }
        }
        Ok(json!({}))
    }
}
