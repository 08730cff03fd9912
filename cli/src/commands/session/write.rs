//! The `runstead session` commands that create or change a session with one call.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use runstead_client::v1::*;
use serde_json::{Value, json};

use super::SessionId;
use crate::{
    home::connect,
    ids,
    input::{binary_file, text_or_stdin},
    output::{Output, brief, counted, harmless, object},
    reply::Required,
};

fn attachment(path: &Path) -> Result<Part> {
    let data = binary_file(path)?;
    let media_type = mime_guess::from_path(path).first_or_octet_stream();
    let kind = match media_type.type_().as_str() {
        "image" => PartKind::Image,
        "audio" => PartKind::Audio,
        _ => PartKind::File,
    };
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    Ok(Part {
        kind: kind.into(),
        data: data.into(),
        media_type: media_type.to_string(),
        name,
        ..Part::default()
    })
}

/// A command's response as one flat object: `id`, `status`, the `seq` from its receipt (which says where the
/// command's records are), and the response's other fields.
pub fn acknowledged(id: impl Into<Value>, status: &str, response: &impl prost::Name) -> Value {
    let mut fields = object(response);
    let seq = fields.shift_remove("receipt").map(|receipt| receipt["seq"].clone());
    let mut json = json!({ "id": id.into(), "status": status, "seq": seq });
    if let Value::Object(json) = &mut json {
        json.append(&mut fields);
    }
    json
}

fn show_created(session: &Session, output: Output) -> Result<()> {
    Ok(output.show(object(session), || harmless(&session.id).into_owned())?)
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a session, and print its id
    New(New),
    /// Add a message
    Append(Append),
    /// Interrupt the running turn, keeping its partial reply
    Interrupt(SessionId),
    /// Copy a session, up to a message, into a new one
    Fork(Fork),
    /// Take a message and all after it out of the model's view
    Rewind(Rewind),
    /// Replace messages in the model's view with a summary
    Compact(Compact),
    /// Set the title
    Title(Title),
    /// End a session
    End(End),
    /// Hide a session from the default listing
    Archive(SessionId),
    /// Bring a session back from the archive
    Unarchive(SessionId),
}

impl Command {
    pub(super) async fn run(self, output: Output) -> Result<()> {
        match self {
            Self::New(command) => command.run(output).await,
            Self::Append(command) => command.run(output).await,
            Self::Interrupt(session) => interrupt(session, output).await,
            Self::Fork(command) => command.run(output).await,
            Self::Rewind(command) => command.run(output).await,
            Self::Compact(command) => command.run(output).await,
            Self::Title(command) => command.run(output).await,
            Self::End(command) => command.run(output).await,
            Self::Archive(session) => archive(session, ArchiveChange::Archive, output).await,
            Self::Unarchive(session) => archive(session, ArchiveChange::Unarchive, output).await,
        }
    }
}

#[derive(clap::Args)]
pub struct New {
    #[arg(long)]
    title: Option<String>,
    /// The profile that it belongs to [default: its parent's, or default]
    #[arg(long)]
    profile: Option<String>,
    /// Choose its id
    #[arg(long)]
    id: Option<String>,
    #[arg(long)]
    model: Option<String>,
    /// Where it takes place
    #[arg(long, default_value = "cli")]
    source: String,
    /// The system prompt, or - for standard input
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// Make it a subagent's session under this one
    #[arg(long, value_name = "ID")]
    parent: Option<String>,
    /// Make it the continuation of this one
    #[arg(long, value_name = "ID", conflicts_with = "parent")]
    continues: Option<String>,
}

