//! Putting an inbox item into words: what it asks, and the choices that answer it.

use runstead_client::v1::{inbox_item::Kind, *};
use runstead_proto::word;

use crate::operation_view;

/// What the dialog shows for an inbox item, and how it treats typed text.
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
    pub typed_text: TypedText,
    /// Which of a prompt's questions this is. Other items have none.
    pub question_id: String,
}

/// What the text that a person types is sent as.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum TypedText {
    /// An answer in place of the highlighted choice, or besides the marked ones.
    #[default]
    OwnWords,
    /// A comment on a choice, which must be made too.
    Remark,
    /// An option's name, or any words if the choice after the gate's options is highlighted.
    GateAnswer,
    /// The answer for a blocked task. The task's only choice unblocks it with no answer.
    UnblockAnswer,
    /// What must change in a task that is in review.
    Changes,
}

impl ItemQuestion {
    pub fn of(item: &InboxItem) -> Self {
        let choices = item.choices.clone();
        match &item.kind {
            Some(Kind::Prompt(Prompt { kind: Some(prompt::Kind::Approval(approval)), .. })) => {
                Self::approval(approval, choices)
            }
            Some(Kind::Prompt(Prompt { kind: Some(prompt::Kind::Clarify(clarify)), .. })) => {
                Self::clarify(clarify)
            }
            Some(Kind::Gate(gate)) => Self::gate(gate, choices),
            Some(Kind::Task(Task { hold: Some(hold), .. })) => Self::hold(hold, choices),
            Some(Kind::Task(task)) => Self {
                kind: "review",
                text: task.reviewers_words().unwrap_or_else(|| "It is ready for your review.".to_owned()),
                choices,
                field_title: "What must change",
                typed_text: TypedText::Changes,
                ..Self::default()
            },
            Some(Kind::Workflow(workflow)) => Self {
                kind: "workflow",
                text: format!("It ended as {}: {}", word(workflow.status()), workflow.error),
                choices,
                ..Self::default()
            },
            Some(Kind::Schedule(schedule)) => Self {
                kind: "schedule",
                text: format!("A slot may have fired since the backup ({})", schedule.summary),
                choices,
                ..Self::default()
            },
            Some(Kind::Connection(operation)) => Self::operation(operation),
            Some(Kind::Prompt(_)) | None => Self { kind: "unknown", ..Self::default() },
        }
    }

    fn approval(approval: &Approval, choices: Vec<String>) -> Self {
        let mut text = format!("{}\n\n{}", approval.action, approval.description);
        if approval.pattern != approval.action {
            text += &format!("\nsession and always cover: {}", approval.pattern);
        }
        Self {
            kind: "approval",
            text,
            choices,
            field_title: "A remark",
            typed_text: TypedText::Remark,
            ..Self::default()
        }
    }

    /// A prompt's questions are asked one at a time, so this is the first that has no answer yet.
    fn clarify(clarify: &Clarify) -> Self {
        let blank = Self { kind: "question", field_title: "Your own words", ..Self::default() };
        let Some(question) = clarify.questions.iter().find(|question| question.answer.is_empty()) else {
            return blank;
        };
        Self {
            text: question.text.clone(),
            choices: question.choices.clone(),
            is_multi_select: question.multi_select,
            question_id: question.id.clone(),
            ..blank
        }
    }

    /// After a gate's options comes one more choice, which sends the typed text in place of any of them.
    fn gate(gate: &Gate, mut choices: Vec<String>) -> Self {
        let text = [&*gate.question, &gate.context, &gate.error].join("\n\n");
        let mut field_title = "Your own words";
        if !choices.is_empty() {
            choices.push("other: the words below".to_owned());
            field_title = "Or choose other, and write here";
        }
        Self {
            kind: "gate",
            text,
            choices,
            field_title,
            typed_text: TypedText::GateAnswer,
            ..Self::default()
        }
    }

    fn hold(hold: &Hold, choices: Vec<String>) -> Self {
        let blocked = Self { kind: "blocked", text: hold.reason.clone(), ..Self::default() };
        if choices.is_empty() {
            return Self {
                choices: vec!["unblock".to_owned()],
                field_title: "Your answer",
                typed_text: TypedText::UnblockAnswer,
                ..blocked
            };
        }
        Self { choices, field_title: "A remark", typed_text: TypedText::Remark, ..blocked }
    }

    fn operation(operation: &Connection) -> Self {
        let line = |target: &Target| {
            format!("{}: {}", target.name, operation_view::status(target, operation.settled_by()))
        };
        let lines: Vec<_> = operation.targets.iter().map(line).collect();
        Self { kind: "connection", text: lines.join("\n"), ..Self::default() }
    }
}
