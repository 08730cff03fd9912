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
    Create(create::Create),
    /// List tasks: unfinished ones by column, then finished ones
    List(list::List),
    /// Show a task in full
    Show(Own),
    /// Say what keeps a task from running, and what would release it
    Why(Own),
    /// Print a run's output
    Log(log::Log),
    /// Wait until a task is finished or needs a person, and print its result. Fails unless it is done
    Wait(Named),
    /// List all that has happened to a task
    History(Own),
    /// Print what an agent would be told about a task
    Prompt(Own),
    /// Change one or several tasks
    Edit(edit::Edit),
    /// Give a task to a profile
    Assign(edit::Assign),
    /// Add a comment, which later runs will read
    Comment(edit::Remark),
    /// Add a comment, and send it to the run under way
    Steer(edit::Remark),
    /// Make a task wait for another
    Link(edit::Link),
    /// End a task's wait for another
    Unlink(edit::Link),
    /// Attach files of up to 25 MiB
    Attach(files::Attach),
    /// Save an attachment
    Download(files::Download),
    /// Remove an attachment
    Detach(files::Detach),
    /// Finish a task
    Complete(verdicts::Complete),
    /// Stop a task until someone releases it
    Block(verdicts::Block),
    /// Release a blocked or scheduled task, with an answer if it asked a question
    Unblock(moves::Unblock),
    /// Hand a task to a reviewer
    RequestReview(verdicts::RequestReview),
    /// Hand a task in review back to its implementer
    RequestChanges(verdicts::RequestChanges),
    /// Finish a task that is in review
    Approve(verdicts::Complete),
    /// Turn an idea in triage into a task that can run
    Specify(create::Specify),
    /// Split an idea in triage into subtasks, all at once
    Decompose(create::Decompose),
    /// Send tasks from todo or blocked to the queue
    Promote(moves::Forceable),
    /// Park tasks until a time, or until they are unblocked
    Schedule(moves::Schedule),
    /// Keep tasks in todo until they are promoted
    Hold(moves::Several),
    /// Send tasks to triage
    Triage(moves::Several),
    /// Stop a task's run, and send it back to the queue
    Reclaim(moves::Forceable),
    /// Send finished tasks, or ones in review, back to the queue
    Reopen(moves::Several),
    /// Put tasks away. The children of one that is not done go to the inbox
    Archive(moves::Several),
    /// Take a task out of every list. Its records stay in the log
    Delete(Named),
    /// Open a run by hand, and print its token
    Claim(verdicts::Claim),
    /// Renew the lease of the run whose token is in RUNSTEAD_TOKEN
    Heartbeat(verdicts::Heartbeat),
}

#[derive(clap::Args)]
pub struct Named {
    /// The task's id, or a unique prefix of it
    id: String,
}

#[derive(clap::Args)]
pub struct Own {
    /// The task's id, or a unique prefix of it. In a run, it defaults to that run's task
    #[arg(env = "RUNSTEAD_TASK", hide_env = true)]
    id: String,
}

/// An id that a run can leave out, although more follows it.
#[derive(clap::Args)]
pub struct OwnBeforeText {
    /// The task's id, or a unique prefix of it. In a run, it defaults to that run's task
    #[arg(env = "RUNSTEAD_TASK", hide_env = true)]
    id: Option<String>,
}

impl OwnBeforeText {
    async fn find(&self, desk: &Desk) -> Result<Found> {
        desk.find(self.id.as_deref().context("give the task's id, and then the text")?).await
    }
}

