//! `runstead verify` and `runstead backup`. They go through the gateway, or with none running open the
//! store themselves.

use std::{io::Write, path::PathBuf};

use anyhow::{Result, bail};
use futures::TryStreamExt;
use indicatif::HumanBytes;
use runstead_client::{
    Client,
    v1::{Problem, Reason, VerifyResponse},
};
use serde_json::json;

use crate::{
    destination::Destination,
    home::Home,
    output::{Output, counted, harmless, object, print_diagnostic, spinner},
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
    let mut total = VerifyResponse::default();
    let progress = spinner();
    let checked = |total: &VerifyResponse| {
        let streams = counted(total.stream_count, "stream");
        let records = counted(total.record_count, "record");
        format!("{streams}, {records} and {}", counted(total.blob_count, "blob"))
    };
    while let Some(report) = reports.try_next().await? {
        total = VerifyResponse { problems: [total.problems, report.problems].concat(), ..report };
        progress.set_message(checked(&total));
    }
    progress.finish_and_clear();
    let mut json = object(&total);
    let problem_count = total.problems.len() as u64;
    json.shift_insert(0, "status".to_owned(), if problem_count == 0 { "ok" } else { "damaged" }.into());
    output.show(json, || format!("Checked {}: {}.", checked(&total), counted(problem_count, "problem")))?;
    require_sound(&total.problems, "the store is damaged")
}

pub fn print_problem(problem: &Problem) {
    let place = match (problem.stream.as_str(), problem.seq) {
        ("", _) => "the store".to_owned(),
        (stream, 0) => stream.to_owned(),
        (stream, seq) => format!("{stream}, record {seq}"),
    };
    print_diagnostic("damaged", &format!("{place}: {}", problem.message));
}

/// Succeeds if there are no problems. Otherwise it prints each, and fails with advice that suits them all.
fn require_sound(problems: &[Problem], trouble: &str) -> Result<()> {
    if problems.is_empty() {
        return Ok(());
    }
    for problem in problems {
        print_problem(problem);
    }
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
        let mut destination = Destination::open(&self.file, self.force)?;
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
                // The backup of a damaged store ends with this error, after all the data and the problems.
                Err(error) if error.reason() == Reason::Corrupt && !problems.is_empty() => break,
                Err(error) => return Err(error.into()),
            };
            destination.write_all(&chunk.data)?;
            size_bytes += chunk.data.len() as u64;
            problems.extend(chunk.problems);
            progress.set_message(HumanBytes(size_bytes).to_string());
        }
        // The backup of a damaged store must not replace the last good backup.
        let beside = if problems.is_empty() { None } else { destination.keep_existing(".partial") };
        let file = beside.unwrap_or(self.file);
        destination.finish()?;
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
