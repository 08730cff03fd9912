//! `runstead migrate`: copies the data folder's store into an empty PostgreSQL database.

use anyhow::{Context, Result};
use indicatif::HumanBytes;
use runstead_store::PostgresLog;
use serde_json::json;

use crate::{
    destination::write_private,
    home::Home,
    output::{Output, counted, spinner},
    store::{self, Store},
};

const NEXT: &str = "Start each gateway with `runstead serve --store URL`. Those with other data folders need \
    this one's secret.key as RUNSTEAD_VAULT_KEY. Tokens and cursors stay valid.";

#[derive(clap::Args)]
pub struct Migrate {
    #[command(flatten)]
    store: Store,
    /// The same as --store
    #[arg(long, value_name = "URL")]
    to: Option<String>,
}

impl Migrate {
    pub async fn run(self, output: Output) -> Result<()> {
        let home = Home::find()?;
        let progress = spinner();
        let url = match self.to {
            Some(url) => url.parse()?,
            None => self
                .store
                .url(&home.config()?)?
                .context("name the database with --store postgres://USER@HOST/DATABASE")?,
        };
        let source = store::open_existing(&home)?;
        let report =
            |stage: &str, size_bytes| progress.set_message(format!("{stage}: {}", HumanBytes(size_bytes)));
        let copied = PostgresLog::migrate(&source, &url, &home.secret_key()?, report)
            .await
            .map_err(store::at(&url))?;
        write_private(&home.migration_file(), &format!("{url}\n"))?;
        progress.finish_and_clear();
        let json = json!({
            "status": "migrated",
            "store": url.to_string(),
            "stream_count": copied.stream_count,
            "record_count": copied.record_count,
            "blob_count": copied.blob_count,
        });
        let streams = counted(copied.stream_count, "stream");
        let records = counted(copied.record_count, "record");
        output.show(json, || {
            format!(
                "Copied {streams}, {records} and {} to {url}, and checked the copy.",
                counted(copied.blob_count, "blob")
            )
        })?;
        Ok(output.remark(NEXT)?)
    }
}
