use std::cmp::Reverse;

use crossterm::event::{Event, KeyCode};
use ratatui::{prelude::*, style::Styled};
use runstead_client::{Client, Result, v1::*};
use runstead_proto::{time::micros, word};

use crate::{
    app::{Followed, Link, Screen, rows},
    widgets::{Field, Selection, code, hint, moved, one_line, panel, scrolled, tone, wrapped},
};

const COLUMNS: usize = 8;
const COLUMN_WIDTH: u16 = 20;
const SHOWN_DONE: u32 = 200;
const SHOWN_HISTORY: u32 = 20;

#[derive(Default)]
pub struct BoardScreen {
    name: String,
    boards: Vec<String>,
    pub followed: Option<Followed>,
    done: Vec<Task>,
    /// Until a person picks one, it is the first that has tasks.
    column: Option<usize>,
    selection: Selection,
    mode: Mode,
}

#[derive(Default)]
enum Mode {
    #[default]
    Browsing,
    Carrying {
        id: String,
        from: usize,
        over: usize,
    },
    Creating(Field),
    Commenting(String, Field),
    Reading {
        id: String,
        text: String,
        top: usize,
    },
}

async fn details(client: &Client, board: String, task_id: String) -> Result<String> {
    macro_rules! read {
        ($request:ident { $($field:tt)* }) => {
            client.call($request { board: board.clone(), task_id: task_id.clone(), $($field)* })
        };
    }
    let (whole, why, runs, comments) = tokio::try_join!(
        read!(GetTaskRequest { with_prompt: false }),
        read!(ExplainTaskRequest {}),
        read!(ListRunsRequest { page_size: SHOWN_HISTORY, page_token: String::new() }),
        read!(ListCommentsRequest { page_size: SHOWN_HISTORY, page_token: String::new() }),
    )?;
    let task = whole.task.unwrap_or_default();
    let mut parts = vec![format!("{}\n{} · {}", task.title, word(task.status()), task.assignee)];
    parts.extend(
        why.obstacles
            .iter()
            .filter(|own| own.kind() != ObstacleKind::Finished)
            .map(|own| format!("Now: {}", own.cause)),
    );
    parts.extend([whole.body, whole.result]);
    parts.extend(
        runs.runs
            .iter()
            .rev()
            .map(|run| format!("Run {}, {}: {}{}", run.number, word(run.outcome()), run.summary, run.error)),
    );
    parts.extend(
        comments.comments.iter().rev().map(|comment| format!("{}: {}", comment.author, comment.text)),
    );
    parts.retain(|part| !part.trim().is_empty());
    Ok(parts.join("\n\n"))
}

fn columns<'a>(followed: &'a Option<Followed>, done: &'a [Task]) -> [Vec<&'a Task>; COLUMNS] {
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

    /// The column and the task that have the focus.
    fn focus(&mut self) -> (usize, Option<String>) {
        let columns = columns(&self.followed, &self.done);
        let column = self.column.or(columns.iter().position(|tasks| !tasks.is_empty())).unwrap_or(0);
        (column, self.selection.of(&columns[column], |task| &task.id).map(|task| task.id.clone()))
    }

    /// What was typed comes back if the command fails.
    fn send_draft(&mut self, request: impl runstead_client::Call, link: &mut Link) {
        let (draft, board) = (std::mem::take(&mut self.mode), self.name.clone());
        link.send(
            async move |client| client.call(request).await,
            move |app, outcome| {
                if outcome.is_err() && app.board.name == board && !app.board.is_typing() {
                    app.board.mode = draft;
                }
            },
        );
    }

    fn browse(&mut self, event: &Event, link: &mut Link) {
        let (column, task_id) = self.focus();
        let filled = columns(&self.followed, &self.done).map(|tasks| !tasks.is_empty());
        match (code(event), task_id) {
            (KeyCode::Left | KeyCode::Char('h'), _) => {
                self.column = (0..column).rfind(|index| filled[*index]).or(self.column)
            }
            (KeyCode::Right | KeyCode::Char('l'), _) => {
                self.column = (column + 1..COLUMNS).find(|index| filled[*index]).or(self.column)
            }
            (KeyCode::Char('n'), _) => self.mode = Mode::Creating(Field::default()),
            (KeyCode::Char('b'), _) => {
                let next = self.boards.iter().find(|name| **name > self.name).or(self.boards.first());
                *self = Self::new(next.unwrap_or(&self.name).clone());
                self.refresh(link);
            }
            (KeyCode::Char(' '), Some(id)) => self.mode = Mode::Carrying { id, from: column, over: column },
            (KeyCode::Char('c'), Some(id)) => self.mode = Mode::Commenting(id, Field::default()),
            (KeyCode::Enter, Some(id)) => {
                self.mode = Mode::Reading { id, text: String::new(), top: 0 };
                self.refresh(link);
            }
            _ => self.selection.press(event),
        }
    }

    fn draw_columns(&mut self, frame: &mut Frame, area: Rect) {
        let (own, _) = self.focus();
        let (columns, over) = (
            columns(&self.followed, &self.done),
            if let Mode::Carrying { over, .. } = self.mode { over } else { own },
        );
        let shown: Vec<_> =
            (0..COLUMNS).filter(|index| !columns[*index].is_empty() || *index == over).collect();
        if columns.iter().all(Vec::is_empty) {
            let inner = panel(frame, area, &self.name, true);
            return hint(frame, inner, "No tasks on this board. Press n to create one.");
        }
        let room = usize::from(area.width / COLUMN_WIDTH).max(1);
        let shown =
            &shown[(shown.iter().position(|index| *index == over).unwrap_or(0) + 1).saturating_sub(room)..];
        let areas = Layout::horizontal(vec![Constraint::Fill(1); room.min(shown.len())]).split(area);
        let done_count = self
            .followed
            .iter()
            .flat_map(|followed| rows!(followed, BoardTotals))
            .map(|totals| totals.done_count as usize)
            .sum();
        for (&index, area) in shown.iter().zip(areas.iter()) {
            let (status, tasks) = (word(TaskStatus::ALL[index]), &columns[index]);
            let inner = panel(
                frame,
                *area,
                &format!("{status} {}", if status == "done" { done_count } else { tasks.len() }),
                index == over,
            );
            let entry = |task: &&Task| {
                [
                    Line::from(vec!["● ".set_style(tone(&status)), one_line(&task.title)]),
                    Line::from(vec!["  ".into(), one_line(&task.assignee).dim()]),
                ]
            };
            if index == own {
                self.selection.draw(frame, inner, tasks, true, entry)
            } else {
                Selection::default().draw(frame, inner, tasks, false, entry)
            }
        }
    }
}

