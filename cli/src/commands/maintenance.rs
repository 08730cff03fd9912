//! Verify, backup, restore and purge. With no gateway running, the first two open the store itself.

use std::{
    io::{IsTerminal, Write},
    path::PathBuf,
};

use anyhow::{Result, bail, ensure};
use futures::{StreamExt, TryStreamExt};
use indicatif::HumanBytes;
use runstead_client::{
    Client,
    v1::{PurgeRequest, VerifyResponse},
};
use runstead_store::{PostgresLog, SledLog};
use serde_json::json;

use crate::{
    destination::Destination,
    home::{Home, connect},
    ids,
    output::{Output, complain, counted, harmless, object, spinner},
    store::{self, Store},
};

const KEY_REMARK: &str = "The secrets in a backup open only with its gateway's key, which is not in it: secret.key in the data folder, or RUNSTEAD_VAULT_KEY.";

/// The running gateway, unless a store is named.
async fn gateway(home: &Home, store: &Store) -> Result<Option<Client>> {
    if store.is_named() { Ok(None) } else { home.try_connect().await }
}

pub async fn verify(store: Store, output: Output) -> Result<()> {
    let home = Home::find()?;
    let mut reports = match gateway(&home, &store).await? {
        Some(client) => client.verify().await?,
        None => runstead_actors::verify(store.open_offline(&home).await?),
    };
    let (mut total, progress) = (VerifyResponse::default(), spinner());
    let checked = |total: &VerifyResponse| {
        let (streams, records) =
            (counted(total.stream_count, "stream"), counted(total.record_count, "record"));
        format!("{streams}, {records} and {}", counted(total.blob_count, "blob"))
    };
    while let Some(report) = reports.try_next().await? {
        total = VerifyResponse { problems: [total.problems, report.problems].concat(), ..report };
        progress.set_message(checked(&total));
    }
    progress.finish_and_clear();
    let (mut json, problem_count) = (object(&total), total.problems.len() as u64);
    json.shift_insert(0, "status".to_owned(), if problem_count == 0 { "ok" } else { "damaged" }.into());
    output.show(json, || format!("Checked {}: {}.", checked(&total), counted(problem_count, "problem")))?;
    for problem in &total.problems {
        let record = if problem.seq == 0 { String::new() } else { format!(", record {}", problem.seq) };
        complain("damaged", &format!("{}{record}: {}", problem.stream, problem.message));
    }
    ensure!(problem_count == 0, "the store is damaged; restore a backup, or purge the streams named above");
    Ok(())
}

#[derive(clap::Args)]
pub struct Backup {
    /// The file to write. It appears only once whole
    file: PathBuf,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    store: Store,
}

impl Backup {
    pub async fn run(self, output: Output) -> Result<()> {
        let (home, file) = (Home::find()?, self.file.display());
        let mut draft = Destination::open(&self.file, self.force)?;
        let mut chunks = match gateway(&home, &self.store).await? {
            Some(client) => client.backup().await?.map_ok(|response| response.data).boxed(),
            None => runstead_actors::backup(self.store.open_offline(&home).await?),
        };
        let (mut size_bytes, progress) = (0, spinner());
        while let Some(chunk) = chunks.try_next().await? {
            draft.write_all(&chunk)?;
            size_bytes += chunk.len() as u64;
            progress.set_message(HumanBytes(size_bytes).to_string());
        }
        draft.finish()?;
        progress.finish_and_clear();
        let json = json!({ "file": file.to_string(), "size_bytes": size_bytes });
        output
            .show(json, || format!("Wrote {} to {}.", HumanBytes(size_bytes), harmless(&file.to_string())))?;
        Ok(output.remark(KEY_REMARK)?)
    }
}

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
        let (home, progress) = (Home::find()?, spinner().with_message("restoring"));
        let url = match (self.file, self.store.url(&home.config()?)?) {
            (None, None) => bail!("--in-place is for PostgreSQL; name the database with --store"),
            (None, Some(url)) => {
                PostgresLog::inspect(&url).await.map_err(store::at(&url))?.mark_restored().await?;
                Some(url)
            }
            (Some(file), Some(url)) => {
                let key = home.shared_secret_key()?;
                home.create()?;
                let folder = tempfile::tempdir_in(home.path())?;
                SledLog::restore(folder.path(), &file)?;
                let source = SledLog::open(folder.path(), home.config()?.store_options())?;
                PostgresLog::migrate(&source, &url, &key, |_, _| {}).await.map_err(store::at(&url))?;
                Some(url)
            }
            (Some(file), None) => {
                home.create()?;
                SledLog::restore(home.path(), &file).map(|()| None)?
            }
        };
        progress.finish_and_clear();
        if let Some(url) = url {
            let json = json!({ "status": "restored", "store": url.to_string() });
            return Ok(
                output.show(json, || format!("{url} is ready. Start its gateways with `runstead serve`."))?
            );
        }
        let folder = home.path().display().to_string();
        let json = json!({ "status": "restored", "home": folder });
        output
            .show(json, || format!("Restored into {}. Start it with `runstead serve`.", harmless(&folder)))?;
        Ok(output.remark(KEY_REMARK)?)
    }
}

#[derive(clap::Args)]
pub struct Purge {
    #[arg(value_name = "KIND/ID")]
    stream: String,
    /// Do not ask first. With no terminal to ask on, the whole id is needed in its place
    #[arg(long)]
    yes: bool,
}

impl Purge {
    pub async fn run(self, output: Output) -> Result<()> {
        let client = connect().await?;
        let (stream, can_ask) = (ids::stream(&client, &self.stream).await?, std::io::stdin().is_terminal());
        ensure!(
            self.yes || can_ask || stream == self.stream,
            "that would purge {stream}; write it in full, or give --yes"
        );
        if !self.yes && can_ask {
            eprint!("Remove {} for good? [y/N] ", harmless(&stream));
            if !std::io::stdin()
                .lines()
                .next()
                .transpose()?
                .is_some_and(|line| line.trim().to_lowercase().starts_with('y'))
            {
                bail!("nothing was purged");
            }
        }
        let purged = client.call(PurgeRequest { stream: stream.clone() }).await?;
        let json = json!({ "id": stream, "status": "purged", "record_count": purged.record_count, "blob_count": purged.blob_count });
        let (records, blobs) = (counted(purged.record_count, "record"), counted(purged.blob_count, "blob"));
        Ok(output.show(json, || format!("Purged {}: {records} and {blobs}.", harmless(&stream)))?)
    }
}
