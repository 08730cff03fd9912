//! Has the model turn each rough idea in the `triage` status into a task that can run, or into subtasks. It
//! does so only for the profiles that have triage turned on.

use std::time::Duration;

use futures::TryStreamExt;
use runstead_client::{Client, v1::*};
use runstead_proto::{limits::KIB, prefix};
use serde::Deserialize;

use crate::{Model, cut_middle, model::FailureKind, required, stop::Stop};

const POLL_EVERY: Duration = Duration::from_secs(2);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(60);
const CARDS_PER_POLL: usize = 3;
const BODY_BYTES: usize = 16 * KIB;
/// The start of the comment that says planning failed. A card whose latest record is such a comment is left
/// alone until someone changes it.
const GAVE_UP: &str = "Triage could not plan this";
const PLAN: &str = r#"You turn a rough idea into work for agents, who will see only what you write. Reply with one JSON object:
{"title": "one line", "body": "the goal, the approach, and what counts as done", "assignee": "a profile",
 "subtasks": [{"title": "...", "body": "...", "assignee": "a profile", "after": [0]}]}
Give subtasks only if the idea has parts that are better done apart, and at most 8. `after` has the positions, from 0, of the subtasks that one waits for. The idea itself runs last, to bring them together."#;

/// The model's plan for an idea, or one subtask of that plan.
#[derive(Deserialize)]
struct Plan {
    title: Option<String>,
    body: Option<String>,
    assignee: Option<String>,
    subtasks: Option<Vec<Plan>>,
    #[serde(alias = "parents")]
    after: Option<Vec<u32>>,
}

struct Planner<'a> {
    client: Client,
    model: &'a Model,
    model_name: &'a str,
    profiles: Vec<Profile>,
}

/// Runs for ever. `own_profiles` are those that the agent works for, and `report` is told of each card.
pub async fn triage(
    client: &Client,
    model: &Model,
    model_name: &str,
    own_profiles: &[String],
    report: impl Fn(&str, &str),
) {
    let mut planner = Planner { client: client.as_agent(), model, model_name, profiles: Vec::new() };
    loop {
        let pause = match planner.poll(own_profiles, &report).await {
            Ok(()) => POLL_EVERY,
            Err(stop) => {
                if !planner.triaging_profiles(own_profiles).is_empty() {
                    report("", &format!("triage waits a minute: {}", stop.message()));
                }
                PAUSE_AFTER_FAILURE
            }
        };
        tokio::time::sleep(pause).await;
    }
}

/// Reads the first JSON object in the answer, since models often put words or a code fence around it.
fn parse(answer: &str) -> Result<Plan, String> {
    let start = answer.find('{').ok_or("the model's answer has no JSON object")?;
    let mut plans = serde_json::Deserializer::from_str(&answer[start..]).into_iter::<Plan>();
    let plan = plans.next().ok_or("the model's answer is empty")?;
    let plan = plan.map_err(|cause| format!("the model's answer is not a plan: {cause}"))?;
    let has_body = plan.body.as_ref().is_some_and(|body| !body.trim().is_empty());
    let has_subtasks = plan.subtasks.as_ref().is_some_and(|subtasks| !subtasks.is_empty());
    if !has_body && !has_subtasks {
        return Err("the model's plan has no body and no subtasks".to_owned());
    }
    Ok(plan)
}

