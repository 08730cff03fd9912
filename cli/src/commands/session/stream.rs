//! `runstead session stream`: sends standard input into a session as the assistant's reply, as it arrives.

use std::time::Duration;

use anyhow::Result;
use runstead_client::{Client, v1::*};

use super::{SessionId, write::acknowledged};
use crate::{input::StreamingStdin, output::Output};

/// The turn's lease. If this process dies, the turn lapses after this long.
const LEASE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Stream {
    #[command(flatten)]
    session: SessionId,
}

impl Stream {
    pub async fn run(self, output: Output) -> Result<()> {
        let (client, session_id) = self.session.open().await?;
        let begin = BeginTurnRequest {
            session_id: session_id.clone(),
            lease_ms: LEASE.as_millis() as u32,
            ..Default::default()
        };
        let epoch = client.call(begin).await?.epoch;
        let relayed = tokio::select! {
            relayed = relay(&client, &session_id, epoch) => relayed,
            _ = tokio::signal::ctrl_c() => Err(anyhow::anyhow!("stopped by Ctrl-C; the reply so far is kept")),
        };
        let error = relayed.as_ref().err().map(ToString::to_string).unwrap_or_default();
        let ended = client.call(EndTurnRequest { session_id, options: None, epoch, error }).await;
        let finished = relayed?;
        ended?;
        Ok(output.show(acknowledged(finished.message_id, "added", &finished), || {
            format!("Added message {}.", finished.message_id)
        })?)
    }
}

/// Appends standard input to the reply, and renews the turn's lease while the input is silent.
async fn relay(client: &Client, session_id: &str, epoch: u64) -> Result<FinishReplyResponse> {
    let session_id = session_id.to_owned();
    let renewal = RenewTurnRequest { session_id: session_id.clone(), options: None, epoch };
    let mut stdin = StreamingStdin::open();
    let mut has_text = false;
    loop {
        let Ok(read) = tokio::time::timeout(LEASE / 4, stdin.next_text()).await else {
            client.call(renewal.clone()).await?;
            continue;
        };
        match read {
            Ok(Some(text)) => {
                has_text = true;
                let request =
                    AppendReplyRequest { session_id: session_id.clone(), epoch, text, ..Default::default() };
                client.call(request).await?;
            }
            Ok(None) => break,
            Err(cause) => {
                // If the turn was interrupted meanwhile, this fails, and that is the error to report.
                client.call(renewal).await?;
                return Err(cause.into());
            }
        }
    }
    anyhow::ensure!(has_text, "standard input was empty, so there is no reply");
    let message = Some(Message { finish_reason: "stop".to_owned(), ..Message::default() });
    Ok(client.call(FinishReplyRequest { session_id, options: None, epoch, message }).await?)
}
