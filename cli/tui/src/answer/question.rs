//! Putting an inbox item into words: what it asks, and the choices that answer it.

use runstead_client::v1::{inbox_item::Kind, *};
use runstead_proto::word;

use crate::operation_view;

#[derive(Default)]
pub struct ItemQuestion {
    /// A word for the kind of item, such as `approval` or `gate`.
    pub kind: &'static str,
    pub text: String,
    pub choices: Vec<String>,
    /// Whether several choices can be given together.
    pub is_multi_select: bool,
    /// The title of the text field, which says what typed text is taken for.
    pub field_title: &'static str,
}

/// The first question of a prompt that has no answer yet.
pub fn open_question(clarify: &Clarify) -> Option<&Question> {
    clarify.questions.iter().find(|question| question.answer.is_empty())
}

impl ItemQuestion {
    pub fn of(item: &InboxItem) -> Self {
        match &item.kind {
            Some(Kind::Prompt(Prompt { kind: Some(prompt::Kind::Approval(approval)), .. })) => {
                Self::approval(approval)
            }
            Some(Kind::Prompt(Prompt { kind: Some(prompt::Kind::Clarify(clarify)), .. })) => {
                Self::clarify(clarify)
            }
            Some(Kind::Gate(gate)) => Self::gate(gate),
            Some(Kind::Task(Task { hold: Some(hold), .. })) => Self {
                kind: "blocked",
                text: hold.reason.clone(),
                choices: vec!["unblock".to_owned()],
                field_title: "Your answer",
                ..Self::default()
            },
            Some(Kind::Task(task)) => Self {
                kind: "review",
                text: task.reviewers_words().unwrap_or_else(|| "It is ready for your review.".to_owned()),
                choices: vec!["approve".to_owned()],
                field_title: "What must change",
                ..Self::default()
            },
            Some(Kind::Workflow(workflow)) => Self {
                kind: "workflow",
                text: format!("It ended as {}: {}", word(workflow.status()), workflow.error),
                choices: vec!["resume".to_owned(), "dismiss".to_owned()],
                ..Self::default()
            },
            Some(Kind::Schedule(schedule)) => Self {
                kind: "schedule",
                text: format!("A slot may have fired since the backup ({})", schedule.summary),
                choices: vec!["run".to_owned(), "skip".to_owned()],
                ..Self::default()
            },
            Some(Kind::Connection(operation)) => Self::operation(operation),
            Some(Kind::Prompt(_)) | None => Self { kind: "unknown", ..Self::default() },
        }
    }

    fn approval(approval: &Approval) -> Self {
        let mut text = format!("{}\n\n{}", approval.action, approval.description);
        if approval.pattern != approval.action {
            text += &format!("\nsession and always cover: {}", approval.pattern);
        }
        let choices = approval.choices().map(word).collect();
        Self { kind: "approval", text, choices, is_multi_select: false, field_title: "A remark" }
    }

    fn clarify(clarify: &Clarify) -> Self {
        let blank = Self { kind: "question", field_title: "Your own words", ..Self::default() };
        let Some(question) = open_question(clarify) else { return blank };
        Self {
            text: question.text.clone(),
            choices: question.choices.clone(),
            is_multi_select: question.multi_select,
            ..blank
        }
    }

    /// After a gate's options comes one more choice, which sends the typed text in place of any of them.
    fn gate(gate: &Gate) -> Self {
        let text = [&*gate.question, &gate.context, &gate.error].join("\n\n");
        let mut choices = gate.options.clone();
        let mut field_title = "Your own words";
        if !choices.is_empty() {
            choices.push("other: the words below".to_owned());
            field_title = "Or choose other, and write here";
        }
        Self { kind: "gate", text, choices, is_multi_select: false, field_title }
    }

    fn operation(operation: &Connection) -> Self {
        let line = |target: &Target| {
            format!("{}: {}", target.name, operation_view::status(target, operation.settled_by()))
        };
        let lines: Vec<_> = operation.targets.iter().map(line).collect();
        Self { kind: "connection", text: lines.join("\n"), ..Self::default() }
    }
}
