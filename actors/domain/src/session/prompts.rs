//! Prompts, by which an agent asks a person questions or asks for an approval, and their answers.

use prost::Message as _;
use runstead_proto::{
    Result,
    blob::sha256,
    limits::KIB,
    time::{Micros, micros, timestamp},
    v1::{prompt::Kind, session_event::Kind as Happened, *},
};

use super::{SessionState, keys};
use crate::{Caller, Context, Decision, Need, settings::Setting, validate, validate::LABEL_BYTES};

const OPEN_PROMPTS: usize = 32;
const QUESTIONS: usize = 5;
const CHOICES: usize = 20;
/// The limit on a question, an answer with all its values, an approval's description, or a comment.
const TEXT_BYTES: usize = 8 * KIB;
const ACTION_BYTES: usize = 64 * KIB;
const GRANTS: usize = 256;
/// How long after its deadline an approval that was given can still be used.
const APPROVAL_GRACE_MICROS: Micros = 60_000_000;
const EVERY_CHOICE: [ApprovalChoice; 4] =
    [ApprovalChoice::Once, ApprovalChoice::Session, ApprovalChoice::Always, ApprovalChoice::Deny];

impl SessionState {
    pub(super) fn ask(&self, request: AskRequest, context: &Context) -> Result<Decision> {
        let mut decision = self.decision_for_anyone(request.epoch)?;
        let kind = Kind::Clarify(Clarify { questions: checked_questions(request.questions)? });
        let prompt = new_prompt(kind, request.epoch, request.timeout_ms, Setting::CLARIFY_TIMEOUT, context)?;
        self.open(&prompt, &mut decision)?;
        decision.replying(&AskResponse { receipt: None, prompt: Some(prompt) })
    }

    pub(super) fn request_approval(
        &self,
        request: RequestApprovalRequest,
        context: &Context,
    ) -> Result<Decision> {
        let mut decision = self.decision_for_anyone(request.epoch)?;
        let mut approval = checked_approval(validate::required("approval", request.approval)?)?;
        let granted = self.standing_grant(&approval, context);
        approval.set_choice(granted.unwrap_or(ApprovalChoice::Unspecified));
        let kind = Kind::Approval(approval);
        let mut prompt =
            new_prompt(kind, request.epoch, request.timeout_ms, Setting::APPROVAL_TIMEOUT, context)?;
        match granted {
            Some(_) => {
                prompt = settle(prompt, PromptStatus::Answered, &Caller::system().author, &mut decision)
            }
            None => self.open(&prompt, &mut decision)?,
        }
        decision.replying(&RequestApprovalResponse { receipt: None, prompt: Some(prompt) })
    }

    /// The earlier choice, "always" or "for this session", that already covers this approval. It counts only
    /// if this request offers that choice, or one that lasts longer.
    fn standing_grant(&self, approval: &Approval, context: &Context) -> Option<ApprovalChoice> {
        let profile = context.settings.profiles().get(&self.session.profile);
        let in_profile = profile.is_some_and(|profile| profile.allowed_patterns.contains(&approval.pattern));
        let in_session = self.grants.values().any(|grant| grant.pattern == approval.pattern);
        let offers = |choice| approval.choices().any(|offered| offered == choice);
        let offers_always = offers(ApprovalChoice::Always);
        if in_profile && offers_always {
            Some(ApprovalChoice::Always)
        } else if in_session && (offers_always || offers(ApprovalChoice::Session)) {
            Some(ApprovalChoice::Session)
        } else {
            None
        }
    }

    fn open(&self, prompt: &Prompt, decision: &mut Decision) -> Result<()> {
        validate::room("open prompts", self.prompts.len(), OPEN_PROMPTS, "wait for an answer")?;
        decision.record(Happened::PromptOpened(PromptOpened { prompt: Some(prompt.clone()) }));
        Ok(())
    }

    pub(super) fn prompt_needs(&self, prompt_id: &str) -> Vec<Need> {
        let may_be_settled = !self.prompts.contains_key(prompt_id) && prompt_id.len() <= LABEL_BYTES;
        if may_be_settled { vec![Need::Row(keys::prompt(prompt_id))] } else { Vec::new() }
    }

    /// An open prompt from the state, or a settled one from its cold row.
    fn find_prompt(&self, id: &str, context: &Context) -> Result<Prompt> {
        if let Some(open) = self.prompts.get(id) {
            return Ok(open.clone());
        }
        if let Some(row) = context.found.rows.get(&keys::prompt(id)) {
            return Prompt::decode(row.clone()).map_err(|cause| validate::damaged("row of a prompt", cause));
        }
        let message =
            format!("session {} has no prompt {id:?}; `runstead inbox` shows the open ones", self.session.id);
        Err(Error::new(Reason::NotFound, message).with_value(id))
    }

    pub(super) fn get_prompt(&self, request: &GetPromptRequest, context: &Context) -> Result<Decision> {
        Decision::default()
            .replying(&GetPromptResponse { prompt: Some(self.find_prompt(&request.prompt_id, context)?) })
    }

