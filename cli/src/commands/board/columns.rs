//! `runstead board show`: draws a board as one column for each status. It fetches only the tasks that it
//! has room for, so a board's size does not matter.

use std::time::Duration;

use anstyle::AnsiColor;
use anyhow::Result;
use futures::{FutureExt, TryStreamExt};
use runstead_client::{
    Client,
    v1::{subscription::Start, *},
};
use unicode_width::UnicodeWidthStr;

use super::summary_json;
use crate::{
    commands::FOREVER,
    output::{self, BOLD, DIM, Output, brief, object, styled, word},
    reply::Required,
};

const MIN_COLUMN_WIDTH: usize = 24;
const MAX_COLUMN_WIDTH: usize = 44;
const GAP: usize = 2;
const LINES_PER_TASK: usize = 2;
const TASKS_WITHOUT_TERMINAL: usize = 20;
const WIDTH_WITHOUT_TERMINAL: usize = 120;
/// The wait between a change and the next drawing, during which further changes collect.
const REDRAW_DELAY: Duration = Duration::from_millis(100);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

struct Column {
    status: TaskStatus,
    count: u64,
    tasks: Vec<Task>,
}

/// Draws the board once, or with `follow` again after every change.
pub async fn show(client: &Client, board: &str, follow: bool, output: Output) -> Result<()> {
    let client = if follow { client.retrying_for(FOREVER) } else { client.clone() };
    let seq = draw(&client, board, follow, output).await?;
    if !follow {
        return Ok(());
    }
    let subscriptions =
        vec![Subscription { stream: format!("board/{board}"), start: Some(Start::AfterSeq(seq)) }];
    let mut responses = client.subscribe(SubscribeRequest { subscriptions, no_follow: false });
    while let Some(response) = responses.try_next().await? {
        if let Some(subscribe_response::Kind::CaughtUp(_)) = response.kind {
            continue;
        }
        tokio::time::sleep(REDRAW_DELAY).await;
        // One drawing covers all the changes that have arrived meanwhile.
        while let Some(waiting) = responses.try_next().now_or_never() {
            waiting?;
        }
        draw(&client, board, follow, output).await?;
    }
    Ok(())
}

/// How the columns fit the terminal. Those that do not fit side by side wrap into further rows.
struct Layout {
    columns_per_row: usize,
    column_width: usize,
    tasks_per_column: usize,
}

impl Layout {
    fn fit(column_count: usize) -> Self {
        let terminal = terminal_size::terminal_size_of(std::io::stdout());
        let width = terminal.map_or(WIDTH_WITHOUT_TERMINAL, |(width, _)| usize::from(width.0));
        let columns_per_row = (width / (MIN_COLUMN_WIDTH + GAP)).clamp(1, column_count.max(1));
        let row_count = column_count.div_ceil(columns_per_row).max(1);
        let tasks_per_column = match terminal {
            Some((_, height)) => {
                // The title and the shell's prompt take two lines. Each row needs three besides its tasks: a
                // blank one, the headings, and "and N more".
                let lines_per_row = usize::from(height.0).saturating_sub(2) / row_count;
                (lines_per_row.saturating_sub(3) / LINES_PER_TASK).max(1)
            }
            None => TASKS_WITHOUT_TERMINAL,
        };
        let column_width = (width / columns_per_row).saturating_sub(GAP).clamp(1, MAX_COLUMN_WIDTH);
        Self { columns_per_row, column_width, tasks_per_column }
    }
}

/// Draws the board once, and returns the `seq` of the last record that the drawing reflects.
async fn draw(client: &Client, board: &str, is_live: bool, output: Output) -> Result<u64> {
    let summary =
        client.call(GetBoardRequest { board: board.to_owned() }).await?.summary.required("summary")?;
    let count_of = |status: &TaskStatus| summary.counts.get(&word(status)).copied();
    let statuses: Vec<_> = TaskStatus::ALL
        .into_iter()
        .filter(|status| *status != TaskStatus::Archived && count_of(status) != Some(0))
        .collect();
    let layout = Layout::fit(statuses.len());
    let mut columns = Vec::new();
    for status in statuses {
        let request = ListTasksRequest {
            board: board.to_owned(),
            statuses: vec![status.into()],
            page_size: layout.tasks_per_column as u32,
            ..Default::default()
        };
        let tasks = client.call(request).await?.tasks;
        if !tasks.is_empty() {
            let count = count_of(&status).unwrap_or(tasks.len() as u64);
            columns.push(Column { status, count, tasks });
        }
    }
    let mut json = summary_json(summary.board.as_ref().required("board")?, &summary);
    json.insert("tasks".to_owned(), columns.iter().flat_map(|column| &column.tasks).map(object).collect());
    if is_live && !output.json && output::is_terminal() {
        print!("{CLEAR_SCREEN}");
    }
    output.show(json, || {
        let title = styled(BOLD, format_args!("Board {board}"));
        if columns.is_empty() {
            return format!("{title}\nNo tasks. Create one with `runstead task create`.");
        }
        let rows: String = columns
            .chunks(layout.columns_per_row)
            .map(|row| side_by_side(row, layout.column_width))
            .collect();
        format!("{title}{}", rows.trim_end())
    })?;
    Ok(summary.seq)
}

fn side_by_side(columns: &[Column], width: usize) -> String {
    let cells: Vec<_> = columns.iter().map(|column| lines(column, width)).collect();
    let height = cells.iter().map(Vec::len).max().unwrap_or(0);
    let blank = " ".repeat(width + GAP);
    let mut text = String::new();
    // The index past the tallest column gives a blank line under the row.
    for index in 0..=height {
        let line: String = cells.iter().map(|column| column.get(index).unwrap_or(&blank).as_str()).collect();
        text.push('\n');
        text += line.trim_end();
    }
    text
}

fn lines(column: &Column, width: usize) -> Vec<String> {
    let cell = |style, text: &str| {
        let text = brief(text, width);
        format!("{}{}", styled(style, &text), " ".repeat((width + GAP).saturating_sub(text.width())))
    };
    let colour = match column.status {
        TaskStatus::Running => AnsiColor::Cyan,
        TaskStatus::Blocked => AnsiColor::Red,
        TaskStatus::Review => AnsiColor::Yellow,
        TaskStatus::Done => AnsiColor::Green,
        _ => AnsiColor::Blue,
    };
    let heading =
        cell(colour.on_default().bold(), &format!("{} {}", word(column.status).to_uppercase(), column.count));
    let mut lines = vec![heading];
    for task in &column.tasks {
        lines.push(cell(anstyle::Style::new(), &task.title));
        lines.push(cell(DIM, &format!("{} {}", task.id, task.assignee)));
    }
    let left_count = column.count.saturating_sub(column.tasks.len() as u64);
    if left_count > 0 {
        lines.push(cell(DIM, &format!("and {left_count} more")));
    }
    lines
}
