//! `runstead doctor`: lists the work that is stuck, each with its cause and its remedy.

use std::collections::BTreeMap;

use anstyle::AnsiColor;
use anyhow::Result;
use futures::TryStreamExt;
use runstead_client::{Client, v1::*};
use runstead_tools::{Severity, diagnose};

use crate::{
    home::connect,
    output::{DIM, Exit, Output, brief, counted, styled},
    sandbox,
};

/// Says which sandbox is in force for the gateway's servers, and for each worker.
async fn sandboxes(client: &Client) -> Result<String> {
    let own = client.call(GetStatusRequest {}).await?.confinement;
    let workers: Vec<_> = client.list(ListWorkersRequest::default()).try_collect().await?;
    let mut counts = BTreeMap::<_, u64>::new();
    for worker in workers {
        *counts.entry(sandbox::name(worker.confinement.as_ref())).or_default() += 1;
    }
    let mut parts = vec![format!("{} for the gateway", sandbox::name(own.as_ref()))];
    parts.extend(counts.iter().map(|(name, count)| format!("{name} for {}", counted(*count, "worker"))));
    Ok(format!("Sandbox: {}.", parts.join("; ")))
}

pub async fn run(output: Output) -> Result<()> {
    let client = connect().await?;
    let diagnoses = diagnose(&client).await?;
    output.remark(&sandboxes(&client).await?)?;
    for found in &diagnoses {
        let (colour, label) = if found.status == Severity::Stuck {
            (AnsiColor::Red, "stuck  ")
        } else {
            (AnsiColor::Yellow, "warning")
        };
        output.show(serde_json::to_value(found)?, || {
            let subject = brief(&format!("{} {}: {}", found.kind, found.id, found.cause), 1000);
            let remedy = brief(&found.remedy, 1000);
            format!(
                "{}  {subject}\n         {}",
                styled(colour.on_default().bold(), label),
                styled(DIM, remedy)
            )
        })?;
    }
    if diagnoses.iter().any(|found| found.status == Severity::Stuck) {
        return Err(Exit(1).into());
    }
    Ok(output.remark("Nothing is stuck.")?)
}
