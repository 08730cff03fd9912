//! The board screen: a kanban board with a column for each status. A person can read, create, comment on
//! and move tasks.
//!
//! Unfinished tasks come from the board's stream. Done tasks and a task's details are not among the stream's
//! rows, so they are read again whenever the stream has a new record.

use std::{cmp::Reverse, time::Duration};

use crossterm::event::{Event, KeyCode};
use ratatui::{prelude::*, style::Styled};
use runstead_client::{Client, Result, v1::*};
use runstead_proto::{time::micros, word};

use crate::{
    app::Screen,
    context::{AppContext, FollowedStream, rows},
    widgets::{
        Focus, Selection, TextField, draw_hint, draw_panel, draw_scrolled, key_code, one_line,
        position_after, status_style, wrapped,
    },
};

/// One for each status but `archived`, in the order of `TaskStatus::ALL`.
const COLUMNS: usize = 8;
const COLUMN_WIDTH: u16 = 20;
const SHOWN_DONE: u32 = 200;
const SHOWN_HISTORY: u32 = 20;
/// This pause bounds how often a busy board is read.
const PAUSE_BEFORE_READING_AGAIN: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct BoardScreen {
    name: String,
    /// The names of all boards, for switching to the next.
    boards: Vec<String>,
    pub followed: Option<FollowedStream>,
    done: Vec<Task>,
    last_read: Option<Read>,
    /// Reads go one at a time, so that an older result cannot replace a newer one.
    is_read_under_way: bool,
    /// The focused column. Until a person picks one, it is the first that has tasks.
    column: Option<usize>,
    selection: Selection,
    mode: Mode,
}

/// What the person is doing on the board, which decides what keys mean.
#[derive(Default)]
enum Mode {
    #[default]
    Browsing,
    /// A task has been picked up from one column, and is held over another.
    Moving {
        id: String,
        from: usize,
        to: usize,
    },
    Creating(TextField),
    /// A comment is being typed for the task with this id.
    Commenting(String, TextField),
    Reading {
        id: String,
        text: String,
        top: usize,
    },
}

/// A task's text, obstacles, runs and comments, as paragraphs.
async fn task_details(client: &Client, board: String, task_id: String) -> Result<String> {
    macro_rules! read {
        ($request:ident { $($field:tt)* }) => {
            client.call($request { board: board.clone(), task_id: task_id.clone(), $($field)* })
        };
    }
    let (details, explained, runs, comments) = tokio::try_join!(
        read!(GetTaskRequest { with_prompt: false }),
        read!(ExplainTaskRequest {}),
        read!(ListRunsRequest { page_size: SHOWN_HISTORY, page_token: String::new() }),
        read!(ListCommentsRequest { page_size: SHOWN_HISTORY, page_token: String::new() }),
    )?;
    let task = details.task.ok_or_else(|| Error::missing_from_reply("task"))?;
    let mut parts = vec![format!("{}\n{} · {}", task.title, word(task.status()), task.assignee)];
    for obstacle in explained.obstacles.iter().filter(|obstacle| obstacle.kind() != ObstacleKind::Finished) {
        parts.push(format!("Now: {}", obstacle.cause));
    }
    parts.extend([details.body, details.result]);
    for run in runs.runs.iter().rev() {
        parts.push(format!("Run {}, {}: {}{}", run.number, word(run.outcome()), run.summary, run.error));
    }
    for comment in comments.comments.iter().rev() {
        parts.push(format!("{}: {}", comment.author, comment.text));
    }
    parts.retain(|part| !part.trim().is_empty());
    Ok(parts.join("\n\n"))
}

/// Identifies a read of what the board's rows lack, so that it is made again only when something has changed.
#[derive(Clone, PartialEq)]
struct Read {
    board: String,
    seq: u64,
    open_task_id: Option<String>,
}

