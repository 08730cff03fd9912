use anstyle::AnsiColor;
use anyhow::Result;
use runstead_tools::{Severity, diagnose};

use crate::{
    home::connect,
    output::{DIM, Exit, Output, brief, styled},
};

pub async fn run(output: Output) -> Result<()> {
    let diagnoses = diagnose(&connect().await?).await?;
    for found in &diagnoses {
        let (colour, label) = if found.status == Severity::Stuck {
            (AnsiColor::Red, "stuck  ")
        } else {
            (AnsiColor::Yellow, "warning")
        };
        output.show(serde_json::to_value(found)?, || {
            let (subject, remedy) = (
                brief(&format!("{} {}: {}", found.kind, found.id, found.cause), 1000),
                brief(&found.remedy, 1000),
            );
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
