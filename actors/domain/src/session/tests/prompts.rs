//! Tests of questions, approvals and grants.

use super::*;
use crate::session::Work;

impl Fixture {
    fn ask(&mut self, count: usize, epoch: u64) -> Result<String, Reason> {
        let question = |index| Question {
            text: "Which?".into(),
            choices: vec!["a".into(), "b".into()],
            multi_select: index == 1,
            ..Default::default()
        };
        let request = AskRequest {
            questions: (0..count).map(question).collect(),
            timeout_ms: 1000,
            epoch,
            ..Default::default()
        };
        Ok(self.run::<AskResponse>(Command::Ask(request))?.prompt.unwrap().id)
    }

    fn answer(
        &mut self,
        prompt_id: &str,
        question_id: &str,
        values: &[&str],
    ) -> Result<PromptStatus, Reason> {
        let answers = vec![Answer {
            question_id: question_id.into(),
            values: values.iter().map(|value| (*value).into()).collect(),
        }];
        let request = AnswerPromptRequest { prompt_id: prompt_id.into(), answers, ..Default::default() };
        Ok(self.run::<AnswerPromptResponse>(Command::AnswerPrompt(request))?.prompt.unwrap().status())
    }

    fn request_approval(&mut self, action: &str, choices: &[ApprovalChoice]) -> Prompt {
        let approval = Approval {
            action: action.into(),
            choices: choices.iter().map(|choice| *choice as i32).collect(),
            ..Default::default()
        };
        let request =
            RequestApprovalRequest { approval: Some(approval), timeout_ms: 1000, ..Default::default() };
        self.run::<RequestApprovalResponse>(Command::RequestApproval(request)).unwrap().prompt.unwrap()
    }

    fn choose(&mut self, prompt: &Prompt, choice: ApprovalChoice) -> Result<(), Reason> {
        self.run(Command::AnswerPrompt(AnswerPromptRequest {
            prompt_id: prompt.id.clone(),
            choice: choice.into(),
            ..Default::default()
        }))
    }

    /// A prompt's status, and its answers or its choice.
    fn outcome(&mut self, prompt_id: &str) -> (PromptStatus, String) {
        let request = GetPromptRequest { prompt_id: prompt_id.into(), ..Default::default() };
        let prompt = self.run::<GetPromptResponse>(Command::GetPrompt(request)).unwrap().prompt.unwrap();
        let given = match prompt.kind.as_ref().unwrap() {
            prompt::Kind::Clarify(clarify) => clarify
                .questions
                .iter()
                .map(|question| question.answer.join("+"))
                .collect::<Vec<_>>()
                .join("|"),
            prompt::Kind::Approval(approval) => format!("{:?}", approval.choice()),
        };
        (prompt.status(), given)
    }

    fn let_deadline_pass(&mut self) {
        let (deadline, command) = self.state.timer().unwrap();
        self.now = deadline;
        self.run::<()>(command).unwrap();
    }
}

#[test]
fn a_batch_locks_each_answer_and_keeps_them_on_timeout() {
    let mut fixture = Fixture::new();
    assert_eq!((fixture.ask(0, 0), fixture.ask(6, 0)), (Err(Reason::InvalidArgument), Err(Reason::TooLarge)));
    let id = fixture.ask(3, 0).unwrap();
    assert_eq!(fixture.answer(&id, "1", &["a", "b"]), Err(Reason::InvalidArgument));
    assert_eq!(fixture.answer(&id, "", &["a"]), Err(Reason::InvalidArgument));
    assert_eq!(fixture.answer(&id, "1", &["my own words"]), Ok(PromptStatus::Open));
    assert_eq!(fixture.answer(&id, "1", &["a"]), Err(Reason::AlreadyAnswered));
    assert_eq!(fixture.answer(&id, "2", &["a", "b"]), Ok(PromptStatus::Open));
    fixture.let_deadline_pass();
    assert_eq!(fixture.outcome(&id), (PromptStatus::TimedOut, "my own words|a+b|".into()));
    assert_eq!(fixture.answer(&id, "3", &["a"]), Err(Reason::AlreadyAnswered));
}