impl Planner<'_> {
    fn triaging_profiles(&self, own_profiles: &[String]) -> Vec<&Profile> {
        self.profiles
            .iter()
            .filter(|profile| profile.triages && own_profiles.contains(&profile.name))
            .collect()
    }

    /// Plans a few of the waiting cards of each board.
    async fn poll(&mut self, own_profiles: &[String], report: &impl Fn(&str, &str)) -> Result<(), Stop> {
        self.profiles = self.client.list(ListProfilesRequest::default()).try_collect().await?;
        let triaging = self.triaging_profiles(own_profiles);
        if triaging.is_empty() {
            return Ok(());
        }
        let boards: Vec<_> = self.client.list(ListBoardsRequest::default()).try_collect().await?;
        for board in boards.into_iter().filter_map(|summary| summary.board) {
            let request = ListTasksRequest {
                board: board.id.clone(),
                statuses: vec![TaskStatus::Triage.into()],
                ..Default::default()
            };
            let mut tasks = self.client.list(request);
            let mut planned_count = 0;
            while planned_count < CARDS_PER_POLL
                && let Some(task) = tasks.try_next().await?
            {
                let profile =
                    triaging.iter().find(|profile| task.assignee.is_empty() || task.assignee == profile.name);
                // A card that is on hold, or has been attempted, was sent to triage for a person to look at.
                let is_new = task.hold.is_none() && task.run_count == 0;
                if is_new
                    && let Some(profile) = profile
                    && !self.has_given_up(&board.id, &task).await?
                {
                    planned_count += 1;
                    report(&task.id, &self.plan(&board.id, &task.id, &profile.name).await?);
                }
            }
        }
        Ok(())
    }

    /// Whether the latest change to the card is a comment that says that planning failed.
    async fn has_given_up(&self, board: &str, task: &Task) -> Result<bool, Error> {
        if task.records.is_none_or(|records| records.last != records.comment) {
            return Ok(false);
        }
        let request = ListCommentsRequest {
            board: board.to_owned(),
            task_id: task.id.clone(),
            page_size: 1,
            page_token: String::new(),
        };
        Ok(self.client.call(request).await?.comments.iter().any(|comment| comment.text.starts_with(GAVE_UP)))
    }

    /// Has the model plan one card, applies the plan, and returns a line that says what became of the card.
    async fn plan(&self, board: &str, task_id: &str, profile: &str) -> Result<String, Stop> {
        let read = || {
            self.client.call(GetTaskRequest {
                board: board.to_owned(),
                task_id: task_id.to_owned(),
                with_prompt: true,
            })
        };
        let before = read().await?;
        let profile_list: String = self
            .profiles
            .iter()
            .map(|own| format!("- {}: {}\n", own.name, prefix(&own.description, 200)))
            .collect();
        let question = format!(
            "The profiles:\n{}\nThe idea:\n\n{}",
            cut_middle(&profile_list, BODY_BYTES),
            cut_middle(&before.prompt, BODY_BYTES)
        );
        let plan = match self.model.ask(self.model_name, PLAN, &question).await {
            Ok(reply) => {
                let plan = parse(&reply.text());
                // The plan is good whether or not its record could be made.
                self.record_exchange(profile, task_id, question, reply).await.ok();
                plan
            }
            Err(failure) if matches!(failure.kind, FailureKind::Overflow | FailureKind::Refused) => {
                Err(failure.message)
            }
            Err(failure) => return Err(failure.into()),
        };
        if read().await?.task != before.task {
            return Ok("changed while it was being planned".to_owned());
        }
        let applied = match plan {
            Ok(plan) => self.apply(board, before, plan, profile).await.map_err(|refusal| refusal.message),
            Err(problem) => Err(problem),
        };
        let problem = match applied {
            Ok(outcome) => return Ok(outcome),
            Err(problem) => problem,
        };
        let text = format!("{GAVE_UP}: {}. It tries again when the card changes.", prefix(&problem, KIB));
        self.client
            .call(CommentOnTaskRequest {
                board: board.to_owned(),
                task_id: task_id.to_owned(),
                text: text.clone(),
                ..Default::default()
            })
            .await?;
        Ok(text)
    }

    /// Keeps the question and the reply as a session, so that they can be read and their usage is counted.
    async fn record_exchange(
        &self,
        profile: &str,
        task_id: &str,
        question: String,
        reply: Message,
    ) -> Result<(), Error> {
        let request = CreateSessionRequest {
            profile: profile.to_owned(),
            title: format!("Triage of {task_id}"),
            source: "triage".to_owned(),
            ..Default::default()
        };
        let session_id = required(self.client.call(request).await?.session, "session")?.id;
        for message in [Message::from_text("user", question), reply] {
            self.client
                .call(AppendMessageRequest {
                    session_id: session_id.clone(),
                    message: Some(message),
                    ..Default::default()
                })
                .await?;
        }
        self.client.call(EndSessionRequest { session_id, ..Default::default() }).await?;
        Ok(())
    }

    /// Splits the card into the plan's subtasks, or else gives it the plan's title and body. Says which it did.
    async fn apply(
        &self,
        board: &str,
        idea: GetTaskResponse,
        plan: Plan,
        profile: &str,
    ) -> Result<String, Error> {
        let known_profile = |name: Option<String>| {
            name.map(|name| name.to_lowercase())
                .filter(|name| self.profiles.iter().any(|own| own.name == *name))
        };
        let task = required(idea.task, "task")?;
        let board = board.to_owned();
        // A card that has an assignee keeps it.
        let assignee = if task.assignee.is_empty() {
            Some(known_profile(plan.assignee).unwrap_or_else(|| profile.to_owned()))
        } else {
            None
        };
        let subtask = |part: Plan| Subtask {
            title: part.title.unwrap_or_default(),
            body: part.body.unwrap_or_default(),
            assignee: known_profile(part.assignee).unwrap_or_default(),
            after: part.after.unwrap_or_default(),
        };
        let subtasks: Vec<_> = plan.subtasks.into_iter().flatten().map(subtask).collect();
        if !subtasks.is_empty() {
            let request =
                DecomposeTaskRequest { board, task_id: task.id, subtasks, assignee, ..Default::default() };
            return Ok(format!("is split into {}", self.client.call(request).await?.subtask_ids.join(", ")));
        }
        let body = format!(
            "{}\n\n## The idea, as it was written\n\n{}\n\n{}",
            plan.body.unwrap_or_default(),
            task.title,
            idea.body
        );
        let title = plan.title.filter(|title| !title.trim().is_empty());
        self.client
            .call(SpecifyTaskRequest {
                board,
                options: None,
                task_id: task.id,
                title,
                body: Some(body),
                assignee,
            })
            .await?;
        Ok("is specified".to_owned())
    }
}
