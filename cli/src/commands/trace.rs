//! `runstead trace`: prints a record, and the chain of records that caused it, across streams.

use anyhow::Result;
use runstead_client::v1::*;

use crate::{
    home::connect,
    ids,
    output::{BOLD, DIM, Output, author_name, brief, object, print_diagnostic, styled},
    when,
};

#[derive(clap::Args)]
pub struct Trace {
    #[arg(value_name = "KIND/ID")]
    stream: String,
    /// The record, as `runstead watch` numbers them [default: the last]
    #[arg(value_parser = ids::positive)]
    seq: Option<u64>,
}

impl Trace {
    pub async fn run(self, output: Output) -> Result<()> {
        let client = connect().await?;
        let trace = client
            .call(TraceRequest {
                stream: ids::stream(&client, &self.stream).await?,
                seq: self.seq.unwrap_or(0),
            })
            .await?;
        for (index, event) in trace.events.iter().enumerate() {
            let author = author_name(event.author.as_ref());
            let context = format!("{} {}  {}  {}", event.stream, event.seq, when::show(event.time), author);
            let mark = if index == 0 { "●" } else { "←" };
            let summary = brief(&event.summary, usize::MAX);
            output.show(object(event), || {
                format!("{mark} {}\n  {}", styled(BOLD, summary), styled(DIM, brief(&context, usize::MAX)))
            })?;
        }
        if !trace.cut_short.is_empty() {
            print_diagnostic("cut short", &trace.cut_short);
        }
        Ok(())
    }
}