struct ReadResult {
    done: Vec<Task>,
    /// The id and the details of the task that is open.
    open_task: Option<(String, String)>,
}

impl Read {
    async fn run(self, client: &Client) -> Result<ReadResult> {
        let open_task = match self.open_task_id {
            Some(id) => Some((id.clone(), task_details(client, self.board.clone(), id).await?)),
            None => None,
        };
        let request = ListTasksRequest {
            board: self.board,
            statuses: vec![TaskStatus::Done.into()],
            page_size: SHOWN_DONE,
            ..Default::default()
        };
        let done = client.call(request).await?.tasks;
        Ok(ReadResult { done, open_task })
    }
}

fn move_request(board: String, task_id: String, status: TaskStatus) -> UpdateTaskRequest {
    let mut changes = TaskChanges { status: status.into(), ..Default::default() };
    if matches!(status, TaskStatus::Blocked | TaskStatus::Review) {
        changes.reason = "Moved here on the board".to_owned();
    }
    UpdateTaskRequest { board, options: None, task_id, changes: Some(changes) }
}

/// The tasks of each column. Unfinished ones are in order of priority, and then of age.
fn columns<'a>(followed: &'a Option<FollowedStream>, done: &'a [Task]) -> [Vec<&'a Task>; COLUMNS] {
    let mut live: Vec<&Task> =
        followed.iter().flat_map(|followed| rows!(followed, Task)).map(|task| -> &Task { task }).collect();
    live.sort_by_key(|task| {
        (Reverse(task.priority), micros(task.created_at), task.records.map(|records| records.created))
    });
    std::array::from_fn(|index| {
        live.iter().copied().chain(done).filter(|task| task.status() == TaskStatus::ALL[index]).collect()
    })
}

impl BoardScreen {
    pub fn new(name: String) -> Self {
        Self { name, ..Self::default() }
    }

    pub fn take_listing(&mut self, page: ListBoardsResponse) {
        self.boards = page.boards.into_iter().filter_map(|summary| Some(summary.board?.id)).collect();
    }

    /// The column and the task that have the focus.
    fn focus(&mut self) -> (usize, Option<String>) {
        let columns = columns(&self.followed, &self.done);
        let column = self.column.or(columns.iter().position(|tasks| !tasks.is_empty())).unwrap_or(0);
        (column, self.selection.selected(&columns[column], |task| &task.id).map(|task| task.id.clone()))
    }

    /// Sends what was typed, and closes its field. The field comes back with its text if the command fails.
    fn send_draft(&mut self, request: impl runstead_client::Call, context: &mut AppContext) {
        let draft = std::mem::take(&mut self.mode);
        let board = self.name.clone();
        context.send(
            async move |client| client.call(request).await,
            move |app, outcome| {
                if outcome.is_err() && app.board.name == board && !app.board.is_typing() {
                    app.board.mode = draft;
                }
            },
        );
    }

    fn start_read(&mut self, read: Read, context: &mut AppContext) {
        // A person who has just opened the board or a task is not kept waiting.
        let is_repeat = self.last_read.as_ref().is_some_and(|last| last.open_task_id == read.open_task_id);
        self.last_read = Some(read.clone());
        self.is_read_under_way = true;
        let board = read.board.clone();
        context.fetch(
            async move |client| {
                if is_repeat {
                    tokio::time::sleep(PAUSE_BEFORE_READING_AGAIN).await;
                }
                // `fetch` skips the callback after an error, but the callback must clear `is_read_under_way`.
                // So the read's result is wrapped in `Ok`.
                Ok(read.run(&client).await)
            },
            move |app, outcome| {
                if app.board.name != board {
                    return;
                }
                app.board.is_read_under_way = false;
                match outcome {
                    Ok(result) => app.board.take_read(result),
                    Err(error) => app.context.notice = error.message,
                }
            },
        );
    }

