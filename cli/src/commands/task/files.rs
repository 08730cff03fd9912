//! Attachments.

use std::{io::Write, path::PathBuf};

use anyhow::{Context, Result, anyhow};
use runstead_client::v1::*;
use runstead_proto::file_name;
use serde_json::json;

use super::{Desk, Found, Named};
use crate::{
    destination::Destination,
    output::{brief, harmless, is_terminal, object, write},
};

impl Found {
    fn reference(&self) -> TaskRef {
        TaskRef { board: self.board.clone(), id: self.task_id.clone(), tenant: String::new() }
    }
}

pub(super) async fn upload_all(desk: &Desk, found: &Found, paths: &[PathBuf]) -> Result<Vec<Attachment>> {
    let mut uploaded = Vec::new();
    for path in paths {
        let upload = desk.client.upload_file(&found.reference(), path, &path.to_string_lossy()).await;
        uploaded.push(upload.map_err(|error| anyhow!(error))?);
    }
    Ok(uploaded)
}

#[derive(clap::Args)]
pub struct Attach {
    #[command(flatten)]
    task: Named,
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

impl Attach {
    pub(super) async fn run(self, desk: &Desk) -> Result<()> {
        let found = desk.find(&self.task.id).await?;
        for upload in upload_all(desk, &found, &self.files).await? {
            let request = AttachFileRequest {
                board: found.board.clone(),
                options: None,
                task_id: found.task_id.clone(),
                attachment: Some(upload),
            };
            let attachment = desk.client.call(request).await?.attachment.unwrap_or_default();
            let mut json = object(&attachment);
            json.shift_insert(0, "id".to_owned(), attachment.name.as_str().into());
            desk.output.show(json, || {
                format!("Attached {} to {}.", brief(&attachment.name, usize::MAX), found.task_id)
            })?;
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Download {
    #[command(flatten)]
    task: Named,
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
    pub(super) async fn run(self, desk: &Desk) -> Result<()> {
        let (found, name) = (desk.find(&self.task.id).await?, &self.name);
        let (attachments, task_id) = (desk.read(&found).await?.attachments, &found.task_id);
        let attachment = attachments.iter().find(|attachment| attachment.name == *name);
        let attachment = attachment.with_context(|| {
            format!("{task_id} has no attachment {name:?}; `runstead task show {task_id}` lists them")
        })?;
        let blob = attachment
            .content()
            .with_context(|| format!("the file of {name:?} was missing when {task_id} was imported"))?;
        let data = desk.client.get_blob(blob_scope::Kind::Task(found.reference()), &blob.sha256).await?;
        let path = self
            .output
            .or_else(|| Some(PathBuf::from(".").join(file_name(name)?)))
            .context("give a file with --output")?;
        if path.as_os_str() == "-" {
            return Ok(if is_terminal() {
                write(&harmless(&String::from_utf8_lossy(&data)))
            } else {
                std::io::stdout().write_all(&data)
            }?);
        }
        let mut file = Destination::open(&path, self.force)?;
        file.write_all(&data).with_context(|| format!("{} cannot be written", path.display()))?;
        file.finish()?;
        let path = path.display().to_string();
        Ok(desk.output.show(json!({ "id": name, "status": "saved", "file": path }), || {
            format!("Saved {}.", harmless(&path))
        })?)
    }
}

#[derive(clap::Args)]
pub struct Detach {
    #[command(flatten)]
    task: Named,
    /// The attachment's name
    name: String,
}

impl Detach {
    pub(super) async fn run(self, desk: &Desk) -> Result<()> {
        let Found { board, task_id } = desk.find(&self.task.id).await?;
        desk.changed(
            desk.client
                .call(DetachFileRequest { board, options: None, task_id, name: self.name })
                .await?
                .task,
        )
    }
}
