use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD as BASE64};
use runstead_client::{Result, v1::*};
use runstead_proto::limits::ATTACHMENT_BYTES;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    fetch::fetch,
    results::{all_shown, shown},
    tool::{Tool, declare},
    toolbox::Desk,
};

async fn attach(
    desk: &Desk,
    task: TaskRef,
    name: &str,
    media_type: Option<String>,
    data: Vec<u8>,
) -> Result<Value> {
    let uploaded = desk.client.upload(&task, name, data.into()).await?;
    let attachment = Some(Attachment {
        media_type: media_type.unwrap_or_else(|| uploaded.media_type.clone()),
        ..uploaded
    });
    let attached = desk
        .client
        .call(AttachFileRequest { board: task.board, options: None, task_id: task.id.clone(), attachment })
        .await?;
    Ok(json!({"task_id": task.id, "attachment": attached.attachment.as_ref().map(shown)}))
}

/// Attaches a file of up to 25 MiB to a task.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Attach {
    /// Default: your own task.
    task_id: Option<String>,
    board: Option<String>,
    filename: String,
    content_base64: String,
    content_type: Option<String>,
}

impl Tool for Attach {
    declare!("kanban_attach", WriteTasks);

    async fn run(self, desk: &Desk) -> Result<Value> {
        let decoded = BASE64
            .decode(self.content_base64.split_ascii_whitespace().collect::<String>().trim_end_matches('='));
        let data =
            decoded.map_err(|cause| Error::invalid(format!("`content_base64` is not base64: {cause}")))?;
        attach(desk, desk.task(self.board, self.task_id)?, &self.filename, self.content_type, data).await
    }
}

/// Downloads a file of up to 25 MiB from a public http or https address, and attaches it to a task.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AttachUrl {
    /// Default: your own task.
    task_id: Option<String>,
    board: Option<String>,
    url: String,
    /// Default: the end of its address.
    filename: Option<String>,
    content_type: Option<String>,
}

impl Tool for AttachUrl {
    declare!("kanban_attach_url", WriteTasks, OwnHost);

    async fn run(self, desk: &Desk) -> Result<Value> {
        let (task, allowed_ranges) = (
            desk.task(self.board, self.task_id)?,
            desk.scope.host.as_ref().map_or(&[][..], |host| &host.allowed_ranges),
        );
        let fetched = fetch(&self.url, ATTACHMENT_BYTES, allowed_ranges).await?;
        let name = self
            .filename
            .or_else(|| {
                runstead_proto::file_name(
                    &percent_encoding::percent_decode_str(fetched.url.path()).decode_utf8_lossy(),
                )
            })
            .unwrap_or_else(|| "download".to_owned());
        attach(desk, task, &name, self.content_type.or(fetched.media_type), fetched.data).await
    }
}

/// Lists a task's attachments. A run has its own in the folder $RUNSTEAD_ATTACHMENTS.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Attachments {
    /// Default: your own task.
    task_id: Option<String>,
    board: Option<String>,
}

impl Tool for Attachments {
    declare!("kanban_attachments", Read);

    async fn run(self, desk: &Desk) -> Result<Value> {
        let TaskRef { board, id, .. } = desk.task(self.board, self.task_id)?;
        let whole =
            desk.client.call(GetTaskRequest { board, task_id: id.clone(), with_prompt: false }).await?;
        Ok(json!({"task_id": id, "attachments": all_shown(&whole.attachments)}))
    }
}
