//! `runstead session replay`: prints a session's transcript, at once, at its original pace, or live.

use std::{collections::HashMap, time::Duration};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt};
use runstead_client::{
    Client, Replica,
    v1::{session_event::Kind as EventKind, subscribe_response::Kind, *},
};
use runstead_proto::time::{Micros, Timestamp, micros};

use super::{SessionId, transcript};
use crate::{
    commands::{FOREVER, inbox},
    output::{self, DIM, Output, brief, styled},
};

/// How much of a long text is shown on a terminal, unless --full is given.
const SHOWN_BYTES: usize = 4000;
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const MESSAGES_EACH_SIDE: u64 = 5;

#[derive(clap::Args)]
pub struct Replay {
    #[command(flatten)]
    session: SessionId,
    /// Add compacted and rewound messages
    #[arg(long)]
    all: bool,
    /// As it was at this record
    #[arg(long, value_name = "SEQ", visible_alias = "until")]
    at: Option<u64>,
    /// Only the last so many messages
    #[arg(long, value_name = "COUNT", value_parser = crate::ids::positive)]
    last: Option<u64>,
    /// Only this message and five on each side
    #[arg(long, value_name = "MESSAGE", conflicts_with_all = ["last", "follow", "pace"])]
    around: Option<u64>,
    /// Play it at its original pace, or with --pace=10 that many times faster. No pause lasts over 10 seconds
    #[arg(long, value_name = "SPEED", num_args = 0..=1, default_missing_value = "1",  value_parser = speed)]
    pace: Option<f64>,
    /// Keep running, and print what is added, replies as they stream
    #[arg(long, short, conflicts_with_all = ["at", "pace"])]
    follow: bool,
    /// Do not shorten long messages on a terminal
    #[arg(long)]
    full: bool,
}

fn speed(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|speed| (0.001..=1e9).contains(speed))
        .ok_or("give a factor such as 1, 0.5 or 10")
}

impl Replay {
    pub async fn run(self, output: Output) -> Result<()> {
        let (client, session_id) = self.session.open().await?;
        let limit_bytes = if self.full || !output::is_terminal() { usize::MAX } else { SHOWN_BYTES };
        let mut request = ListMessagesRequest {
            session_id: session_id.clone(),
            all: self.all || self.around.is_some(),
            at_seq: self.at,
            after_message_id: self.around.map_or(0, |id| id.saturating_sub(MESSAGES_EACH_SIDE + 1)),
            last: self.last.unwrap_or(0),
            page_size: if self.around.is_some() { 2 * MESSAGES_EACH_SIDE as u32 + 1 } else { u32::MAX },
            page_token: String::new(),
        };
        let mut printer = Printer { client, session_id, output, limit_bytes, last_id: 0, streaming: None };
        if self.follow {
            return printer.follow(request).await;
        }
        if let Some(speed) = self.pace {
            let get = GetSessionRequest { session_id: printer.session_id.clone(), at_seq: self.at };
            request.at_seq = printer.client.call(get).await?.summary.map(|summary| summary.seq);
            return printer.play(request, speed).await;
        }
        if let Some(around_message_id) = self.around {
            // This call is made only for its error, if the message does not exist.
            printer
                .client
                .call(ScrollRequest {
                    session_id: printer.session_id.clone(),
                    around_message_id,
                    window: 1,
                    ..Default::default()
                })
                .await?;
        }
        let last_id = self.around.map_or(u64::MAX, |id| id.saturating_add(MESSAGES_EACH_SIDE));
        printer.history(request, last_id).await?;
        if self.around.is_none() && !output.json {
            let snapshot =
                printer.client.get(GetRequest { stream: printer.stream(), at_seq: self.at }).await?;
            printer.draft(&snapshot)?;
            printer.end_line(" …")?;
        }
        Ok(())
    }
}

/// Prints a session's messages, and keeps track of a reply that is printed piece by piece.
struct Printer {
    client: Client,
    session_id: String,
    output: Output,
    limit_bytes: usize,
    /// The id of the session's last message so far. A reply that is streaming will get the next id.
    last_id: u64,
    /// The kind of text that the open line is streaming.
    streaming: Option<PartKind>,
}

/// A record's session event, and the text that goes with it.
fn session_event_of(record: Record) -> Option<(EventKind, String)> {
    let Event { kind: Some(event::Kind::Session(event)), text } = record.event? else { return None };
    Some((event.kind?, text))
}

impl Printer {
    fn stream(&self) -> String {
        format!("session/{}", self.session_id)
    }

    async fn history(&mut self, request: ListMessagesRequest, last_id: u64) -> Result<()> {
        let mut messages = self
            .client
            .list(request)
            .try_take_while(|message| std::future::ready(Ok(message.id <= last_id)))
            .boxed();
        while let Some(message) = messages.try_next().await? {
            let ends_reply = false;
            self.message(message, ends_reply).await?;
        }
        Ok(())
    }

    /// Prints a message. Of a reply that was shown as it streamed, only the rest is printed.
    async fn message(&mut self, message: Message, ends_reply: bool) -> Result<()> {
        let message = self.client.fill(&self.session_id, message).await?;
        if ends_reply && self.streaming.is_some() {
            let streamed_count = message
                .parts
                .iter()
                .position(|part| part.kind() == PartKind::Text)
                .map_or(1, |index| index + 1);
            let rest = transcript::pieces(
                message.parts.get(streamed_count..).unwrap_or_default(),
                &message.tool_calls,
                self.limit_bytes,
            );
            let mut ending = String::new();
            for mark in transcript::marks(&message) {
                ending += &styled(DIM, format_args!(" [{mark}]"));
            }
            for piece in rest {
                ending += &transcript::indented("\n");
                ending += &piece;
            }
            return self.end_line(&ending);
        }
        Ok(self
            .output
            .show(transcript::message_json(&message), || transcript::draw(&message, self.limit_bytes))?)
    }

