//! `runstead chat`: talking with an agent. It only shows a session's records and sends commands, so the
//! dashboard or another terminal can take part in the same session meanwhile.

mod composer;
mod console;
mod conversation;
mod view;

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use runstead_client::{Client, v1::*};

use super::FOREVER;
use crate::{home::connect, ids, input::text_or_stdin, output::Output};

const SOURCE: &str = "chat";
const KEYS: &str = "\
What you type while the agent works steers it. Ctrl-C interrupts it. Ctrl-D leaves, and the turn goes on without you.
Alt-Enter breaks a line. Questions and approvals can be answered here, or anywhere else with `runstead answer`.";

#[derive(clap::Args)]
#[command(after_help = KEYS)]
pub struct Chat {
    /// Resume this session
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Resume the latest chat
    #[arg(long = "continue", short = 'c', conflicts_with = "session")]
    resumes: bool,
    /// Say this, or with - standard input, print the reply and exit
    #[arg(long, short, value_name = "TEXT", allow_hyphen_values = true)]
    query: Option<String>,
    /// The profile of a new chat [default: the token's, or default]
    #[arg(long, value_name = "NAME", conflicts_with = "session")]
    profile: Option<String>,
    /// A model or tier for a new chat, in place of its agent's own
    #[arg(long, value_name = "NAME", conflicts_with_all = ["session", "resumes"])]
    model: Option<String>,
}

impl Chat {
    /// The session to resume, if any. If that session has continuations, the latest of them is resumed.
    async fn session_id(&self, client: &Client) -> Result<Option<String>> {
        let session_id = match &self.session {
            Some(prefix) => ids::session(client, prefix).await?,
            None if self.resumes => {
                let request = ListSessionsRequest {
                    source: SOURCE.to_owned(),
                    profile: self.profile.clone().unwrap_or_default(),
                    ..Default::default()
                };
                let latest = client.list(request).try_next().await?.and_then(|summary| summary.session);
                latest.context("there is no chat to continue; start one with `runstead chat`")?.id
            }
            None => return Ok(None),
        };
        Ok(Some(client.call(GetSessionRequest { session_id, at_seq: None }).await?.tip_id))
    }

    pub async fn run(mut self, output: Output) -> Result<()> {
        let query = self.query.take().map(text_or_stdin).transpose()?;
        ensure!(query.as_ref().is_none_or(|text| !text.trim().is_empty()), "the message is empty");
        let client = connect().await?;
        let resumed = self.session_id(&client).await?;
        let profile = self.profile.unwrap_or_default();
        // This fails if the profile cannot be used, before the person has typed anything.
        client.call(ResolveToolsetsRequest { profile: profile.clone(), ..Default::default() }).await?;
        let attributes = self.model.map(|model| ("agent_model".to_owned(), model)).into_iter().collect();
        let new_session =
            CreateSessionRequest { profile, source: SOURCE.to_owned(), attributes, ..Default::default() };
        conversation::run(client.retrying_for(FOREVER), resumed, new_session, query, output).await
    }
}
