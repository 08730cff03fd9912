//! The column view. It fetches only the cards that it has room for, so a board's size does not matter.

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
};

const LEAST_COLUMN_WIDTH: usize = 24;
const MOST_COLUMN_WIDTH: usize = 44;
const GAP: usize = 2;
const LINES_PER_CARD: usize = 2;
const CARDS_WITHOUT_TERMINAL: usize = 20;
const BETWEEN_DRAWINGS: Duration = Duration::from_millis(100);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

struct Column {
    status: TaskStatus,
    count: u64,
    tasks: Vec<Task>,
}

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
        tokio::time::sleep(BETWEEN_DRAWINGS).await;
        while let Some(waiting) = responses.try_next().now_or_never() {
            waiting?;
        }
        draw(&client, board, follow, output).await?;
    }
    Ok(())
}

/// Gives the `seq` that was drawn.
async fn draw(client: &Client, board: &str, is_live: bool, output: Output) -> Result<u64> {
    let summary = client.call(GetBoardRequest { board: board.to_owned() }).await?.summary.unwrap_or_default();
    let terminal = terminal_size::terminal_size_of(std::io::stdout())
        .map(|(width, height)| (usize::from(width.0), usize::from(height.0)));
    let count_of = |status: &TaskStatus| summary.counts.get(&word(status)).copied();
    let statuses: Vec<_> = TaskStatus::ALL
        .into_iter()
        .filter(|status| *status != TaskStatus::Archived && count_of(status) != Some(0))
        .collect();
    let width = terminal.map_or(120, |(width, _)| width);
    let per_band = (width / (LEAST_COLUMN_WIDTH + GAP)).clamp(1, statuses.len().max(1));
    let band_lines =
        terminal.map(|(_, height)| height.saturating_sub(2) / statuses.len().div_ceil(per_band).max(1));
    let card_count =
        band_lines.map_or(CARDS_WITHOUT_TERMINAL, |lines| (lines.saturating_sub(3) / LINES_PER_CARD).max(1));
    let mut columns = Vec::new();
    for status in statuses {
        let request = ListTasksRequest {
            board: board.to_owned(),
            statuses: vec![status.into()],
            page_size: card_count as u32,
            ..Default::default()
        };
        let tasks = client.call(request).await?.tasks;
        columns.extend((!tasks.is_empty()).then(|| Column {
            status,
            count: count_of(&status).unwrap_or(tasks.len() as u64),
            tasks,
        }));
    }
    let mut json = summary_json(&summary);
    json.insert("tasks".to_owned(), columns.iter().flat_map(|column| &column.tasks).map(object).collect());
    if is_live && !output.json && output::is_terminal() {
        print!("{CLEAR_SCREEN}");
    }
    output.show(json, || {
        let column_width = (width / per_band).saturating_sub(GAP).clamp(1, MOST_COLUMN_WIDTH);
        let bands: String = columns.chunks(per_band).map(|band| side_by_side(band, column_width)).collect();
        let bands = if bands.is_empty() {
            "\nNo tasks. Create one with `runstead task create`."
        } else {
            bands.trim_end()
        };
        format!("{}{bands}", styled(BOLD, format_args!("Board {board}")))
    })?;
    Ok(summary.seq)
}

fn side_by_side(columns: &[Column], width: usize) -> String {
    let lines: Vec<_> = columns.iter().map(|column| lines(column, width)).collect();
    let row = |index: usize| {
        let cells =
            lines.iter().map(|lines| lines.get(index).cloned().unwrap_or_else(|| " ".repeat(width + GAP)));
        format!("\n{}", cells.collect::<String>().trim_end())
    };
    (0..=lines.iter().map(Vec::len).max().unwrap_or(0)).map(row).collect()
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
    let card = |task: &Task| {
        [cell(anstyle::Style::new(), &task.title), cell(DIM, &format!("{} {}", task.id, task.assignee))]
    };
    let left_count = column.count.saturating_sub(column.tasks.len() as u64);
    let more = (left_count > 0).then(|| cell(DIM, &format!("and {left_count} more")));
    std::iter::once(heading).chain(column.tasks.iter().flat_map(card)).chain(more).collect()
}
