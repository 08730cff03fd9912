//! The workflows screen: the latest workflows on the left, and the live nodes of the selected one on the
//! right. A person can answer its gate, stop it and resume it.

use crossterm::event::{Event, KeyCode};
use ratatui::{prelude::*, style::Styled};
use runstead_client::{gate_item_id, v1::*};
use runstead_proto::word;

use crate::{
    answer::AnswerDialog,
    app::Screen,
    context::{AppContext, FollowedStream, rows},
    text::brief,
    widgets::{
        Focus, Selection, draw_hint, draw_panel, draw_scrolled, elapsed, key_code, one_line, position_after,
        status_style, wrapped,
    },
};

const BAR_COLUMNS: u32 = 16;
const ID_COLUMNS: usize = 18;

#[derive(Default)]
pub struct WorkflowsScreen {
    workflows: Vec<Workflow>,
    selection: Selection,
    pub followed: Option<FollowedStream>,
    /// The first line of the nodes that is in sight.
    top: usize,
}

fn progress_bar(FanOut { item_count, done_count, failed_count, .. }: FanOut) -> String {
    let filled = (done_count.saturating_mul(BAR_COLUMNS) / item_count.max(1)).min(BAR_COLUMNS);
    let bar = "█".repeat(filled as usize) + &"░".repeat((BAR_COLUMNS - filled) as usize);
    let failed = if failed_count > 0 { format!(", {failed_count} failed") } else { String::new() };
    format!("{bar} {done_count}/{item_count}{failed}")
}

fn node_line(node: &Node) -> Line<'static> {
    let status = word(node.status());
    let time = elapsed(node.started_at, node.finished_at);
    let detail = match (node.fan_out, &node.gate) {
        (Some(fan_out), _) => progress_bar(fan_out),
        (_, Some(gate)) => gate.question.clone(),
        _ if node.status() == NodeStatus::Pending && !node.parent_ids.is_empty() => {
            format!("after {}", node.parent_ids.join(", "))
        }
        _ => node.error.clone(),
    };
    let name = format!("{:ID_COLUMNS$} ", brief(&node.id, ID_COLUMNS));
    Line::from(vec![
        "● ".set_style(status_style(&status)),
        name.into(),
        format!("{status:8}").set_style(status_style(&status)),
        format!("{time:>7}  ").dim(),
        one_line(&detail),
    ])
}

impl WorkflowsScreen {
    pub fn take_listing(&mut self, page: ListWorkflowsResponse) {
        self.workflows = page.workflows.into_iter().filter_map(|summary| summary.workflow).collect();
    }
}

/// Opens the dialog for the workflow's first held gate, if it has one.
fn answer_gate(followed: &FollowedStream, workflow: &Workflow, context: &mut AppContext) {
    let Some(gate) = rows!(followed, Node).find_map(|node| node.gate.clone()) else { return };
    let item = InboxItem {
        id: gate_item_id(&workflow.id, &gate),
        stream: followed.stream.clone(),
        title: workflow.name.clone(),
        choices: gate.options.clone(),
        kind: Some(inbox_item::Kind::Gate(gate)),
        ..Default::default()
    };
    AnswerDialog::open(item, context);
}

impl Screen for WorkflowsScreen {
    fn load(&mut self, context: &mut AppContext) {
        let selected = self.selection.selected(&self.workflows, |workflow| &workflow.id);
        let stream = selected.map(|workflow| format!("workflow/{}", workflow.id));
        if self.followed.as_ref().map(|followed| &followed.stream) != stream.as_ref() {
            self.followed = stream.map(|stream| context.follow(stream));
            self.top = 0;
        }
    }

    fn draw(&mut self, frame: &mut Frame, area: Rect) {
        let Some(followed) = &self.followed else {
            let inner = draw_panel(frame, area, "Runs", Focus::On);
            return draw_hint(
                frame,
                inner,
                "No workflow has run yet. `runstead workflow run research --set question=...` starts one.",
            );
        };
        let [left, right] =
            Layout::horizontal([Constraint::Length((area.width / 4).min(32)), Constraint::Fill(1)])
                .areas(area);
        let inner = draw_panel(frame, left, "Runs", Focus::On);
        self.selection.draw(frame, inner, &self.workflows, Focus::On, |workflow| {
            let status = word(workflow.status());
            let style = status_style(&status);
            [one_line(&workflow.name).bold().into(), status.set_style(style).into()]
        });
        let Some(workflow) = rows!(followed, Workflow).next() else { return };
        let time = elapsed(workflow.created_at, workflow.finished_at);
        let title = format!("{}  {}  {time}", workflow.id, word(workflow.status()));
        let inner = draw_panel(frame, right, &title, Focus::Off);
        let mut nodes: Vec<_> = rows!(followed, Node).collect();
        nodes.sort_by_key(|node| node.position);
        let mut lines: Vec<_> = nodes.iter().map(|node| node_line(node)).collect();
        lines.push(Line::default());
        lines.extend(wrapped(&workflow.error, Style::new().red(), inner.width));
        draw_scrolled(frame, inner, lines, &mut self.top);
    }

    fn is_typing(&self) -> bool {
        false
    }

    fn press(&mut self, event: &Event, context: &mut AppContext) {
        let Some(followed) = &self.followed else { return self.selection.press(event) };
        let Some(workflow) = rows!(followed, Workflow).next() else { return self.selection.press(event) };
        match key_code(event) {
            KeyCode::Enter => answer_gate(followed, workflow, context),
            KeyCode::Char('S') => {
                context.command(StopWorkflowRequest { workflow_id: workflow.id.clone(), options: None })
            }
            KeyCode::Char('R') => {
                context.command(ResumeWorkflowRequest { workflow_id: workflow.id.clone(), options: None })
            }
            KeyCode::PageUp | KeyCode::PageDown => self.top = position_after(self.top, event).unwrap_or(0),
            _ => self.selection.press(event),
        }
    }

    fn key_help(&self) -> &'static str {
        "↑↓ move · Enter answer its gate · S stop · R resume · PgDn more nodes · q quit"
    }
}
