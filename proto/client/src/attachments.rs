//! Sending content to the blob store, ready to be attached to a task.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use bytes::Bytes;
use runstead_proto::{Result, limits::ATTACHMENT_BYTES, v1::*};

use crate::Client;

impl Client {
    /// Uploads the data, and returns the attachment to put in a command. The media type is guessed
    /// from the name.
    pub async fn upload(&self, task: &TaskRef, name: &str, data: Bytes) -> Result<Attachment> {
        if data.len() > ATTACHMENT_BYTES {
            let message = format!(
                "{name:?} is over the limit of {ATTACHMENT_BYTES} bytes (25 MiB) for an attachment; shorten or split it"
            );
            return Err(Error::new(Reason::TooLarge, message));
        }
        let blob = self.put_blob(blob_scope::Kind::Task(task.clone()), data).await;
        let blob = blob
            .map_err(|error| Error::new(error.reason(), format!("{name:?} cannot be uploaded: {error}")))?;
        let media_type = mime_guess::from_path(name).first_or_octet_stream().to_string();
        Ok(Attachment { name: name.to_owned(), media_type, blob: Some(blob), ..Attachment::default() })
    }

    pub async fn upload_file(&self, task: &TaskRef, path: &Path, name: &str) -> Result<Attachment> {
        let path = path.to_owned();
        self.upload_opened(task, name, move || File::open(path)).await
    }

    async fn upload_opened(
        &self,
        task: &TaskRef,
        name: &str,
        open: impl FnOnce() -> io::Result<File> + Send + 'static,
    ) -> Result<Attachment> {
        let read = move || {
            let mut data = Vec::new();
            open()?.take(ATTACHMENT_BYTES as u64 + 1).read_to_end(&mut data)?;
            Ok(data)
        };
        let data = tokio::task::spawn_blocking(read).await.map_err(io::Error::other).flatten();
        let data = data.map_err(|cause| Error::invalid(format!("{name:?} cannot be read: {cause}")))?;
        self.upload(task, name, data.into()).await
    }

    /// Uploads the files that the task's setup names as artifacts. A review uploads none.
    pub async fn upload_artifacts(
        &self,
        board: &str,
        task: &Task,
        workspace: &Path,
    ) -> Result<Vec<Attachment>> {
        if task.is_in_review() {
            return Ok(Vec::new());
        }
        let mut uploaded = Vec::new();
        for name in task.setup.iter().flat_map(|setup| &setup.artifacts) {
            uploaded.push(self.upload_artifact(board, &task.id, workspace, name).await?);
        }
        Ok(uploaded)
    }

    /// Uploads one file of the workspace. A symbolic link that leads out of the workspace is refused.
    pub async fn upload_artifact(
        &self,
        board: &str,
        task_id: &str,
        workspace: &Path,
        name: &str,
    ) -> Result<Attachment> {
        let canonical = |path: &Path| {
            path.canonicalize()
                .map_err(|cause| Error::invalid(format!("the artifact {name:?} cannot be read: {cause}")))
        };
        let path = canonical(&workspace.join(name))?;
        if !(path.starts_with(canonical(workspace)?) && path.is_file()) {
            return Err(Error::invalid(format!("the artifact {name:?} is not a file within the workspace")));
        }
        let task = TaskRef { board: board.to_owned(), id: task_id.to_owned(), tenant: String::new() };
        self.upload_opened(&task, name, move || crate::files::open_file(&path)).await
    }
}