    fn take_read(&mut self, result: ReadResult) {
        self.done = result.done;
        if let Mode::Reading { id, text, .. } = &mut self.mode
            && let Some((read_id, details)) = result.open_task
            && *id == read_id
        {
            *text = details;
        }
    }

    fn go_to_next_board(&mut self) {
        let next = self.boards.iter().find(|name| **name > self.name).or(self.boards.first());
        let name = next.unwrap_or(&self.name).clone();
        let boards = std::mem::take(&mut self.boards);
        *self = Self { name, boards, ..Self::default() };
    }

    /// Handles a key while no task is being moved, read or written.
    fn browse(&mut self, event: &Event) {
        let (column, task_id) = self.focus();
        let filled = columns(&self.followed, &self.done).map(|tasks| !tasks.is_empty());
        match (key_code(event), task_id) {
            (KeyCode::Left | KeyCode::Char('h'), _) => {
                self.column = (0..column).rfind(|index| filled[*index]).or(self.column)
            }
            (KeyCode::Right | KeyCode::Char('l'), _) => {
                self.column = (column + 1..COLUMNS).find(|index| filled[*index]).or(self.column)
            }
            (KeyCode::Char('n'), _) => self.mode = Mode::Creating(TextField::default()),
            (KeyCode::Char('b'), _) => self.go_to_next_board(),
            (KeyCode::Char(' '), Some(id)) => self.mode = Mode::Moving { id, from: column, to: column },
            (KeyCode::Char('c'), Some(id)) => self.mode = Mode::Commenting(id, TextField::default()),
            (KeyCode::Enter, Some(id)) => self.mode = Mode::Reading { id, text: String::new(), top: 0 },
            _ => self.selection.press(event),
        }
    }

    fn draw_columns(&mut self, frame: &mut Frame, area: Rect) {
        let (focused, _) = self.focus();
        let columns = columns(&self.followed, &self.done);
        if columns.iter().all(Vec::is_empty) {
            let inner = draw_panel(frame, area, &self.name, Focus::On);
            return draw_hint(frame, inner, "No tasks on this board. Press n to create one.");
        }
        let highlighted = match self.mode {
            Mode::Moving { to, .. } => to,
            _ => focused,
        };

        // Empty columns are hidden. If the rest do not fit, they scroll to keep the highlighted one in sight.
        let shown: Vec<_> =
            (0..COLUMNS).filter(|index| !columns[*index].is_empty() || *index == highlighted).collect();
        let fitting_count = usize::from(area.width / COLUMN_WIDTH).max(1);
        let highlighted_position = shown.iter().position(|index| *index == highlighted).unwrap_or(0);
        let shown = &shown[(highlighted_position + 1).saturating_sub(fitting_count)..];
        let areas = Layout::horizontal(vec![Constraint::Fill(1); fitting_count.min(shown.len())]).split(area);

        for (&index, area) in shown.iter().zip(areas.iter()) {
            let tasks = &columns[index];
            let status = TaskStatus::ALL[index];
            let count = if status == TaskStatus::Done { self.done_count() } else { tasks.len() };
            let status = word(status);
            let focus = if index == highlighted { Focus::On } else { Focus::Off };
            let inner = draw_panel(frame, *area, &format!("{status} {count}"), focus);
            let lines_of = |task: &&Task| {
                [
                    Line::from(vec!["● ".set_style(status_style(&status)), one_line(&task.title)]),
                    Line::from(vec!["  ".into(), one_line(&task.assignee).dim()]),
                ]
            };
            if index == focused {
                self.selection.draw(frame, inner, tasks, Focus::On, lines_of);
            } else {
                Selection::default().draw(frame, inner, tasks, Focus::Off, lines_of);
            }
        }
    }

    /// The board's count of done tasks, which may be more than are shown.
    fn done_count(&self) -> usize {
        let Some(followed) = &self.followed else { return 0 };
        rows!(followed, BoardTotals).next().map_or(0, |totals| totals.done_count as usize)
    }
}