#[test]
fn skipping_is_not_a_timeout_and_closing_a_turn_cancels_only_its_prompts() {
    let mut fixture = Fixture::new();
    let epoch = fixture.begin_turn(0).unwrap();
    let skipped = fixture.ask(1, 0).unwrap();
    let of_turn = fixture.ask(1, epoch).unwrap();
    let free = fixture.ask(1, 0).unwrap();
    fixture
        .run::<()>(Command::AnswerPrompt(AnswerPromptRequest {
            prompt_id: skipped.clone(),
            skip: true,
            ..Default::default()
        }))
        .unwrap();
    fixture.run::<()>(Command::ExpireTurn { epoch }).unwrap();
    assert_eq!(
        [&skipped, &of_turn].map(|id| fixture.outcome(id).0),
        [PromptStatus::Skipped, PromptStatus::Cancelled]
    );
    assert_eq!(fixture.answer(&free, "", &["b"]), Ok(PromptStatus::Answered));
}

#[test]
fn an_answer_lands_on_the_named_approval_once_and_silence_denies() {
    let mut fixture = Fixture::new();
    let older = fixture.request_approval("rm -rf build", &[]);
    let newer = fixture.request_approval("ls", &[]);
    fixture.choose(&newer, ApprovalChoice::Once).unwrap();
    assert_eq!(fixture.choose(&newer, ApprovalChoice::Deny), Err(Reason::AlreadyAnswered));
    fixture.let_deadline_pass();
    assert_eq!(fixture.outcome(&newer.id), (PromptStatus::Answered, "Once".into()));
    assert_eq!(fixture.outcome(&older.id), (PromptStatus::TimedOut, "Deny".into()));
    assert_eq!(fixture.request_approval("ls", &[]).status(), PromptStatus::Open);
}

#[test]
fn only_a_person_approves_and_only_with_an_offered_choice() {
    let mut fixture = Fixture::new();
    let prompt = fixture.request_approval("deploy", &[ApprovalChoice::Once]);
    assert_eq!(fixture.choose(&prompt, ApprovalChoice::Always), Err(Reason::InvalidArgument));
    fixture.caller = caller(Holder::Agent);
    assert_eq!(fixture.choose(&prompt, ApprovalChoice::Once), Err(Reason::PermissionDenied));
    fixture.caller = caller(Holder::Person);
    assert_eq!(fixture.choose(&prompt, ApprovalChoice::Deny), Ok(()));
}

#[test]
fn grants_cover_their_pattern_and_always_reaches_the_profile() {
    let mut fixture = Fixture::new();
    for (action, choice) in [("make", ApprovalChoice::Session), ("ls", ApprovalChoice::Always)] {
        let prompt = fixture.request_approval(action, &[]);
        fixture.choose(&prompt, choice).unwrap();
        assert_eq!(fixture.request_approval(action, &[]).status(), PromptStatus::Answered);
        assert_eq!(fixture.request_approval(action, &[ApprovalChoice::Once]).status(), PromptStatus::Open);
    }
    let [effect] = &fixture.state.effects()[..] else { panic!("one grant is to be saved") };
    let Work::SaveGrant(update) = &effect.work else { panic!("it goes to the settings") };
    let mut other = Fixture::new();
    other.configure(settings::Command::UpdateProfile((**update).clone())).unwrap();
    assert_eq!(
        ["ls", "make"].map(|action| other.request_approval(action, &[]).status()),
        [PromptStatus::Answered, PromptStatus::Open]
    );
    fixture
        .run::<()>(Command::ConfirmGrant(GrantSaved { grant_seq: effect.id.seq, error: String::new() }))
        .unwrap();
    assert!(fixture.state.effects().is_empty());
}