/// The text, or standard input for `-`. A lone id there is a slip, since other commands take several.
fn prose(text: String) -> Result<String> {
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
struct Desk {
    client: Client,
    /// Empty unless one was named.
    board: String,
    output: Output,
}

/// A task that an id on the command line means.
struct Found {
    board: String,
    task_id: String,
}

impl Desk {
    /// What matches nothing is passed on as it is, for the gateway to say what is wrong with it.
    async fn find(&self, prefix: &str) -> Result<Found> {
        let is_attempt = prefix.starts_with("wf_");
        let own_board = match self.board.as_str() {
            "" if is_attempt => system_board(DEFAULT_BOARD),
            board if is_attempt => system_board(board),
            board => board.to_owned(),
        };
        let first = match ids::task(&self.client, &own_board, prefix).await {
            // The token may be limited to other boards.
            Err(error)
                if self.board.is_empty()
                    && error
                        .downcast_ref::<Error>()
                        .is_some_and(|error| error.reason() == Reason::NotFound) =>
            {
                None
            }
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
            for board in boards
                .into_iter()
                .filter_map(|summary| summary.board)
                .filter(|board| board.id != DEFAULT_BOARD)
            {
                found.extend(ids::task(&self.client, &board.id, prefix).await?.map(|id| (board.id, id)));
            }
        }
        if let [(one, _), (other, _), ..] = &found[..] {
            bail!("{prefix:?} names tasks on the boards {one} and {other}; say which with --board");
        }
        let (board, task_id) = found.pop().unwrap_or_else(|| (self.board.clone(), prefix.to_owned()));
        Ok(Found { board, task_id })
    }

    /// The id of another task of the same board.
    async fn find_on(&self, board: &str, prefix: &str) -> Result<String> {
        Ok(ids::task(&self.client, board, prefix).await?.unwrap_or_else(|| prefix.to_owned()))
    }

    async fn read(&self, Found { board, task_id }: &Found) -> Result<GetTaskResponse> {
        Ok(self
            .client
            .call(GetTaskRequest { board: board.clone(), task_id: task_id.clone(), with_prompt: false })
            .await?)
    }

    fn changed(&self, task: Option<Task>) -> Result<()> {
        show_changed(task, self.output)
    }
}

fn show_changed(task: Option<Task>, output: Output) -> Result<()> {
    let task = task.unwrap_or_default();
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
        let desk = &Desk { client: connect().await?, board: self.board.unwrap_or_default(), output };
        match self.command {
            Command::Create(command) => command.run(desk).await,
            Command::List(command) => command.run(desk).await,
            Command::Show(Own { id }) => show::show(desk, &id).await,
            Command::Why(Own { id }) => show::why(desk, &id).await,
            Command::Log(command) => command.run(desk).await,
            Command::Wait(Named { id }) => log::wait(desk, &id).await,
            Command::History(Own { id }) => show::history(desk, &id).await,
            Command::Prompt(Own { id }) => show::prompt(desk, &id).await,
            Command::Edit(command) => command.run(desk).await,
            Command::Assign(command) => command.run(desk).await,
            Command::Comment(command) => command.run(desk, false).await,
            Command::Steer(command) => command.run(desk, true).await,
            Command::Link(command) => command.link(desk).await,
            Command::Unlink(command) => command.unlink(desk).await,
            Command::Attach(command) => command.run(desk).await,
            Command::Download(command) => command.run(desk).await,
            Command::Detach(command) => command.run(desk).await,
            Command::Complete(command) => command.run(desk, false).await,
            Command::Approve(command) => command.run(desk, true).await,
            Command::Block(command) => command.run(desk).await,
            Command::Unblock(command) => command.run(desk).await,
            Command::RequestReview(command) => command.run(desk).await,
            Command::RequestChanges(command) => command.run(desk).await,
            Command::Specify(command) => command.run(desk).await,
            Command::Decompose(command) => command.run(desk).await,
            Command::Promote(command) => command.run(desk, TaskMove::Promote).await,
            Command::Reclaim(command) => command.run(desk, TaskMove::Reclaim).await,
            Command::Schedule(command) => command.run(desk).await,
            Command::Hold(command) => command.run(desk, TaskMove::Hold).await,
            Command::Triage(command) => command.run(desk, TaskMove::Triage).await,
            Command::Reopen(command) => command.run(desk, TaskMove::Reopen).await,
            Command::Archive(command) => command.run(desk, TaskMove::Archive).await,
            Command::Delete(Named { id }) => moves::delete(desk, &id).await,
            Command::Claim(command) => command.run(desk).await,
            Command::Heartbeat(command) => command.run(desk).await,
        }
    }
}
