//! Asking a person something, from a script.

use anyhow::{Result, ensure};
use runstead_client::{Client, v1::*};

use super::Target;
use crate::{
    commands::{FOREVER, inbox::show_prompt},
    output::{Output, word},
    when,
};

#[derive(clap::Args)]
struct Waiting {
    /// How long the prompt stays open, such as 90s or 2h [default: the shared setting]
    #[arg(long, value_name = "DURATION", value_parser = when::parse_duration_ms)]
    timeout: Option<u32>,
    /// Wait for the answer, and fail on a denial or on none
    #[arg(long)]
    wait: bool,
}

impl Waiting {
    async fn conclude(
        &self,
        client: &Client,
        session_id: String,
        prompt: Option<Prompt>,
        output: Output,
    ) -> Result<()> {
        let mut prompt = prompt.unwrap_or_default();
        if !self.wait {
            return show_prompt(&prompt, output);
        }
        if prompt.status() == PromptStatus::Open {
            output.remark(&format!(
                "Waiting for `runstead answer {}`. Ctrl-C leaves the prompt open.",
                prompt.id
            ))?;
            let request = GetPromptRequest { session_id, prompt_id: prompt.id, wait: true };
            prompt = client.retrying_for(FOREVER).call(request).await?.prompt.unwrap_or_default();
        }
        show_prompt(&prompt, output)?;
        ensure!(prompt.status() == PromptStatus::Answered, "there was no answer ({})", word(prompt.status()));
        let is_denied = matches!(prompt.kind, Some(prompt::Kind::Approval(approval)) if approval.choice() == ApprovalChoice::Deny);
        ensure!(!is_denied, "the action was denied");
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Ask {
    #[command(flatten)]
    target: Target,
    question: String,
    /// Offer a choice (repeatable). The first shows as recommended
    #[arg(long = "choice", value_name = "TEXT")]
    choices: Vec<String>,
    /// Let several choices be picked
    #[arg(long)]
    multi: bool,
    #[command(flatten)]
    waiting: Waiting,
}

impl Ask {
    pub async fn run(self, output: Output) -> Result<()> {
        let (client, session_id) = self.target.open().await?;
        let questions = vec![Question {
            text: self.question,
            choices: self.choices,
            multi_select: self.multi,
            ..Question::default()
        }];
        let request = AskRequest {
            session_id: session_id.clone(),
            questions,
            timeout_ms: self.waiting.timeout.unwrap_or(0),
            ..Default::default()
        };
        self.waiting.conclude(&client, session_id, client.call(request).await?.prompt, output).await
    }
}

#[derive(clap::Args)]
pub struct RequestApproval {
    #[command(flatten)]
    target: Target,
    /// Exactly what will run
    action: String,
    /// Why it needs approval
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// What `session` and `always` would grant [default: the action]
    #[arg(long)]
    pattern: Option<String>,
    #[command(flatten)]
    waiting: Waiting,
}

impl RequestApproval {
    pub async fn run(self, output: Output) -> Result<()> {
        let (client, session_id) = self.target.open().await?;
        let (description, pattern) = (self.description.unwrap_or_default(), self.pattern.unwrap_or_default());
        let approval = Some(Approval { action: self.action, description, pattern, ..Approval::default() });
        let request = RequestApprovalRequest {
            session_id: session_id.clone(),
            approval,
            timeout_ms: self.waiting.timeout.unwrap_or(0),
            ..Default::default()
        };
        self.waiting.conclude(&client, session_id, client.call(request).await?.prompt, output).await
    }
}
