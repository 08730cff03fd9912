use crossterm::event::{Event, KeyCode};
use ratatui::{prelude::*, style::Styled};
use runstead_client::v1::*;
use runstead_proto::word;

use crate::{
    answer::Answering,
    app::{Followed, Link, Screen, rows},
    text::brief,
    widgets::{Selection, code, hint, moved, one_line, panel, scrolled, span, tone, wrapped},
};

const BAR_COLUMNS: u32 = 16;
const ID_COLUMNS: usize = 18;

#[derive(Default)]
pub struct WorkflowsScreen {
    runs: Vec<Workflow>,
    selection: Selection,
    pub followed: Option<Followed>,
    top: usize,
}

fn node_line(node: &Node) -> Line<'static> {
    let (status, time) = (word(node.status()), span(node.started_at, node.finished_at));
    let detail = match (node.fan_out, &node.gate) {
        (Some(FanOut { item_count, done_count, failed_count, .. }), _) => {
            let filled =
                (done_count.saturating_mul(BAR_COLUMNS) / item_count.max(1)).min(BAR_COLUMNS) as usize;
            let failed = if failed_count > 0 { format!(", {failed_count} failed") } else { String::new() };
            format!(
                "{}{} {done_count}/{item_count}{failed}",
                "█".repeat(filled),
                "░".repeat(BAR_COLUMNS as usize - filled)
            )
        }
        (_, Some(gate)) => gate.question.clone(),
        _ if node.status() == NodeStatus::Pending && !node.parent_ids.is_empty() => {
            format!("after {}", node.parent_ids.join(", "))
        }
        _ => node.error.clone(),
    };
    let name = format!("{:ID_COLUMNS$} ", brief(&node.id, ID_COLUMNS));
    Line::from(vec![
        "● ".set_style(tone(&status)),
        name.into(),
        format!("{status:8}").set_style(tone(&status)),
        format!("{time:>7}  ").dim(),
        one_line(&detail),
    ])
}

impl WorkflowsScreen {
    fn follow_selected(&mut self, link: &mut Link) {
        let stream = self.selection.of(&self.runs, |run| &run.id).map(|run| format!("workflow/{}", run.id));
        if self.followed.as_ref().map(|followed| &followed.stream) != stream.as_ref() {
            (self.followed, self.top) = (stream.map(|stream| link.follow(stream)), 0);
        }
    }
}

impl Screen for WorkflowsScreen {
    fn refresh(&mut self, link: &mut Link) {
        link.read(
            async |client| client.call(ListWorkflowsRequest::default()).await,
            |app, listed| {
                app.workflows.runs =
                    listed.workflows.into_iter().filter_map(|summary| summary.workflow).collect();
                app.workflows.follow_selected(&mut app.link);
            },
        );
    }

    fn draw(&mut self, frame: &mut Frame, area: Rect) {
        let Some(followed) = &self.followed else {
            let inner = panel(frame, area, "Runs", true);
            return hint(
                frame,
                inner,
                "No workflow has run yet. `runstead workflow run research --set question=...` starts one.",
            );
        };
        let [left, right] =
            Layout::horizontal([Constraint::Length((area.width / 4).min(32)), Constraint::Fill(1)])
                .areas(area);
        let inner = panel(frame, left, "Runs", true);
        self.selection.draw(frame, inner, &self.runs, true, |run| {
            [
                one_line(&run.name).bold().into(),
                word(run.status()).set_style(tone(&word(run.status()))).into(),
            ]
        });
        let Some(run) = rows!(followed, Workflow).next() else { return };
        let inner = panel(
            frame,
            right,
            &format!("{}  {}  {}", run.id, word(run.status()), span(run.created_at, run.finished_at)),
            false,
        );
        let mut nodes: Vec<_> = rows!(followed, Node).collect();
        nodes.sort_by_key(|node| node.position);
        let lines = nodes.iter().map(|node| node_line(node)).chain([Line::default()]).chain(wrapped(
            &run.error,
            Style::new().red(),
            inner.width,
        ));
        scrolled(frame, inner, lines.collect(), &mut self.top);
    }

    fn is_typing(&self) -> bool {
        false
    }

    fn press(&mut self, event: &Event, link: &mut Link) {
        let Some((followed, run)) =
            self.followed.as_ref().and_then(|followed| Some((followed, rows!(followed, Workflow).next()?)))
        else {
            return self.selection.press(event);
        };
        match code(event) {
            KeyCode::Enter => {
                if let Some(gate) = rows!(followed, Node).find_map(|node| node.gate.clone()) {
                    let (stream, title) = (followed.stream.clone(), run.name.clone());
                    Answering::open(
                        InboxItem {
                            stream,
                            title,
                            kind: Some(inbox_item::Kind::Gate(gate)),
                            ..Default::default()
                        },
                        link,
                    );
                }
            }
            KeyCode::Char('S') => {
                link.command(StopWorkflowRequest { workflow_id: run.id.clone(), options: None })
            }
            KeyCode::Char('R') => {
                link.command(ResumeWorkflowRequest { workflow_id: run.id.clone(), options: None })
            }
            KeyCode::PageUp | KeyCode::PageDown => self.top = moved(self.top, event).unwrap_or(0),
            _ => self.selection.press(event),
        }
        self.follow_selected(link);
    }

    fn keys(&self) -> &'static str {
        "↑↓ move · Enter answer its gate · S stop · R resume · PgDn more nodes · q quit"
    }
}
