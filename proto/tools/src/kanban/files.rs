//! The `kanban_` tools that attach a file to a task, from base64 or from a URL, and list its attachments.

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD as BASE64};
use runstead_client::{Result, v1::*};
use runstead_proto::limits::ATTACHMENT_BYTES;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    context::ToolContext,
    fetch::fetch,
    results::{to_array, to_value},
    tool::{Tool, declare},
};

async fn attach(
    context: &ToolContext,
    task: TaskRef,
    name: &str,
    media_type: Option<String>,
    data: Vec<u8>,
) -> Result<Value> {
    let mut attachment = context.client.upload(&task, name, data.into()).await?;
    if let Some(media_type) = media_type {
        attachment.media_type = media_type;
    }
    let request = AttachFileRequest {
        board: task.board,
        options: None,
        task_id: task.id.clone(),
        attachment: Some(attachment),
    };
    let attached = context.client.call(request).await?;
    Ok(json!({"task_id": task.id, "attachment": attached.attachment.as_ref().map(to_value)}))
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

    async fn run(self, context: &ToolContext) -> Result<Value> {
        let unwrapped: String = self.content_base64.split_ascii_whitespace().collect();
        let decoded = BASE64.decode(unwrapped.trim_end_matches('='));
        let data =
            decoded.map_err(|cause| Error::invalid(format!("`content_base64` is not base64: {cause}")))?;
        let task = context.task(self.board, self.task_id)?;
        attach(context, task, &self.filename, self.content_type, data).await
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

fn file_name_in(url: &url::Url) -> String {
    let path = percent_encoding::percent_decode_str(url.path()).decode_utf8_lossy();
    runstead_proto::file_name(&path).unwrap_or_else(|| "download".to_owned())
}

impl Tool for AttachUrl {
    declare!("kanban_attach_url", WriteTasks, OwnHost);

    async fn run(self, context: &ToolContext) -> Result<Value> {
        let task = context.task(self.board, self.task_id)?;
        let allowed_ranges = match &context.scope.host {
            Some(host) => host.allowed_ranges.as_slice(),
            None => &[],
        };
        let fetched = fetch(&self.url, ATTACHMENT_BYTES, allowed_ranges).await?;
        let name = self.filename.unwrap_or_else(|| file_name_in(&fetched.url));
        attach(context, task, &name, self.content_type.or(fetched.media_type), fetched.data).await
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

    async fn run(self, context: &ToolContext) -> Result<Value> {
        let TaskRef { board, id, .. } = context.task(self.board, self.task_id)?;
        let details =
            context.client.call(GetTaskRequest { board, task_id: id.clone(), with_prompt: false }).await?;
        Ok(json!({"task_id": id, "attachments": to_array(&details.attachments)}))
    }
}
