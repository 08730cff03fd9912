//! `runstead task attach`, `download` and `detach`: a task's attachments.

use std::{io::Write, path::PathBuf};

use anyhow::{Context, Result, anyhow};
use runstead_client::v1::*;
use runstead_proto::file_name;
use serde_json::json;

use super::{TaskContext, TaskId, TaskLocation};
use crate::{
    destination::Destination,
    output::{brief, harmless, is_terminal, object, write},
    reply::Required,
};

impl TaskLocation {
    fn reference(&self) -> TaskRef {
        TaskRef { board: self.board.clone(), id: self.task_id.clone(), tenant: String::new() }
    }
}

pub(super) async fn upload_all(
    context: &TaskContext,
    location: &TaskLocation,
    paths: &[PathBuf],
) -> Result<Vec<Attachment>> {
    let mut uploaded = Vec::new();
    for path in paths {
        let upload = context.client.upload_file(&location.reference(), path, &path.to_string_lossy()).await;
        uploaded.push(upload.map_err(|error| anyhow!(error))?);
    }
    Ok(uploaded)
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Attach files of up to 25 MiB
    Attach(Attach),
    /// Save an attachment
    Download(Download),
    /// Remove an attachment
    Detach(Detach),
}

impl Command {
    pub(super) async fn run(self, context: &TaskContext) -> Result<()> {
        match self {
            Self::Attach(command) => command.run(context).await,
            Self::Download(command) => command.run(context).await,
            Self::Detach(command) => command.run(context).await,
        }
    }
}

#[derive(clap::Args)]
pub struct Attach {
    #[command(flatten)]
    task: TaskId,
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

impl Attach {
    pub(super) async fn run(self, context: &TaskContext) -> Result<()> {
        let location = context.find(&self.task.id).await?;
        for upload in upload_all(context, &location, &self.files).await? {
            let request = AttachFileRequest {
                board: location.board.clone(),
                options: None,
                task_id: location.task_id.clone(),
                attachment: Some(upload),
            };
            let attachment = context.client.call(request).await?.attachment.required("attachment")?;
            let mut json = object(&attachment);
            json.shift_insert(0, "id".to_owned(), attachment.name.as_str().into());
            context.output.show(json, || {
                format!("Attached {} to {}.", brief(&attachment.name, usize::MAX), location.task_id)
            })?;
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Download {
    #[command(flatten)]
    task: TaskId,
    /// The attachment's name, as `runstead task show` lists it
    name: String,
    /// Where to save it, or - for standard output [default: its name, in this folder]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace a file that exists
    #[arg(long)]
    force: bool,
}

impl Download {
    pub(super) async fn run(self, context: &TaskContext) -> Result<()> {
        let location = context.find(&self.task.id).await?;
        let name = &self.name;
        let attachments = context.read(&location).await?.attachments;
        let task_id = &location.task_id;
        let attachment = attachments.iter().find(|attachment| attachment.name == *name);
        let attachment = attachment.with_context(|| {
            format!("{task_id} has no attachment {name:?}; `runstead task show {task_id}` lists them")
        })?;
        let blob = attachment
            .content()
            .with_context(|| format!("the file of {name:?} was missing when {task_id} was imported"))?;
        let data =
            context.client.get_blob(blob_scope::Kind::Task(location.reference()), &blob.sha256).await?;
        let path = self
            .output
            .or_else(|| Some(PathBuf::from(".").join(file_name(name)?)))
            .context("give a file with --output")?;
        if path.as_os_str() == "-" {
            if is_terminal() {
                write(&harmless(&String::from_utf8_lossy(&data)))?;
            } else {
                std::io::stdout().write_all(&data)?;
            }
            return Ok(());
        }
        let mut file = Destination::open(&path, self.force)?;
        file.write_all(&data).with_context(|| format!("{} cannot be written", path.display()))?;
        file.finish()?;
        let path = path.display().to_string();
        Ok(context.output.show(json!({ "id": name, "status": "saved", "file": path }), || {
            format!("Saved {}.", harmless(&path))
        })?)
    }
}

#[derive(clap::Args)]
pub struct Detach {
    #[command(flatten)]
    task: TaskId,
    /// The attachment's name
    name: String,
}

impl Detach {
    pub(super) async fn run(self, context: &TaskContext) -> Result<()> {
        let TaskLocation { board, task_id } = context.find(&self.task.id).await?;
        context.show_changed(
            context
                .client
                .call(DetachFileRequest { board, options: None, task_id, name: self.name })
                .await?
                .task,
        )
    }
}