    /// Prints a piece of a streaming reply.
    fn delta(&mut self, kind: PartKind, text: &str, time: Option<Timestamp>) -> Result<()> {
        if self.output.json {
            return Ok(());
        }
        let lead = match self.streaming.replace(kind) {
            None => transcript::heading(self.last_id + 1, time, "assistant", ""),
            Some(earlier) if earlier == kind => String::new(),
            Some(_) => transcript::indented("\n"),
        };
        let text = transcript::indented(text);
        let text = if kind == PartKind::Reasoning { styled(DIM, text) } else { text };
        Ok(output::write(&(lead + &text))?)
    }

    fn end_line(&mut self, ending: &str) -> Result<()> {
        if self.streaming.is_some() {
            self.streaming = None;
            output::write(&format!("{ending}\n"))?;
        }
        Ok(())
    }

    /// Shows the unfinished reply in a snapshot.
    fn draft(&mut self, snapshot: &Replica) -> Result<()> {
        let Some(row::Value::Totals(totals)) =
            snapshot.rows().get("totals").and_then(|row| row.value.as_ref())
        else {
            return Ok(());
        };
        self.last_id = totals.message_count;
        for row in snapshot.rows().values() {
            if let Some(row::Value::Reply(draft)) = &row.value {
                self.delta(draft.kind(), &row.text, totals.last_active)?;
            }
        }
        Ok(())
    }

    async fn follow(&mut self, request: ListMessagesRequest) -> Result<()> {
        self.client = self.client.retrying_for(FOREVER);
        let mut responses = self.client.follow(self.stream());
        let mut snapshot = Replica::default();
        while let Some(response) = responses.try_next().await? {
            match response.kind {
                Some(Kind::Snapshot(page)) => {
                    let is_last = page.last;
                    snapshot.apply_page(page)?;
                    if is_last {
                        self.history(
                            ListMessagesRequest { at_seq: Some(snapshot.seq()), ..request.clone() },
                            u64::MAX,
                        )
                        .await?;
                        self.draft(&snapshot)?;
                    }
                }
                Some(Kind::Frames(frames)) => {
                    for record in frames.decoded() {
                        self.live(record?).await?;
                    }
                }
                Some(Kind::CaughtUp(_)) | None => {}
            }
        }
        Ok(())
    }

    async fn live(&mut self, record: Record) -> Result<()> {
        let time = record.time;
        let remark = match session_event_of(record) {
            Some((EventKind::ReplyExtended(extended), text)) => {
                return self.delta(extended.kind(), &text, time);
            }
            Some((EventKind::MessageAdded(MessageAdded { message: Some(message), ends_reply, .. }), _)) => {
                self.last_id = message.id;
                return self.message(message, ends_reply).await;
            }
            Some((EventKind::PromptOpened(PromptOpened { prompt: Some(prompt) }), _)) => {
                format!(
                    "waiting for `runstead answer {}`\n{}",
                    brief(&prompt.id, 64),
                    inbox::describe(&prompt)
                )
            }
            Some((EventKind::Rewound(rewound), _)) => {
                format!("rewound to before message {}", rewound.message_id)
            }
            Some((EventKind::Ended(_), _)) => "the session ended".to_owned(),
            _ => return Ok(()),
        };
        Ok(self
            .output
            .remark(&format!("{}      {remark}", if self.streaming.is_some() { "\n" } else { "" }))?)
    }

    /// Plays the records behind the wanted messages, so that replies stream as they did.
    async fn play(&mut self, request: ListMessagesRequest, speed: f64) -> Result<()> {
        let last_seq = request.at_seq.unwrap_or(u64::MAX);
        let wanted: HashMap<_, _> =
            self.client.list(request).map_ok(|message| (message.id, message.status)).try_collect().await?;
        let mut records = self.client.records(self.stream(), last_seq);
        let mut previous_time = None;
        while let Some(record) = records.try_next().await? {
            let time = record.time;
            let status = wanted.get(&(self.last_id + 1)).copied();
            match session_event_of(record) {
                Some((EventKind::ReplyExtended(extended), text)) if status.is_some() => {
                    pause(&mut previous_time, time, speed).await;
                    self.delta(extended.kind(), &text, time)?;
                }
                Some((
                    EventKind::MessageAdded(MessageAdded { message: Some(message), ends_reply, .. }),
                    _,
                )) => {
                    self.last_id = message.id;
                    if let Some(status) = status {
                        pause(&mut previous_time, message.time, speed).await;
                        self.message(Message { status, ..message }, ends_reply).await?;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// Sleeps for the time between the previous record and this one, divided by `speed`.
async fn pause(previous: &mut Option<Micros>, time: Option<Timestamp>, speed: f64) {
    let now = micros(time);
    let elapsed_micros = previous.map_or(0, |previous| now.saturating_sub(previous).max(0));
    *previous = Some(now);
    let seconds = (elapsed_micros as f64 / 1e6 / speed).min(LONGEST_PAUSE.as_secs_f64());
    tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
}
