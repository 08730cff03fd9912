use std::path::PathBuf;

use anyhow::{Result, bail};
use serde_json::json;

use crate::{
    home::connect,
    output::{Output, complain, counted, spinner},
};

const SHOWN_PROBLEMS: usize = 50;

#[derive(clap::Args)]
pub struct Import {
    /// The file, recognised by its content, or - for standard input. It is never modified
    path: PathBuf,
    /// Put new sessions in this profile, in place of the one that they name. A Runstead export keeps its own
    #[arg(long)]
    profile: Option<String>,
}

impl Import {
    pub async fn run(self, output: Output) -> Result<()> {
        let (client, progress) = (connect().await?, spinner());
        let path = if self.path.as_os_str() == "-" { "/dev/stdin".into() } else { self.path };
        let report = runstead_import::import(&client, &path, self.profile.as_deref(), |report| {
            progress.set_message(format!(
                "{}, {}",
                counted(report.session_count, "session"),
                counted(report.message_count, "message")
            ));
        });
        let report = report.await?;
        progress.finish_and_clear();
        let problems: Vec<_> =
            report.problems.iter().map(|(place, cause)| json!({ "place": place, "cause": cause })).collect();
        let json = json!({
            "status": if problems.is_empty() { "complete" } else { "partial" },
            "sessions": report.session_count,
            "new_sessions": report.new_session_count,
            "messages": report.message_count,
            "new_messages": report.new_message_count,
            "newly_hidden_messages": report.newly_hidden_count,
            "purged_sessions": report.purged_count,
            "ignored_fields": report.ignored_fields,
            "problems": problems,
        });
        output.show(json, || {
            let (sessions, messages) =
                (counted(report.session_count, "session"), counted(report.message_count, "message"));
            let hidden = match report.newly_hidden_count {
                0 => String::new(),
                count => format!(" {} had since been compacted or rewound.", counted(count, "message")),
            };
            format!(
                "Imported {sessions} ({} new) with {messages} ({} new).{hidden}",
                report.new_session_count, report.new_message_count
            )
        })?;
        if report.purged_count > 0 {
            output.remark(&format!(
                "Passed over {} that had been purged.",
                counted(report.purged_count, "session")
            ))?;
        }
        if !report.ignored_fields.is_empty() {
            output
                .remark(&format!("Fields left out: {}", Vec::from_iter(report.ignored_fields).join(", ")))?;
        }
        for (place, cause) in report.problems.iter().take(SHOWN_PROBLEMS) {
            complain("skipped", &format!("{place}: {cause}"));
        }
        if !report.problems.is_empty() {
            bail!(
                "{} in {}; the rest was imported, and it can be imported again once mended",
                counted(report.problems.len() as u64, "problem"),
                path.display()
            );
        }
        Ok(())
    }
}
