//! `runstead board`: creating, listing and configuring kanban boards.

mod columns;

use anyhow::Result;
use clap::Subcommand;
use futures::TryStreamExt;
use runstead_client::{Client, v1::*};
use runstead_proto::DEFAULT_BOARD;
use serde_json::{Map, Value};

use crate::{
    home::connect,
    output::{Output, brief, labelled_lines, object, word},
    reply::Required,
    when,
};

#[derive(Subcommand)]
pub enum Command {
    /// Create a board
    Create {
        /// Lower-case letters, digits, - and _
        name: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// List boards, with their counts
    List {
        /// Include archived boards, and the system boards that have the tasks of workflow runs
        #[arg(long)]
        all: bool,
    },
    /// Draw a board's columns
    Show {
        #[command(flatten)]
        board: BoardName,
        /// Keep running, and draw it again as it changes
        #[arg(long, short)]
        follow: bool,
    },
    /// Draw a board's columns as they change, like `show --follow`
    Watch(BoardName),
    /// Change a board's settings, or with no flag print them
    Set {
        #[command(flatten)]
        board: BoardName,
        #[command(flatten)]
        settings: Settings,
    },
    /// Hide a board, and stop it from taking tasks and starting runs
    Archive {
        name: String,
        /// Bring it back instead
        #[arg(long)]
        undo: bool,
    },
}

#[derive(clap::Args)]
pub struct BoardName {
    #[arg(env = "RUNSTEAD_BOARD", default_value = DEFAULT_BOARD, hide_env_values = true)]
    name: String,
}

#[derive(clap::Args)]
pub struct Settings {
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// Who gets the tasks that name nobody, or "" for none
    #[arg(long, value_name = "PROFILE")]
    default_assignee: Option<String>,
    /// Runs at once, or 0 for no cap
    #[arg(long, value_name = "COUNT")]
    max_running: Option<u32>,
    /// Runs at once for any one profile, or 0 for no cap
    #[arg(long, value_name = "COUNT")]
    max_running_per_profile: Option<u32>,
    /// Leave reviews to people, in the inbox
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    manual_review: Option<bool>,
    /// Failed attempts in a row that block a task [default: 2]
    #[arg(long, value_name = "COUNT")]
    max_attempts: Option<u32>,
    /// Returns to the queue, for any reason, that block a task [default: 20]
    #[arg(long, value_name = "COUNT")]
    max_returns: Option<u32>,
    /// The pause after a task's first return, which then doubles [default: 1s]
    #[arg(long, value_name = "DURATION", value_parser = when::parse_duration_ms)]
    backoff: Option<u32>,
    /// The pause after a command exits with 75 [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = when::parse_duration_ms)]
    rate_limit_pause: Option<u32>,
    /// How long a run may last [default: 4h]
    #[arg(long, value_name = "DURATION", value_parser = when::parse_duration_ms)]
    max_runtime: Option<u32>,
}

impl From<Settings> for BoardChanges {
    fn from(settings: Settings) -> Self {
        Self {
            description: settings.description,
            archived: None,
            default_assignee: settings.default_assignee,
            max_running: settings.max_running,
            max_running_per_profile: settings.max_running_per_profile,
            manual_review: settings.manual_review,
            max_attempts: settings.max_attempts,
            max_returns: settings.max_returns,
            backoff_ms: settings.backoff,
            rate_limit_pause_ms: settings.rate_limit_pause,
            max_runtime_ms: settings.max_runtime,
        }
    }
}

fn status(board: &Board) -> &'static str {
    if board.archived { "archived" } else { "active" }
}

fn board_json(board: &Board) -> Map<String, Value> {
    let mut json = object(board);
    json.shift_insert(1, "status".to_owned(), status(board).into());
    json
}

fn summary_json(board: &Board, summary: &BoardSummary) -> Map<String, Value> {
    let mut json = board_json(board);
    json.extend(object(summary).into_iter().filter(|(key, _)| key != "board"));
    json
}

impl Command {
    pub async fn run(self, output: Output) -> Result<()> {
        let client = connect().await?;

        let board = match self {
            Self::Show { board, follow } => return columns::show(&client, &board.name, follow, output).await,
            Self::Watch(board) => {
                let follow = true;
                return columns::show(&client, &board.name, follow, output).await;
            }
            Self::List { all } => return list(&client, all, output).await,
            Self::Create { name, settings } => {
                let request =
                    CreateBoardRequest { board: name, options: None, changes: Some(settings.into()) };
                client.call(request).await?.board.required("board")?
            }
            Self::Set { board, settings } => update(&client, board.name, settings.into()).await?,
            Self::Archive { name, undo } => {
                update(&client, name, BoardChanges { archived: Some(!undo), ..BoardChanges::default() })
                    .await?
            }
        };

        Ok(output.show(board_json(&board), || describe(&board))?)
    }
}

/// With nothing to change, this only reads the board.
async fn update(client: &Client, board: String, changes: BoardChanges) -> Result<Board> {
    if changes == BoardChanges::default() {
        let summary = client.call(GetBoardRequest { board }).await?.summary.required("summary")?;
        return summary.board.required("board");
    }
    let request = UpdateBoardRequest { board, options: None, changes: Some(changes) };
    client.call(request).await?.board.required("board")
}

async fn list(client: &Client, all: bool, output: Output) -> Result<()> {
    let request = ListBoardsRequest { include_archived: all, include_system: all, ..Default::default() };
    let summaries: Vec<_> = client.list(request).try_collect().await?;
    let mut rows = Vec::new();
    for summary in &summaries {
        rows.push((summary.board.as_ref().required("board")?, summary));
    }
    Ok(output.list(
        &rows,
        |(board, summary)| summary_json(board, summary),
        ["NAME", "STATUS", "TASKS", "DESCRIPTION"],
        |(board, summary)| cells(board, summary),
        "No boards.",
    )?)
}

fn cells(board: &Board, summary: &BoardSummary) -> [String; 4] {
    let mut counts = Vec::new();
    for status in TaskStatus::ALL.map(word) {
        if let Some(count @ 1..) = summary.counts.get(&status) {
            counts.push(format!("{count} {status}"));
        }
    }
    [board.id.clone(), status(board).to_owned(), counts.join(", "), brief(&board.description, 60)]
}

fn describe(board: &Board) -> String {
    let cap = |cap: u32| if cap == 0 { "no cap".to_owned() } else { cap.to_string() };
    labelled_lines(&[
        ("board", board.id.clone()),
        ("status", status(board).to_owned()),
        ("description", board.description.clone()),
        (
            "default assignee",
            if board.default_assignee.is_empty() {
                "none".to_owned()
            } else {
                board.default_assignee.clone()
            },
        ),
        ("max running", cap(board.max_running)),
        ("max running per profile", cap(board.max_running_per_profile)),
        ("manual review", board.manual_review.to_string()),
        ("max attempts", board.max_attempts.to_string()),
        ("max returns", board.max_returns.to_string()),
        ("backoff", when::show_duration(board.backoff_ms)),
        ("rate limit pause", when::show_duration(board.rate_limit_pause_ms)),
        ("max runtime", when::show_duration(board.max_runtime_ms)),
    ])
}
