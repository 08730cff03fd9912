use super::*;
use crate::session::Work;

impl Bench {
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
    let mut bench = Bench::new();
    assert_eq!((bench.ask(0, 0), bench.ask(6, 0)), (Err(Reason::InvalidArgument), Err(Reason::TooLarge)));
    let id = bench.ask(3, 0).unwrap();
    assert_eq!(bench.answer(&id, "1", &["a", "b"]), Err(Reason::InvalidArgument));
    assert_eq!(bench.answer(&id, "", &["a"]), Err(Reason::InvalidArgument));
    assert_eq!(bench.answer(&id, "1", &["my own words"]), Ok(PromptStatus::Open));
    assert_eq!(bench.answer(&id, "1", &["a"]), Err(Reason::AlreadyAnswered));
    assert_eq!(bench.answer(&id, "2", &["a", "b"]), Ok(PromptStatus::Open));
    bench.let_deadline_pass();
    assert_eq!(bench.outcome(&id), (PromptStatus::TimedOut, "my own words|a+b|".into()));
    assert_eq!(bench.answer(&id, "3", &["a"]), Err(Reason::AlreadyAnswered));
}

#[test]
fn skipping_is_not_a_timeout_and_closing_a_turn_cancels_only_its_prompts() {
    let mut bench = Bench::new();
    let epoch = bench.begin_turn(0).unwrap();
    let (skipped, of_turn, free) =
        (bench.ask(1, 0).unwrap(), bench.ask(1, epoch).unwrap(), bench.ask(1, 0).unwrap());
    bench
        .run::<()>(Command::AnswerPrompt(AnswerPromptRequest {
            prompt_id: skipped.clone(),
            skip: true,
            ..Default::default()
        }))
        .unwrap();
    bench.run::<()>(Command::ExpireTurn { epoch }).unwrap();
    assert_eq!(
        [&skipped, &of_turn].map(|id| bench.outcome(id).0),
        [PromptStatus::Skipped, PromptStatus::Cancelled]
    );
    assert_eq!(bench.answer(&free, "", &["b"]), Ok(PromptStatus::Answered));
}

#[test]
fn an_answer_lands_on_the_named_approval_once_and_silence_denies() {
    let mut bench = Bench::new();
    let (older, newer) = (bench.request_approval("rm -rf build", &[]), bench.request_approval("ls", &[]));
    bench.choose(&newer, ApprovalChoice::Once).unwrap();
    assert_eq!(bench.choose(&newer, ApprovalChoice::Deny), Err(Reason::AlreadyAnswered));
    bench.let_deadline_pass();
    assert_eq!(bench.outcome(&newer.id), (PromptStatus::Answered, "Once".into()));
    assert_eq!(bench.outcome(&older.id), (PromptStatus::TimedOut, "Deny".into()));
    assert_eq!(bench.request_approval("ls", &[]).status(), PromptStatus::Open);
}

#[test]
fn only_a_person_approves_and_only_with_an_offered_choice() {
    let mut bench = Bench::new();
    let prompt = bench.request_approval("deploy", &[ApprovalChoice::Once]);
    assert_eq!(bench.choose(&prompt, ApprovalChoice::Always), Err(Reason::InvalidArgument));
    bench.caller = caller(Holder::Agent);
    assert_eq!(bench.choose(&prompt, ApprovalChoice::Once), Err(Reason::PermissionDenied));
    bench.caller = caller(Holder::Person);
    assert_eq!(bench.choose(&prompt, ApprovalChoice::Deny), Ok(()));
}

#[test]
fn grants_cover_their_pattern_and_always_reaches_the_profile() {
    let mut bench = Bench::new();
    for (action, choice) in [("make", ApprovalChoice::Session), ("ls", ApprovalChoice::Always)] {
        let prompt = bench.request_approval(action, &[]);
        bench.choose(&prompt, choice).unwrap();
        assert_eq!(bench.request_approval(action, &[]).status(), PromptStatus::Answered);
        assert_eq!(bench.request_approval(action, &[ApprovalChoice::Once]).status(), PromptStatus::Open);
    }
    let [effect] = &bench.state.effects()[..] else { panic!("one grant is to be saved") };
    let Work::SaveGrant(update) = &effect.work else { panic!("it goes to the settings") };
    let mut other = Bench::new();
    other.configure(settings::Command::UpdateProfile((**update).clone())).unwrap();
    assert_eq!(
        ["ls", "make"].map(|action| other.request_approval(action, &[]).status()),
        [PromptStatus::Answered, PromptStatus::Open]
    );
    bench
        .run::<()>(Command::ConfirmGrant(GrantSaved { grant_seq: effect.id.seq, error: String::new() }))
        .unwrap();
    assert!(bench.state.effects().is_empty());
}