impl New {
    pub async fn run(self, output: Output) -> Result<()> {
        let client = connect().await?;
        let mut request = CreateSessionRequest {
            session_id: self.id.unwrap_or_default(),
            profile: self.profile.unwrap_or_default(),
            title: self.title.unwrap_or_default(),
            source: self.source,
            model: self.model.unwrap_or_default(),
            system_prompt: self.system.map(text_or_stdin).transpose()?.unwrap_or_default(),
            relation: if self.continues.is_some() { Relation::Continuation } else { Relation::Unspecified }
                .into(),
            ..CreateSessionRequest::default()
        };
        if let Some(parent) = self.parent.or(self.continues) {
            request.parent_id = ids::session(&client, &parent).await?;
        }
        show_created(&client.call(request).await?.session.required("session")?, output)
    }
}

#[derive(clap::Args)]
pub struct Append {
    #[command(flatten)]
    session: SessionId,
    /// The text, or - for standard input
    #[arg(allow_hyphen_values = true, required_unless_present = "attach")]
    text: Option<String>,
    /// system, developer, user, assistant or tool
    #[arg(long, default_value = "user")]
    role: String,
    /// Call an agent to answer it
    #[arg(long)]
    reply: bool,
    /// Add an image, audio or other file (repeatable)
    #[arg(long, value_name = "FILE")]
    attach: Vec<PathBuf>,
    /// A name for the message. A second one with the same key is not stored
    #[arg(long)]
    key: Option<String>,
    /// For a tool's result: the tool
    #[arg(long, value_name = "NAME")]
    tool_name: Option<String>,
    /// For a tool's result: the call that it answers
    #[arg(long, value_name = "ID")]
    tool_call_id: Option<String>,
    /// Refuse unless the session's last record is this one
    #[arg(long, value_name = "SEQ")]
    expected_seq: Option<u64>,
}

impl Append {
    pub async fn run(self, output: Output) -> Result<()> {
        let (client, session_id) = self.session.open().await?;
        let text = self.text.unwrap_or_default();
        let is_like_a_flag =
            text.starts_with("--") && text.contains('=') && !text.contains(char::is_whitespace);
        ensure!(
            !is_like_a_flag || std::env::args_os().any(|word| word == "--"),
            "{text} is not a flag; to send it as text, put -- before it"
        );
        let mut message = Message {
            key: self.key.unwrap_or_default(),
            tool_name: self.tool_name.unwrap_or_default(),
            tool_call_id: self.tool_call_id.unwrap_or_default(),
            ..Message::from_text(self.role, text_or_stdin(text)?)
        };
        for path in &self.attach {
            message.parts.push(attachment(path)?);
        }
        message.parts.retain(|part| !part.is_textual() || !part.text.is_empty());
        // A tool's result may be empty, unlike any other message.
        ensure!(!message.parts.is_empty() || message.role == "tool", "the message is empty");
        let options = Some(CommandOptions { command_id: String::new(), expected_seq: self.expected_seq });
        let response = client
            .call(AppendMessageRequest {
                session_id,
                options,
                message: Some(message),
                epoch: 0,
                wants_reply: self.reply,
            })
            .await?;
        let id = response.message_id;
        let (id, status, text) = if response.queued {
            (None, "queued", "Queued behind the running turn.".to_owned())
        } else if response.duplicate {
            (Some(id), "duplicate", format!("Message {id} already has this key."))
        } else {
            (Some(id), "added", format!("Added message {id}."))
        };
        Ok(output.show(acknowledged(id, status, &response), || text)?)
    }
}

#[derive(clap::Args)]
pub struct Fork {
    #[command(flatten)]
    session: SessionId,
    /// The last message to copy [default: all of them]
    #[arg(long, value_name = "MESSAGE", value_parser = ids::positive)]
    at: Option<u64>,
    /// The fork's title [default: the parent's, numbered]
    #[arg(long)]
    title: Option<String>,
}

impl Fork {
    pub async fn run(self, output: Output) -> Result<()> {
        let (client, session_id) = self.session.open().await?;
        let request = ForkSessionRequest {
            session_id,
            message_id: self.at.unwrap_or(0),
            title: self.title.unwrap_or_default(),
            ..Default::default()
        };
        show_created(&client.call(request).await?.session.required("session")?, output)
    }
}

