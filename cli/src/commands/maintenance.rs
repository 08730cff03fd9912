//! Verify, backup and purge. With no gateway running, the first two open the store itself.

use std::{
    io::{IsTerminal, Write},
    path::PathBuf,
};

use anyhow::{Result, bail, ensure};
use futures::TryStreamExt;
use indicatif::HumanBytes;
use runstead_client::{
    Client,
    v1::{Problem, PurgeRequest, Reason, VerifyResponse},
};
use serde_json::json;

use crate::{
    destination::Destination,
    home::{Home, connect},
    ids,
    output::{Output, complain, counted, harmless, object, spinner},
    store::Store,
};

pub const KEY_REMARK: &str = "The secrets in a backup open only with its gateway's key, which is not in it: secret.key in the data folder, or RUNSTEAD_VAULT_KEY.";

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
    require_sound(&total.problems, "the store is damaged")
}

pub fn name_problem(problem: &Problem) {
    let place = match (problem.stream.as_str(), problem.seq) {
        ("", _) => "the store".to_owned(),
        (stream, 0) => stream.to_owned(),
        (stream, seq) => format!("{stream}, record {seq}"),
    };
    complain("damaged", &format!("{place}: {}", problem.message));
}

/// Names each problem, and fails with advice that suits them all.
fn require_sound(problems: &[Problem], trouble: &str) -> Result<()> {
    if problems.is_empty() {
        return Ok(());
    }
    problems.iter().for_each(name_problem);
    let can_be_purged = |problem: &Problem| {
        problem.stream.parse().is_ok_and(|stream| runstead_actors::can_be_purged(&stream))
    };
    if problems.iter().all(can_be_purged) {
        bail!("{trouble}; restore an earlier backup, or purge the streams named above");
    }
    bail!(
        "{trouble}; restore an earlier backup, or restore a new one into another folder to keep what is left"
    )
}

#[derive(clap::Args)]
pub struct Backup {
    /// The file to write. It appears only once whole
    file: PathBuf,
    /// Replace the file if it exists. The backup of a damaged store goes beside it, as FILE.partial
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    store: Store,
}

impl Backup {
    pub async fn run(self, output: Output) -> Result<()> {
        let home = Home::find()?;
        let mut draft = Destination::open(&self.file, self.force)?;
        let mut chunks = match gateway(&home, &self.store).await? {
            Some(client) => client.backup().await?,
            None => runstead_actors::backup(self.store.open_offline(&home).await?),
        };
        let progress = spinner();
        let mut size_bytes = 0;
        let mut problems = Vec::new();
        loop {
            let chunk = match chunks.try_next().await {
                Ok(Some(chunk)) => chunk,
                Ok(None) => break,
                // The file is whole by the time that problems come.
                Err(error) if error.reason() == Reason::Corrupt && !problems.is_empty() => break,
                Err(error) => return Err(error.into()),
            };
            draft.write_all(&chunk.data)?;
            size_bytes += chunk.data.len() as u64;
            problems.extend(chunk.problems);
            progress.set_message(HumanBytes(size_bytes).to_string());
        }
        // A damaged store must not take the place of the last good backup.
        let beside = if problems.is_empty() { None } else { draft.spare_existing(".partial") };
        let file = beside.unwrap_or(self.file);
        draft.finish()?;
        progress.finish_and_clear();
        let file = file.to_string_lossy();
        let status = if problems.is_empty() { "ok" } else { "partial" };
        let named: Vec<_> = problems.iter().map(object).collect();
        let json = json!({ "status": status, "file": file, "size_bytes": size_bytes, "problems": named });
        output.show(json, || format!("Wrote {} to {}.", HumanBytes(size_bytes), harmless(&file)))?;
        require_sound(&problems, "the store is damaged, so this backup has only what could be read")?;
        let profiles = home.path().join("profiles");
        if profiles.exists() {
            let folder = harmless(&profiles.to_string_lossy()).to_string();
            output.remark(&format!("It does not have the agent's memory and skills; copy {folder} too."))?;
        }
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
