//! `runstead task`: its subcommands, and finding the task that an id on the command line means. A file with
//! a group of subcommands declares them itself.

pub mod create;
mod edit;
mod files;
pub mod inbox;
mod list;
mod log;
mod moves;
mod show;
mod verdicts;

use anyhow::{Context, Result, bail, ensure};
use clap::Subcommand;
use futures::TryStreamExt;
use runstead_client::{Client, v1::*};
use runstead_proto::{DEFAULT_BOARD, system_board};

use crate::{
    home::connect,
    ids,
    input::text_or_stdin,
    output::{Output, brief, object, word},
    reply::Required,
};

#[derive(clap::Args)]
pub struct Tasks {
    /// The board [default: default. A task that is not there is looked for on the others]
    #[arg(long, global = true, env = "RUNSTEAD_BOARD", hide_env_values = true)]
    board: Option<String>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Create a task, and print its id
    Create(Box<create::Create>),
    /// List tasks: unfinished ones by column, then finished ones
    List(list::List),
    /// Show a task in full
    Show(TaskIdOrCurrent),
    /// Say what keeps a task from running, and what would release it
    Why(TaskIdOrCurrent),
    /// Print a run's output
    Log(log::Log),
    /// Wait until a task is finished or needs a person, and print its result. Fails unless it is done
    Wait(TaskId),
    /// List all that has happened to a task
    History(TaskIdOrCurrent),
    /// Print what an agent would be told about a task
    Prompt(TaskIdOrCurrent),
    #[command(flatten)]
    Edits(edit::Command),
    #[command(flatten)]
    Files(files::Command),
    #[command(flatten)]
    Verdicts(verdicts::Command),
    #[command(flatten)]
    Moves(moves::Command),
    /// Turn an idea in triage into a task that can run
    Specify(create::Specify),
    /// Split an idea in triage into subtasks, all at once
    Decompose(create::Decompose),
}

#[derive(clap::Args)]
pub struct TaskId {
    /// The task's id, or a unique prefix of it
    id: String,
}

#[derive(clap::Args)]
pub struct TaskIdOrCurrent {
    /// The task's id, or a unique prefix of it. In a run, it defaults to that run's task
    #[arg(env = "RUNSTEAD_TASK", hide_env = true)]
    id: String,
}

/// An id that a run can leave out, although more follows it.
#[derive(clap::Args)]
pub struct TaskIdBeforeText {
    /// The task's id, or a unique prefix of it. In a run, it defaults to that run's task
    #[arg(env = "RUNSTEAD_TASK", hide_env = true)]
    id: Option<String>,
}

impl TaskIdBeforeText {
    async fn find(&self, context: &TaskContext) -> Result<TaskLocation> {
        context.find(self.id.as_deref().context("give the task's id, and then the text")?).await
    }
}

/// The text, or standard input for `-`. Text that is only a task's id is refused as a likely mistake,
/// since other commands take several ids there.
fn text_argument(text: String) -> Result<String> {
    let is_id = text
        .strip_prefix("t_")
        .is_some_and(|digits| digits.len() == 8 && digits.bytes().all(|digit| digit.is_ascii_hexdigit()));
    ensure!(
        !is_id,
        "{text} is a task's id, where text was expected; this command takes one task, and then its text"
    );
    text_or_stdin(text)
}

/// What every task command works with.
struct TaskContext {
    client: Client,
    /// The board from `--board`. It is empty if none was named.
    board: String,
    output: Output,
}

/// A task's board and whole id.
struct TaskLocation {
    board: String,
    task_id: String,
}

