//! `session stream`: any program's output as a streamed reply.

use std::{io::Read, time::Duration};

use anyhow::Result;
use runstead_client::{Client, v1::*};
use tokio::sync::mpsc;

use super::{Target, write::acknowledged};
use crate::output::Output;

const LEASE: Duration = Duration::from_secs(10);
const READ_BYTES: usize = 32 * 1024;

#[derive(clap::Args)]
pub struct Stream {
    #[command(flatten)]
    target: Target,
}

impl Stream {
    pub async fn run(self, output: Output) -> Result<()> {
        let (client, session_id) = self.target.open().await?;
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
        let (finished, _) = (relayed?, ended?);
        Ok(output.show(acknowledged(finished.message_id, "added", &finished), || {
            format!("Added message {}.", finished.message_id)
        })?)
    }
}

async fn relay(client: &Client, session_id: &str, epoch: u64) -> Result<FinishReplyResponse> {
    let (sender, mut pieces) = mpsc::channel(4);
    std::thread::spawn(move || {
        if let Err(cause) = read_text(&sender) {
            drop(sender.blocking_send(Err(cause)));
        }
    });
    let (session_id, mut has_text) = (session_id.to_owned(), false);
    loop {
        match tokio::time::timeout(LEASE / 4, pieces.recv()).await {
            Ok(Some(text)) => {
                has_text = true;
                client
                    .call(AppendReplyRequest {
                        session_id: session_id.clone(),
                        epoch,
                        text: text?,
                        ..Default::default()
                    })
                    .await?;
            }
            Err(_) => drop(
                client
                    .call(RenewTurnRequest { session_id: session_id.clone(), options: None, epoch })
                    .await?,
            ),
            Ok(None) => break,
        }
    }
    anyhow::ensure!(has_text, "standard input was empty, so there is no reply");
    let message = Some(Message { finish_reason: "stop".to_owned(), ..Message::default() });
    Ok(client.call(FinishReplyRequest { session_id, options: None, epoch, message }).await?)
}

/// Sends standard input on as it arrives, never splitting a character.
fn read_text(pieces: &mpsc::Sender<std::io::Result<String>>) -> std::io::Result<()> {
    let (mut decoder, mut buffer) = (encoding_rs::UTF_8.new_decoder(), vec![0; READ_BYTES]);
    loop {
        let count = std::io::stdin().read(&mut buffer)?;
        let mut text = String::with_capacity(decoder.max_utf8_buffer_length(count).unwrap_or(0));
        let _ = decoder.decode_to_string(&buffer[..count], &mut text, count == 0);
        if (!text.is_empty() && pieces.blocking_send(Ok(text)).is_err()) || count == 0 {
            return Ok(());
        }
    }
}
