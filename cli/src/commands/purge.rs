//! `runstead purge`: removes a stream and its blobs for good, after asking.

use std::io::{BufRead, IsTerminal};

use anyhow::{Result, ensure};
use runstead_client::v1::PurgeRequest;
use serde_json::json;

use crate::{
    home::connect,
    ids,
    output::{Output, counted, harmless},
};

#[derive(clap::Args)]
pub struct Purge {
    #[arg(value_name = "KIND/ID")]
    stream: String,
    /// Do not ask first. With no terminal to ask on, the whole id is needed in its place
    #[arg(long)]
    yes: bool,
}

fn confirm(stream: &str) -> Result<bool> {
    eprint!("Remove {} for good? [y/N] ", harmless(stream));
    let mut line = Vec::new();
    std::io::stdin().lock().read_until(b'\n', &mut line)?;
    let answer = runstead_proto::text::decode("the answer", &line)?;
    Ok(answer.trim().starts_with(['y', 'Y']))
}

impl Purge {
    pub async fn run(self, output: Output) -> Result<()> {
        let client = connect().await?;
        let stream = ids::stream(&client, &self.stream).await?;
        let can_ask = std::io::stdin().is_terminal();
        ensure!(
            self.yes || can_ask || stream == self.stream,
            "that would purge {stream}; write it in full, or give --yes"
        );
        if !self.yes && can_ask {
            ensure!(confirm(&stream)?, "nothing was purged");
        }
        let purged = client.call(PurgeRequest { stream: stream.clone() }).await?;
        let json = json!({
            "id": stream,
            "status": "purged",
            "record_count": purged.record_count,
            "blob_count": purged.blob_count,
        });
        let records = counted(purged.record_count, "record");
        let blobs = counted(purged.blob_count, "blob");
        Ok(output.show(json, || format!("Purged {}: {records} and {blobs}.", harmless(&stream)))?)
    }
}
