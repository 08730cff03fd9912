//! Asking a person for leave, by the session's durable prompts.

use runstead_client::v1::*;

use super::{Call, Instead, failure};
use crate::{agent::Agent, conversation::held};

fn approval_of(prompt: &Prompt) -> Option<&Approval> {
    if let prompt::Kind::Approval(approval) = prompt.kind.as_ref()? { Some(approval) } else { None }
}

impl Agent<'_> {
    async fn prompt(&self, prompt_id: &str, wait: bool) -> Result<Prompt, Error> {
        let request = GetPromptRequest {
            session_id: self.root.session_id.clone(),
            prompt_id: prompt_id.to_owned(),
            wait,
        };
        Ok(self.root.client.call(request).await?.prompt.unwrap_or_default())
    }

    /// Gives the id of the prompt that allows it. One that an earlier agent opened for the same action counts.
    pub(super) async fn approve(&self, mut approval: Approval, call: &mut Call) -> Result<String, Instead> {
        approval.action = self.host.secrets.mask(&approval.action);
        let earlier = self
            .prompt(&call.progress.awaited_id, false)
            .await
            .ok()
            .filter(|prompt| prompt.status() != PromptStatus::Cancelled);
        let prompt = match earlier
            .filter(|prompt| approval_of(prompt).is_some_and(|own| own.action == approval.action))
        {
            Some(prompt) => prompt,
            None => held!(self.root, RequestApprovalRequest { approval: Some(approval), timeout_ms: 0 })
                .await?
                .prompt
                .unwrap_or_default(),
        };
        if prompt.status() == PromptStatus::Open && !call.progress.running {
            call.progress.awaited_id.clone_from(&prompt.id);
            self.note(call).await?;
            self.host
                .report(format!("{} asked for approval {}; see `runstead inbox`", call.name(), prompt.id))
                .await;
        }
        let prompt = self.prompt(&prompt.id, true).await?;
        let Approval { choice, comment, .. } = approval_of(&prompt).cloned().unwrap_or_default();
        let why = match (prompt.status(), comment.trim()) {
            (PromptStatus::Answered, _) if choice != i32::from(ApprovalChoice::Deny) => return Ok(prompt.id),
            (PromptStatus::Answered, "") => "a person denied it".to_owned(),
            (PromptStatus::Answered, comment) => format!("a person denied it, saying: {comment}"),
            _ => "nobody approved it in time, so it is denied".to_owned(),
        };
        Err(Instead(failure(
            "denied",
            why,
            "Do not try it again, or the same by other means. Go on without it, or say what you need.",
        )))
    }
}
