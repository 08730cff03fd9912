//! `runstead import`: brings in sessions or a board from a file, and reports what was imported or skipped.

use std::path::PathBuf;

use anyhow::{Result, bail};
use runstead_import::{BoardReport, Destination, Report};
use runstead_proto::DEFAULT_BOARD;
use serde_json::{Value, json};

use crate::{
    home::connect,
    output::{Output, counted, print_diagnostic, spinner},
};

const SHOWN_PROBLEMS: usize = 50;

#[derive(clap::Args)]
pub struct Import {
    /// The file, recognised by its content, a Hermes folder, or - for standard input. It is never modified
    path: PathBuf,
    /// Put new sessions in this profile, in place of the one that they name. A Runstead export keeps its own
    #[arg(long)]
    profile: Option<String>,
    /// Put tasks on this board, which is created if need be
    #[arg(long, env = "RUNSTEAD_BOARD", default_value = DEFAULT_BOARD, hide_env_values = true)]
    board: String,
}

impl Import {
    pub async fn run(self, output: Output) -> Result<()> {
        let client = connect().await?;
        let progress = spinner();
        let path = if self.path.as_os_str() == "-" { "/dev/stdin".into() } else { self.path };
        let destination = Destination { profile: self.profile.as_deref(), board: &self.board };
        let report = runstead_import::import(&client, &path, destination, |report| {
            progress.set_message(match &report.board {
                Some(board) => counted(board.task_count, "task"),
                None => format!(
                    "{}, {}",
                    counted(report.session_count, "session"),
                    counted(report.message_count, "message")
                ),
            });
        });
        let report = report.await?;
        progress.finish_and_clear();
        output.show(report_json(&report), || summary(&report))?;
        if !output.json {
            for (place, note) in report.notes.iter().take(SHOWN_PROBLEMS) {
                print_diagnostic("note", &format!("{place}: {note}"));
            }
        }
        if report.notes.len() > SHOWN_PROBLEMS {
            output.remark(&format!("{} more notes are not shown.", report.notes.len() - SHOWN_PROBLEMS))?;
        }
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
            print_diagnostic("skipped", &format!("{place}: {cause}"));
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

fn report_json(report: &Report) -> Value {
    let placed = |entries: &[(String, String)], key: &str| -> Vec<_> {
        entries.iter().map(|(place, text)| json!({ "place": place, key: text })).collect()
    };
    let no_board = BoardReport::default();
    let board = report.board.as_ref().unwrap_or(&no_board);
    json!({
        "status": if report.problems.is_empty() { "complete" } else { "partial" },
        "sessions": report.session_count,
        "new_sessions": report.new_session_count,
        "messages": report.message_count,
        "new_messages": report.new_message_count,
        "newly_hidden_messages": report.newly_hidden_count,
        "purged_sessions": report.purged_count,
        "board": board.id,
        "tasks": board.task_count,
        "new_tasks": board.new_task_count,
        "links": board.link_count,
        "comments": board.comment_count,
        "runs": board.run_count,
        "events": board.event_count,
        "attachments": board.attachment_count,
        "ignored_fields": report.ignored_fields,
        "notes": placed(&report.notes, "note"),
        "problems": placed(&report.problems, "cause"),
    })
}

fn summary(report: &Report) -> String {
    let sessions = counted(report.session_count, "session");
    let messages = counted(report.message_count, "message");
    let hidden = match report.newly_hidden_count {
        0 => String::new(),
        count => format!(" {} had since been compacted or rewound.", counted(count, "message")),
    };
    let new_sessions = report.new_session_count;
    let new_messages = report.new_message_count;
    let sessions =
        format!("Imported {sessions} ({new_sessions} new) with {messages} ({new_messages} new).{hidden}");
    let Some(board) = &report.board else { return sessions };
    let history = [
        (board.link_count, "link"),
        (board.comment_count, "comment"),
        (board.run_count, "run"),
        (board.event_count, "event"),
        (board.attachment_count, "attachment"),
    ];
    let history = history.map(|(count, noun)| counted(count, noun)).join(", ");
    let tasks = format!(
        "Imported {} ({} new) to board {}, with {history}.",
        counted(board.task_count, "task"),
        board.new_task_count,
        board.id
    );
    if report.session_count == 0 { tasks } else { format!("{sessions}\n{tasks}") }
}