impl Screen for BoardScreen {
    fn load(&mut self, context: &mut AppContext) {
        let board = self.name.clone();
        let followed = self.followed.get_or_insert_with(|| context.follow(format!("board/{board}")));
        let open_task_id = match &self.mode {
            Mode::Reading { id, .. } => Some(id.clone()),
            _ => None,
        };
        let read = Read { board, seq: followed.replica.seq(), open_task_id };
        if !self.is_read_under_way && self.last_read.as_ref() != Some(&read) {
            self.start_read(read, context);
        }
    }

    fn draw(&mut self, frame: &mut Frame, area: Rect) {
        let [top, above, below] = Layout::vertical([
            Constraint::Length(1),
            Constraint::Fill(1),
            Constraint::Length(if self.is_typing() { 3 } else { 0 }),
        ])
        .areas(area);
        frame.render_widget(one_line(&format!("Board {}", self.name)).bold(), top);
        match &mut self.mode {
            Mode::Reading { id, text, top } => {
                let inner = draw_panel(frame, above, id, Focus::On);
                return draw_scrolled(frame, inner, wrapped(text, Style::new(), inner.width), top);
            }
            Mode::Creating(field) => field.draw(frame, below, "The title of a task for the default profile"),
            Mode::Commenting(_, field) => field.draw(frame, below, "Comment"),
            Mode::Browsing | Mode::Moving { .. } => {}
        }
        self.draw_columns(frame, above);
    }

    fn is_typing(&self) -> bool {
        matches!(self.mode, Mode::Creating(_) | Mode::Commenting(..))
    }

    fn press(&mut self, event: &Event, context: &mut AppContext) {
        let board = self.name.clone();
        match (&mut self.mode, key_code(event)) {
            (Mode::Browsing, _) => self.browse(event),
            (_, KeyCode::Esc) => self.mode = Mode::Browsing,
            (Mode::Reading { top, .. }, _) => *top = position_after(*top, event).unwrap_or(*top),
            (Mode::Moving { to, .. }, KeyCode::Left | KeyCode::Char('h')) => *to = to.saturating_sub(1),
            (Mode::Moving { to, .. }, KeyCode::Right | KeyCode::Char('l')) => {
                *to = (*to + 1).min(COLUMNS - 1)
            }
            (Mode::Moving { id, from, to }, KeyCode::Enter | KeyCode::Char(' ')) => {
                // Dropping a task where it was sends nothing. A worker may have claimed it meanwhile, and a
                // move back would end that run.
                if from != to {
                    context.command(move_request(board, id.clone(), TaskStatus::ALL[*to]));
                }
                self.mode = Mode::Browsing;
            }
            (Mode::Moving { .. }, _) => {}
            (Mode::Creating(field), KeyCode::Enter) => {
                let spec = TaskSpec {
                    title: field.text().to_owned(),
                    assignee: "default".to_owned(),
                    ..Default::default()
                };
                self.send_draft(CreateTaskRequest { board, options: None, spec: Some(spec) }, context);
            }
            (Mode::Commenting(id, field), KeyCode::Enter) => {
                let request = CommentOnTaskRequest {
                    board,
                    task_id: id.clone(),
                    text: field.text().to_owned(),
                    ..Default::default()
                };
                self.send_draft(request, context);
            }
            (Mode::Creating(field) | Mode::Commenting(_, field), _) => field.press(event),
        }
    }

    fn key_help(&self) -> &'static str {
        match self.mode {
            Mode::Browsing => {
                "←→↑↓ move · Enter read · Space pick up · n new · c comment · b next board · q quit"
            }
            Mode::Moving { .. } => "←→ choose a column · Space drop · Esc leave it",
            Mode::Reading { .. } => "↑↓ scroll · Esc back",
            Mode::Creating(_) | Mode::Commenting(..) => "Enter send · Esc back",
        }
    }
}
