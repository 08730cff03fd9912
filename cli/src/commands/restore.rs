//! `runstead restore`: makes a store from a backup. Work that may have run since the backup is held for a
//! person, so that it is not repeated.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Result, bail, ensure};
use futures::TryStreamExt;
use runstead_actors::{Held, hold_restored_work};
use runstead_store::{Log, Node, PostgresLog, PostgresUrl, SledLog, StoreError};
use serde_json::{Value, json};

use super::maintenance::{KEY_REMARK, print_problem};
use crate::{
    home::Home,
    output::{Output, brief, harmless, spinner},
    store::{self, Store},
    when,
};

const HELD_TASK_ADVICE: &str =
    "Let a task run with `runstead answer ID release`, or put it away with `runstead answer ID archive`.";
const TOKEN_REMARK: &str = "Tokens are as they were at the backup. Look in `runstead token list` for any that you have revoked since.";

#[derive(clap::Args)]
pub struct Restore {
    /// A file that `runstead backup` wrote
    #[arg(required_unless_present = "in_place")]
    file: Option<PathBuf>,
    /// Declare that PostgreSQL's own tools have restored the database, or that it has lost commits
    #[arg(long, conflicts_with = "file")]
    in_place: bool,
    #[command(flatten)]
    store: Store,
}

impl Restore {
    pub async fn run(self, output: Output) -> Result<()> {
        let home = Home::find()?;
        let url = self.store.url(&home.config()?)?;
        let progress = spinner().with_message("restoring");
        let held = match (&self.file, &url) {
            (None, None) => bail!("--in-place is for PostgreSQL; name the database with --store"),
            (None, Some(url)) => in_place(url).await?,
            (Some(file), Some(url)) => into_database(&home, file, url).await?,
            (Some(file), None) => into_folder(&home, file).await?,
        };
        progress.finish_and_clear();
        let items: Vec<_> = held.iter().filter_map(item).collect();
        let (mut json, mut text) = match &url {
            Some(url) => (
                json!({ "status": "restored", "store": url.to_string() }),
                format!("{url} is ready. Start its gateways with `runstead serve`."),
            ),
            None => {
                let folder = home.path().display().to_string();
                let text = format!("Restored into {}. Start it with `runstead serve`.", harmless(&folder));
                (json!({ "status": "restored", "home": folder }), text)
            }
        };
        if !items.is_empty() {
            text += "\n\nThese may have run since the backup, so they wait for you in `runstead inbox`:";
        }
        for Item { kind, id, title, .. } in &items {
            text += &format!("\n  {kind:8}  {}  {}", brief(id, 100), brief(title, 200));
        }
        if items.iter().any(|item| item.kind == "task") {
            text += &format!("\n\n{HELD_TASK_ADVICE}");
        }
        json["held"] = items.iter().map(Item::json).collect();
        output.show(json, || text)?;
        if url.is_none() {
            output.remark(KEY_REMARK)?;
        }
        output.remark(TOKEN_REMARK)?;
        let is_whole = !held.iter().any(|held| matches!(held, Held::Unreadable(_)));
        ensure!(
            is_whole,
            "all else is restored, but the backup lacks part of what is named above; purge that"
        );
        Ok(())
    }
}

/// A piece of held work, as the command lists it.
struct Item {
    kind: &'static str,
    id: String,
    stream: String,
    title: String,
}

impl Item {
    fn json(&self) -> Value {
        json!({ "id": self.id, "kind": self.kind, "stream": self.stream, "title": self.title })
    }
}

/// Describes held work for the listing. A damaged stream is printed as a problem instead.
fn item(held: &Held) -> Option<Item> {
    let (kind, id, stream, title) = match held {
        Held::Task { task, .. } if task.is_owned() => {
            let title = "its turn is ended instead; a new message takes it up".to_owned();
            ("session", &task.session_id, task.owner.clone(), title)
        }
        Held::Task { board, task } => ("task", &task.id, format!("board/{board}"), task.title.clone()),
        Held::Workflow(workflow) => {
            ("workflow", &workflow.id, format!("workflow/{}", workflow.id), workflow.name.clone())
        }
        Held::Slot(schedule) => {
            let title = format!("{}, due {}", schedule.name, when::show(schedule.held_slot));
            ("schedule", &schedule.id, format!("schedule/{}", schedule.id), title)
        }
        Held::Unreadable(problem) => {
            print_problem(problem);
            return None;
        }
    };
    Some(Item { kind, id: id.clone(), stream, title })
}

/// Restores into a temporary folder, and holds the restored work there. A crash therefore never leaves a
/// store in place whose work would run again unasked.
async fn restore_aside(home: &Home, file: &Path) -> Result<(tempfile::TempDir, Arc<SledLog>, Vec<Held>)> {
    home.create()?;
    let folder = tempfile::TempDir::with_prefix_in("restoring-", home.path())?;
    SledLog::restore(folder.path(), file)?;
    let log = Arc::new(SledLog::open(folder.path(), home.config()?.store_options())?);
    let mut held = hold_restored_work(&*log).await?;
    // The backup of a damaged store is a valid file, but lacks part of some streams. Verifying finds all such
    // streams, so its findings replace those from holding the work.
    held.retain(|held| !matches!(held, Held::Unreadable(_)));
    let mut reports = runstead_actors::verify(log.clone());
    while let Some(report) = reports.try_next().await? {
        held.extend(report.problems.into_iter().map(Held::Unreadable));
    }
    Ok((folder, log, held))
}

async fn into_folder(home: &Home, file: &Path) -> Result<Vec<Held>> {
    home.create()?;
    let lock = home.lock()?;
    if SledLog::exists(home.path()) {
        return Err(StoreError::Exists(home.path().to_owned()).into());
    }
    let (folder, log, held) = restore_aside(home, file).await?;
    drop(log);
    std::fs::rename(folder.path().join("store"), home.path().join("store"))?;
    lock.sync_all()?;
    Ok(held)
}

async fn into_database(home: &Home, file: &Path, url: &PostgresUrl) -> Result<Vec<Held>> {
    let key = home.shared_secret_key()?;
    let (_folder, log, held) = restore_aside(home, file).await?;
    PostgresLog::migrate(&log, url, &key, |_, _| {}).await.map_err(store::at(url))?;
    Ok(held)
}

/// Marks a database as restored by other tools, and joins it as its only node in order to hold its work.
async fn in_place(url: &PostgresUrl) -> Result<Vec<Held>> {
    PostgresLog::inspect(url).await.map_err(store::at(url))?.mark_restored().await?;
    let node = Node {
        address: "runstead restore".to_owned(),
        certificate: Vec::new(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        started_micros: jiff::Timestamp::now().as_microsecond(),
        takes_shards: true,
    };
    let log = PostgresLog::join_alone(url, node).await.map_err(store::at(url))?;
    let held = hold_restored_work(&log).await;
    if let Some(shards) = log.shards() {
        shards.leave().await;
    }
    Ok(held?)
}