    pub(super) fn answer_prompt(&self, request: AnswerPromptRequest, context: &Context) -> Result<Decision> {
        let mut prompt = self.find_prompt(&request.prompt_id, context)?;
        if prompt.status() != PromptStatus::Open {
            return Err(too_late(&prompt));
        }
        let mut decision = Decision::default();
        let author = &context.caller.author;
        let prompt = match &mut prompt.kind {
            Some(Kind::Approval(approval)) => {
                self.choose(approval, request, context)?;
                settle(prompt, PromptStatus::Answered, author, &mut decision)
            }
            Some(Kind::Clarify(clarify)) => {
                let skip = request.skip;
                let answers = checked_answers(clarify, request)?;
                let open_count =
                    clarify.questions.iter().filter(|question| question.answer.is_empty()).count();
                let prompt = with_answers(prompt, &answers);
                if answers.len() == open_count {
                    settle(prompt, PromptStatus::Answered, author, &mut decision)
                } else if skip {
                    settle(prompt, PromptStatus::Skipped, author, &mut decision)
                } else {
                    decision.record(Happened::AnswersLocked(AnswersLocked {
                        prompt_id: prompt.id.clone(),
                        answers,
                    }));
                    prompt
                }
            }
            None => return Err(Error::invalid("this prompt takes no answer")),
        };
        decision.replying(&AnswerPromptResponse { receipt: None, prompt: Some(prompt) })
    }

    fn choose(&self, approval: &mut Approval, request: AnswerPromptRequest, context: &Context) -> Result<()> {
        context.caller.require_person("answer an approval")?;
        if !approval.choices.contains(&request.choice) || !request.answers.is_empty() || request.skip {
            let words =
                approval.choices().map(|choice| choice.as_str_name().trim_start_matches("APPROVAL_CHOICE_"));
            let words = words.collect::<Vec<_>>().join(", ").to_ascii_lowercase();
            return Err(Error::invalid(format!("this approval takes one of these choices: {words}")));
        }
        if matches!(request.choice(), ApprovalChoice::Session | ApprovalChoice::Always) {
            validate::room("grants in this session", self.grants.len(), GRANTS, "answer once instead")?;
        }
        validate::size("the comment", &request.comment, TEXT_BYTES)?;
        approval.choice = request.choice;
        approval.comment = request.comment;
        Ok(())
    }

    pub(super) fn expire_prompts(&self, context: &Context) -> Decision {
        let mut decision = Decision::default();
        self.withdraw_prompts(
            |prompt| micros(prompt.deadline) <= context.now,
            PromptStatus::TimedOut,
            &mut decision,
        );
        decision
    }

    /// Settles the chosen prompts without an answer. An approval that nobody answered is denied.
    pub(super) fn withdraw_prompts(
        &self,
        which: impl Fn(&Prompt) -> bool,
        status: PromptStatus,
        decision: &mut Decision,
    ) {
        for mut prompt in self.prompts.values().filter(|prompt| which(prompt)).cloned() {
            if let Some(Kind::Approval(approval)) = &mut prompt.kind {
                approval.set_choice(ApprovalChoice::Deny);
            }
            settle(prompt, status, &Caller::system().author, decision);
        }
    }

    pub(super) fn confirm_grant(&self, saved: GrantSaved) -> Decision {
        let mut decision = Decision::default();
        if self.grants.get(&saved.grant_seq).is_some_and(|grant| grant.saving) {
            decision.record(Happened::GrantSaved(saved));
        }
        decision
    }
}

fn new_prompt(
    kind: Kind,
    epoch: u64,
    timeout_ms: u32,
    default: Setting,
    context: &Context,
) -> Result<Prompt> {
    let timeout_ms = validate::duration_ms("timeout_ms", timeout_ms, context.settings.duration_ms(default))?;
    Ok(Prompt {
        // Six random bytes make an id that is short enough to type.
        id: hex::encode(&context.entropy.to_le_bytes()[..6]),
        status: PromptStatus::Open.into(),
        asked_at: Some(timestamp(context.now)),
        deadline: Some(timestamp(context.now + Micros::from(timeout_ms) * 1000)),
        epoch,
        kind: Some(kind),
        settled_by: None,
    })
}

fn settle(prompt: Prompt, status: PromptStatus, by: &Author, decision: &mut Decision) -> Prompt {
    let prompt = Prompt { status: status.into(), settled_by: Some(by.clone()), ..prompt };
    decision.record(Happened::PromptSettled(PromptSettled { prompt: Some(prompt.clone()) }));
    prompt
}

fn too_late(prompt: &Prompt) -> Error {
    let how = match (prompt.status(), &prompt.settled_by) {
        (PromptStatus::TimedOut, _) => "timed out".to_owned(),
        (PromptStatus::Cancelled, _) => "was cancelled".to_owned(),
        (_, Some(by)) if !by.name.is_empty() => format!("was already answered by {:?}", by.name),
        _ => "was already answered".to_owned(),
    };
    Error::new(Reason::AlreadyAnswered, format!("prompt {} {how}", prompt.id)).with_value(&prompt.id)
}

