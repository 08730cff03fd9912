//! `runstead session ask` and `request-approval`: asking a person something from a script.

use anyhow::{Result, ensure};
use runstead_client::{Client, v1::*};

use super::SessionId;
use crate::{
    commands::{FOREVER, inbox::show_prompt},
    output::{Output, word},
    reply::Required,
    when,
};

#[derive(clap::Args)]
struct WaitFlags {
    /// How long the prompt stays open, such as 90s or 2h [default: the shared setting]
    #[arg(long, value_name = "DURATION", value_parser = when::parse_duration_ms)]
    timeout: Option<u32>,
    /// Wait for the answer, and fail on a denial or on none
    #[arg(long)]
    wait: bool,
}

impl WaitFlags {
    /// Shows the new prompt, or with `--wait` its answer.
    async fn show_outcome(
        &self,
        client: &Client,
        session_id: String,
        prompt: Option<Prompt>,
        output: Output,
    ) -> Result<()> {
        let mut prompt = prompt.required("prompt")?;
        if !self.wait {
            return show_prompt(&prompt, output);
        }
        if prompt.status() == PromptStatus::Open {
            output.remark(&format!(
                "Waiting for `runstead answer {}`. Ctrl-C leaves the prompt open.",
                prompt.id
            ))?;
            let request = GetPromptRequest { session_id, prompt_id: prompt.id, wait: true };
            prompt = client.retrying_for(FOREVER).call(request).await?.prompt.required("prompt")?;
        }
        show_prompt(&prompt, output)?;
        ensure!(prompt.status() == PromptStatus::Answered, "there was no answer ({})", word(prompt.status()));
        if let Some(prompt::Kind::Approval(approval)) = &prompt.kind {
            ensure!(approval.choice() != ApprovalChoice::Deny, "the action was denied");
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Ask {
    #[command(flatten)]
    session: SessionId,
    question: String,
    /// Offer a choice (repeatable). The first shows as recommended
    #[arg(long = "choice", value_name = "TEXT")]
    choices: Vec<String>,
    /// Let several choices be picked
    #[arg(long)]
    multi: bool,
    #[command(flatten)]
    wait_flags: WaitFlags,
}

impl Ask {
    pub async fn run(self, output: Output) -> Result<()> {
        let (client, session_id) = self.session.open().await?;
        let questions = vec![Question {
            text: self.question,
            choices: self.choices,
            multi_select: self.multi,
            ..Question::default()
        }];
        let request = AskRequest {
            session_id: session_id.clone(),
            questions,
            timeout_ms: self.wait_flags.timeout.unwrap_or(0),
            ..Default::default()
        };
        self.wait_flags.show_outcome(&client, session_id, client.call(request).await?.prompt, output).await
    }
}

#[derive(clap::Args)]
pub struct RequestApproval {
    #[command(flatten)]
    session: SessionId,
    /// Exactly what will run
    action: String,
    /// Why it needs approval
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// What `session` and `always` would grant [default: the action]
    #[arg(long)]
    pattern: Option<String>,
    #[command(flatten)]
    wait_flags: WaitFlags,
}

impl RequestApproval {
    pub async fn run(self, output: Output) -> Result<()> {
        let (client, session_id) = self.session.open().await?;
        let description = self.description.unwrap_or_default();
        let pattern = self.pattern.unwrap_or_default();
        let approval = Some(Approval { action: self.action, description, pattern, ..Approval::default() });
        let request = RequestApprovalRequest {
            session_id: session_id.clone(),
            approval,
            timeout_ms: self.wait_flags.timeout.unwrap_or(0),
            ..Default::default()
        };
        self.wait_flags.show_outcome(&client, session_id, client.call(request).await?.prompt, output).await
    }
}