impl Screen for BoardScreen {
    fn refresh(&mut self, link: &mut Link) {
        let board = self.name.clone();
        self.followed.get_or_insert_with(|| link.follow(format!("board/{board}")));
        let request = ListTasksRequest {
            board: board.clone(),
            statuses: vec![TaskStatus::Done.into()],
            page_size: SHOWN_DONE,
            ..Default::default()
        };
        let reading = if let Mode::Reading { id, .. } = &self.mode { Some(id.clone()) } else { None };
        let asked = (board.clone(), reading.clone());
        let read = async move |client: Client| {
            let text = match reading {
                Some(id) => details(&client, board, id).await?,
                None => String::new(),
            };
            Ok((
                client.call(request).await?.tasks,
                client.call(ListBoardsRequest::default()).await?.boards,
                text,
            ))
        };
        link.read(read, move |app, (done, boards, details)| {
            let screen = &mut app.board;
            if screen.name == asked.0 {
                (screen.done, screen.boards) =
                    (done, boards.into_iter().filter_map(|own| Some(own.board?.id)).collect());
            }
            if let Mode::Reading { id, text, .. } = &mut screen.mode
                && Some(&*id) == asked.1.as_ref()
            {
                *text = details;
            }
        });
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
                let inner = panel(frame, above, id, true);
                return scrolled(frame, inner, wrapped(text, Style::new(), inner.width), top);
            }
            Mode::Creating(field) => field.draw(frame, below, "The title of a task for the default profile"),
            Mode::Commenting(_, field) => field.draw(frame, below, "Comment"),
            Mode::Browsing | Mode::Carrying { .. } => {}
        }
        self.draw_columns(frame, above);
    }

    fn is_typing(&self) -> bool {
        matches!(self.mode, Mode::Creating(_) | Mode::Commenting(..))
    }

    fn press(&mut self, event: &Event, link: &mut Link) {
        let board = self.name.clone();
        match (&mut self.mode, code(event)) {
            (Mode::Browsing, _) => return self.browse(event, link),
            (_, KeyCode::Esc) => {}
            (Mode::Reading { top, .. }, _) => return *top = moved(*top, event).unwrap_or(*top),
            (Mode::Carrying { over, .. }, KeyCode::Left | KeyCode::Char('h')) => {
                return *over = over.saturating_sub(1);
            }
            (Mode::Carrying { over, .. }, KeyCode::Right | KeyCode::Char('l')) => {
                return *over = (*over + 1).min(COLUMNS - 1);
            }
            // A worker may have claimed it meanwhile, and a move back would end that run.
            (Mode::Carrying { from, over, .. }, KeyCode::Enter | KeyCode::Char(' ')) if from == over => {}
            (Mode::Carrying { id, over, .. }, KeyCode::Enter | KeyCode::Char(' ')) => {
                let status = TaskStatus::ALL[*over];
                let reason = if matches!(status, TaskStatus::Blocked | TaskStatus::Review) {
                    "Moved here on the board"
                } else {
                    ""
                };
                let changes = Some(TaskChanges {
                    status: status.into(),
                    reason: reason.to_owned(),
                    ..Default::default()
                });
                link.command(UpdateTaskRequest { board, options: None, task_id: id.clone(), changes });
            }
            (Mode::Carrying { .. }, _) => return,
            (Mode::Creating(field), KeyCode::Enter) => {
                let spec = Some(TaskSpec {
                    title: field.text().to_owned(),
                    assignee: "default".to_owned(),
                    ..Default::default()
                });
                return self.send_draft(CreateTaskRequest { board, options: None, spec }, link);
            }
            (Mode::Commenting(id, field), KeyCode::Enter) => {
                let (task_id, text) = (id.clone(), field.text().to_owned());
                return self
                    .send_draft(CommentOnTaskRequest { board, task_id, text, ..Default::default() }, link);
            }
            (Mode::Creating(field) | Mode::Commenting(_, field), _) => return field.press(event),
        }
        self.mode = Mode::Browsing;
    }

    fn keys(&self) -> &'static str {
        match self.mode {
            Mode::Browsing => {
                "←→↑↓ move · Enter read · Space pick up · n new · c comment · b next board · q quit"
            }
            Mode::Carrying { .. } => "←→ choose a column · Space drop · Esc leave it",
            Mode::Reading { .. } => "↑↓ scroll · Esc back",
            Mode::Creating(_) | Mode::Commenting(..) => "Enter send · Esc back",
        }
    }
}