#[derive(clap::Args)]
pub struct Rewind {
    #[command(flatten)]
    session: SessionId,
    /// The first message to hide, numbered as `replay` shows it
    message: u64,
}

impl Rewind {
    pub async fn run(self, output: Output) -> Result<()> {
        let (client, id) = self.session.open().await?;
        let response = client
            .call(RewindRequest { session_id: id.clone(), message_id: self.message, ..Default::default() })
            .await?;
        let text = || {
            format!("Rewound {}; `replay --all` still shows them.", counted(response.hidden_count, "message"))
        };
        Ok(output.show(acknowledged(id, "rewound", &response), text)?)
    }
}

#[derive(clap::Args)]
pub struct Compact {
    #[command(flatten)]
    session: SessionId,
    /// The summary, or - for standard input
    summary: String,
    /// The first message to replace [default: the first in view]
    #[arg(long, value_name = "MESSAGE")]
    from: Option<u64>,
    /// The last message to replace [default: the last in view]
    #[arg(long, value_name = "MESSAGE")]
    to: Option<u64>,
}

impl Compact {
    pub async fn run(self, output: Output) -> Result<()> {
        let (client, id) = self.session.open().await?;
        let request = CompactRequest {
            session_id: id.clone(),
            first_message_id: self.from.unwrap_or(0),
            last_message_id: self.to.unwrap_or(0),
            summary: Some(Message::from_text("user", text_or_stdin(self.summary)?)),
            ..CompactRequest::default()
        };
        let response = client.call(request).await?;
        let text = || {
            format!(
                "Message {} now stands for {}.",
                response.summary_message_id,
                counted(response.hidden_count, "message")
            )
        };
        Ok(output.show(acknowledged(id, "compacted", &response), text)?)
    }
}

#[derive(clap::Args)]
pub struct Title {
    #[command(flatten)]
    session: SessionId,
    title: String,
}

impl Title {
    pub async fn run(self, output: Output) -> Result<()> {
        let (client, id) = self.session.open().await?;
        let response = client
            .call(SetTitleRequest { session_id: id.clone(), title: self.title, ..Default::default() })
            .await?;
        Ok(output.show(acknowledged(id, "titled", &response), || {
            format!("The title is \"{}\".", brief(&response.title, 400))
        })?)
    }
}

#[derive(clap::Args)]
pub struct End {
    #[command(flatten)]
    session: SessionId,
    #[arg(long)]
    reason: Option<String>,
}

impl End {
    pub async fn run(self, output: Output) -> Result<()> {
        let (client, id) = self.session.open().await?;
        let response = client
            .call(EndSessionRequest {
                session_id: id.clone(),
                options: None,
                reason: self.reason.unwrap_or_default(),
            })
            .await?;
        Ok(output
            .show(acknowledged(id.as_str(), "ended", &response), || format!("Ended {}.", harmless(&id)))?)
    }
}

enum ArchiveChange {
    Archive,
    Unarchive,
}

async fn archive(session: SessionId, change: ArchiveChange, output: Output) -> Result<()> {
    let undo = matches!(change, ArchiveChange::Unarchive);
    let (client, id) = session.open().await?;
    let response = client.call(ArchiveSessionRequest { session_id: id.clone(), options: None, undo }).await?;
    let (status, verb) = if undo { ("unarchived", "Unarchived") } else { ("archived", "Archived") };
    Ok(output.show(acknowledged(id.as_str(), status, &response), || format!("{verb} {}.", harmless(&id)))?)
}

pub async fn interrupt(session: SessionId, output: Output) -> Result<()> {
    let (client, id) = session.open().await?;
    let response = client.call(InterruptTurnRequest { session_id: id.clone(), ..Default::default() }).await?;
    let (status, text) = if response.interrupted {
        ("interrupted", "Interrupted the turn.")
    } else {
        ("idle", "No turn was running.")
    };
    Ok(output.show(acknowledged(id, status, &response), || text.to_owned())?)
}
