//! Asks a person to approve a tool call. The request is a prompt in the session, so it outlasts a crash.

use runstead_client::v1::*;

use super::{Call, EarlyResult, failure};
use crate::{agent::Agent, conversation::call_in_turn, required};

fn approval_of(prompt: &Prompt) -> Option<&Approval> {
    if let prompt::Kind::Approval(approval) = prompt.kind.as_ref()? { Some(approval) } else { None }
}

impl Agent<'_> {
    async fn prompt(&self, prompt_id: &str, wait: bool) -> Result<Prompt, Error> {
        let request = GetPromptRequest {
            session_id: self.root_turn.session_id.clone(),
            prompt_id: prompt_id.to_owned(),
            wait,
        };
        required(self.root_turn.client.call(request).await?.prompt, "prompt")
    }

    /// The prompt that an earlier agent opened for this call, if it is for the same action and was not
    /// cancelled. If there is none or it cannot be read, the person is asked anew.
    async fn earlier_prompt(&self, call: &Call, action: &str) -> Option<Prompt> {
        let prompt = self.prompt(&call.progress.awaited_id, false).await.ok()?;
        let counts = prompt.status() != PromptStatus::Cancelled && approval_of(&prompt)?.action == action;
        counts.then_some(prompt)
    }

    /// Waits for a person's answer, and returns the id of the prompt that allows the call. A denial becomes
    /// the call's result.
    pub(super) async fn approve(
        &self,
        mut approval: Approval,
        call: &mut Call,
    ) -> Result<String, EarlyResult> {
        approval.action = self.run.secrets.mask(&approval.action);
        let prompt = match self.earlier_prompt(call, &approval.action).await {
            Some(prompt) => prompt,
            None => {
                let opened = call_in_turn!(
                    self.root_turn,
                    RequestApprovalRequest { approval: Some(approval), timeout_ms: 0 }
                )
                .await?;
                required(opened.prompt, "prompt")?
            }
        };
        if prompt.status() == PromptStatus::Open && !call.progress.running {
            call.progress.awaited_id.clone_from(&prompt.id);
            self.save_progress(call).await?;
            self.run
                .report(format!("{} asked for approval {}; see `runstead inbox`", call.name(), prompt.id))
                .await;
        }
        let prompt = self.prompt(&prompt.id, true).await?;
        let Approval { choice, comment, .. } = required(approval_of(&prompt).cloned(), "approval")?;
        let why = match (prompt.status(), comment.trim()) {
            (PromptStatus::Answered, _) if choice != i32::from(ApprovalChoice::Deny) => return Ok(prompt.id),
            (PromptStatus::Answered, "") => "a person denied it".to_owned(),
            (PromptStatus::Answered, comment) => format!("a person denied it, saying: {comment}"),
            _ => "nobody approved it in time, so it is denied".to_owned(),
        };
        Err(EarlyResult(failure(
            "denied",
            why,
            "Do not try it again, or the same by other means. Go on without it, or say what you need.",
        )))
    }
}