impl TaskContext {
    /// Finds the task that an id or a prefix means. Unless a board was named, a task that is not on the default
    /// board is looked for on the others. What matches nothing is passed on as it is, for the gateway to say
    /// what is wrong with it.
    async fn find(&self, prefix: &str) -> Result<TaskLocation> {
        // The attempts of a workflow's nodes are tasks on a system board, and their ids begin with `wf_`.
        let is_attempt = prefix.starts_with("wf_");
        let own_board = match self.board.as_str() {
            "" if is_attempt => system_board(DEFAULT_BOARD),
            board if is_attempt => system_board(board),
            board => board.to_owned(),
        };
        let is_not_found = |error: &anyhow::Error| {
            error.downcast_ref::<Error>().is_some_and(|error| error.reason() == Reason::NotFound)
        };
        let first = match ids::task(&self.client, &own_board, prefix).await {
            // The token may be limited to other boards.
            Err(error) if self.board.is_empty() && is_not_found(&error) => None,
            first => first?,
        };
        let mut found = Vec::from_iter(first.map(|id| (own_board, id)));
        if found.is_empty() && self.board.is_empty() {
            let every_board = ListBoardsRequest {
                include_archived: true,
                include_system: is_attempt,
                ..Default::default()
            };
            let boards: Vec<_> = self.client.list(every_board).try_collect().await?;
            for summary in boards {
                let board = summary.board.required("board")?.id;
                if board != DEFAULT_BOARD
                    && let Some(id) = ids::task(&self.client, &board, prefix).await?
                {
                    found.push((board, id));
                }
            }
        }
        if let [(one, _), (other, _), ..] = &found[..] {
            bail!("{prefix:?} names tasks on the boards {one} and {other}; say which with --board");
        }
        let (board, task_id) = found.pop().unwrap_or_else(|| (self.board.clone(), prefix.to_owned()));
        Ok(TaskLocation { board, task_id })
    }

    /// The id of another task of the same board.
    async fn find_on(&self, board: &str, prefix: &str) -> Result<String> {
        Ok(ids::task(&self.client, board, prefix).await?.unwrap_or_else(|| prefix.to_owned()))
    }

    async fn read(&self, TaskLocation { board, task_id }: &TaskLocation) -> Result<GetTaskResponse> {
        Ok(self
            .client
            .call(GetTaskRequest { board: board.clone(), task_id: task_id.clone(), with_prompt: false })
            .await?)
    }

    fn show_changed(&self, task: Option<Task>) -> Result<()> {
        show_changed(task, self.output)
    }
}

/// Prints the task from the reply to a command that changed it.
pub fn show_changed(task: Option<Task>, output: Output) -> Result<()> {
    let task = task.required("task")?;
    Ok(output.show(object(&task), || {
        format!("{}  {}  {}", task.id, word(task.status()), brief(&task.title, 100))
    })?)
}

fn parse_status(name: &str) -> Result<TaskStatus, String> {
    let words = || TaskStatus::ALL.map(word).join(", ");
    TaskStatus::ALL
        .into_iter()
        .find(|status| word(status) == name.to_lowercase())
        .ok_or_else(|| format!("use one of {}", words()))
}

impl Tasks {
    pub async fn run(self, output: Output) -> Result<()> {
        let context =
            &TaskContext { client: connect().await?, board: self.board.unwrap_or_default(), output };
        match self.command {
            Command::Create(command) => command.run(context).await,
            Command::List(command) => command.run(context).await,
            Command::Show(TaskIdOrCurrent { id }) => show::show(context, &id).await,
            Command::Why(TaskIdOrCurrent { id }) => show::why(context, &id).await,
            Command::Log(command) => command.run(context).await,
            Command::Wait(TaskId { id }) => log::wait(context, &id).await,
            Command::History(TaskIdOrCurrent { id }) => show::history(context, &id).await,
            Command::Prompt(TaskIdOrCurrent { id }) => show::prompt(context, &id).await,
            Command::Edits(command) => command.run(context).await,
            Command::Files(command) => command.run(context).await,
            Command::Verdicts(command) => command.run(context).await,
            Command::Moves(command) => command.run(context).await,
            Command::Specify(command) => command.run(context).await,
            Command::Decompose(command) => command.run(context).await,
        }
    }
}