pub(super) fn with_answers(mut prompt: Prompt, answers: &[Answer]) -> Prompt {
    if let Some(Kind::Clarify(clarify)) = &mut prompt.kind {
        for question in &mut clarify.questions {
            if let Some(answer) = answers.iter().find(|answer| answer.question_id == question.id) {
                question.answer.clone_from(&answer.values);
            }
        }
    }
    prompt
}

fn checked_questions(questions: Vec<Question>) -> Result<Vec<Question>> {
    if questions.is_empty() {
        return Err(Error::invalid("there is no question to ask"));
    }
    validate::count("questions", questions.len(), QUESTIONS)?;
    let mut checked: Vec<Question> = Vec::new();
    for (number, question) in (1..).zip(questions) {
        let id = if question.id.is_empty() { number.to_string() } else { question.id };
        validate::labels([("a question's id", &id)])?;
        validate::filled("a question", &question.text, TEXT_BYTES)?;
        validate::count("choices", question.choices.len(), CHOICES)?;
        for choice in &question.choices {
            validate::filled("a choice", choice, LABEL_BYTES)?;
        }
        if checked.iter().any(|earlier| earlier.id == id) {
            return Err(Error::invalid(format!("two questions have the id {id:?}")).with_value(id));
        }
        checked.push(Question { id, answer: Vec::new(), ..question });
    }
    Ok(checked)
}

/// The pattern that covers this action and no other: the action itself, or its hash if it is long.
fn exact_pattern(action: &str) -> String {
    if action.len() <= LABEL_BYTES {
        action.to_owned()
    } else {
        format!("sha256:{}", sha256(action.as_bytes()))
    }
}

/// Whether the prompt proves that a person approved exactly this action, and has not expired. The asker
/// chooses the approval's pattern, and an earlier grant of that pattern approves it automatically. So the
/// pattern must be the action's own, or a grant for a harmless action could be reused for this one.
pub fn approves(prompt: &Prompt, action: &str, now: Micros) -> bool {
    let Some(Kind::Approval(approval)) = &prompt.kind else { return false };
    prompt.status() == PromptStatus::Answered
        && approval.choice() != ApprovalChoice::Deny
        && approval.action == action
        && approval.pattern == exact_pattern(action)
        && now < micros(prompt.deadline) + APPROVAL_GRACE_MICROS
}

fn checked_approval(approval: Approval) -> Result<Approval> {
    validate::filled("the action", &approval.action, ACTION_BYTES)?;
    validate::size("the description", &approval.description, TEXT_BYTES)?;
    validate::labels([("the pattern", &approval.pattern)])?;
    for number in &approval.choices {
        validate::known::<ApprovalChoice>("choice", *number)?;
    }
    let pattern = match approval.pattern.trim() {
        "" => exact_pattern(&approval.action),
        _ => approval.pattern.clone(),
    };
    let is_offered = |choice: &i32| {
        approval.choices.is_empty()
            || approval.choices.contains(choice)
            || *choice == i32::from(ApprovalChoice::Deny)
    };
    let choices = EVERY_CHOICE.map(i32::from).into_iter().filter(is_offered).collect();
    Ok(Approval { pattern, choices, choice: 0, comment: String::new(), ..approval })
}

fn checked_answers(clarify: &Clarify, request: AnswerPromptRequest) -> Result<Vec<Answer>> {
    if request.choice != 0 || !request.comment.is_empty() || (request.answers.is_empty() && !request.skip) {
        return Err(Error::invalid("this prompt asks questions; send answers, or skip"));
    }
    let mut checked: Vec<Answer> = Vec::new();
    for Answer { question_id, values } in request.answers {
        let is_meant = |question: &&Question| {
            question.id == question_id || (question_id.is_empty() && clarify.questions.len() == 1)
        };
        let question = clarify.questions.iter().find(is_meant).ok_or_else(|| {
            let ids =
                clarify.questions.iter().map(|question| question.id.as_str()).collect::<Vec<_>>().join(", ");
            Error::invalid(format!("there is no question {question_id:?}; name one of {ids}"))
                .with_value(&question_id)
        })?;
        let id = &question.id;
        if !question.answer.is_empty() || checked.iter().any(|earlier| earlier.question_id == *id) {
            return Err(Error::new(Reason::AlreadyAnswered, format!("question {id:?} has a locked answer"))
                .with_value(id));
        }
        if values.len() > 1 && !question.multi_select {
            return Err(Error::invalid(format!("question {id:?} takes one answer, not {}", values.len()))
                .with_value(id));
        }
        validate::filled("the answer", &values.concat(), TEXT_BYTES)?;
        validate::count("values", values.len(), CHOICES + 1)?;
        checked.push(Answer { question_id: id.clone(), values });
    }
    Ok(checked)
}
