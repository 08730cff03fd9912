//! The files that go into a run, and those that come out of it.

use std::{
    fs,
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use runstead_client::{Client, v1::*};
use runstead_proto::{file_name, limits::ATTACHMENT_BYTES};
use tempfile::TempDir;

use crate::workspace::{RUNS, create_private};

/// What a run is given besides its workspace. It goes when the run ends.
pub struct RunFolder(TempDir);

fn unwritable(path: &Path) -> impl Fn(io::Error) -> String {
    move |cause| format!("{} cannot be written: {cause}", path.display())
}

impl RunFolder {
    pub fn create(workspaces: &Path) -> Result<Self, String> {
        let runs = workspaces.join(RUNS);
        let folder = Self(
            create_private(&runs)
                .and_then(|()| TempDir::with_prefix_in("run-", &runs))
                .map_err(unwritable(&runs))?,
        );
        fs::create_dir(folder.attachments())
            .and_then(|()| fs::write(folder.steering(), ""))
            .map_err(unwritable(&runs))?;
        Ok(folder)
    }

    pub fn prompt(&self) -> PathBuf {
        self.0.path().join("prompt.md")
    }

    pub fn steering(&self) -> PathBuf {
        self.0.path().join("steering.md")
    }

    pub fn report(&self) -> PathBuf {
        self.0.path().join("report.json")
    }

    pub fn attachments(&self) -> PathBuf {
        self.0.path().join("attachments")
    }

    pub async fn fill(&self, client: &Client, assignment: &Assignment, prompt: &str) -> Result<(), String> {
        fs::write(self.prompt(), prompt).map_err(unwritable(&self.prompt()))?;
        let id = assignment.task.as_ref().map(|task| task.id.clone()).unwrap_or_default();
        let scope =
            blob_scope::Kind::Task(TaskRef { board: assignment.board.clone(), id, tenant: String::new() });
        for attachment in &assignment.attachments {
            let Some((name, blob)) = file_name(&attachment.name).zip(attachment.content()) else { continue };
            let unfetched = |error| format!("the attachment {name:?} cannot be fetched: {error}");
            let run_client = client.with_token(&assignment.run_token).map_err(unfetched)?;
            let (data, path) = (
                run_client.get_blob(scope.clone(), &blob.sha256).await.map_err(unfetched)?,
                self.attachments().join(&name),
            );
            tokio::fs::write(&path, data).await.map_err(unwritable(&path))?;
        }
        Ok(())
    }

    /// The comment stays on the task, so failing to write it here loses nothing.
    pub fn steer(&self, comment: &Comment) {
        let entry = format!("{}: {}\n", comment.author, comment.text.trim_end());
        drop(
            fs::File::options()
                .create(true)
                .append(true)
                .open(self.steering())
                .and_then(|mut file| file.write_all(entry.as_bytes())),
        );
    }
}

/// Uploads the files that a run of this task must deliver. No link may lead out of the workspace.
pub async fn upload_declared(
    client: &Client,
    board: &str,
    task: &Task,
    workspace: &Path,
) -> Result<Vec<Attachment>, String> {
    let (scope, mut uploaded) =
        (TaskRef { board: board.to_owned(), id: task.id.clone(), tenant: String::new() }, Vec::new());
    for name in task.setup.iter().flat_map(|setup| &setup.artifacts).filter(|_| !task.is_in_review()) {
        let real = |path: &Path| {
            path.canonicalize().map_err(|cause| format!("the artifact {name:?} cannot be read: {cause}"))
        };
        let path = real(&workspace.join(name))?;
        if !(path.starts_with(real(workspace)?) && path.is_file()) {
            return Err(format!("the artifact {name:?} is not a file within the workspace"));
        }
        uploaded.push(upload(client, &scope, &path, name).await?);
    }
    Ok(uploaded)
}

/// Sends a file to the blob store, ready to be attached to this task under `name`.
pub async fn upload(client: &Client, task: &TaskRef, path: &Path, name: &str) -> Result<Attachment, String> {
    let (source, mut data) = (path.to_owned(), Vec::new());
    let read = move || {
        fs::File::open(source)?.take(ATTACHMENT_BYTES as u64 + 1).read_to_end(&mut data).map(|_| data)
    };
    let data = tokio::task::spawn_blocking(read).await.map_err(io::Error::other).flatten();
    let data = data.map_err(|cause| format!("{name:?} cannot be read: {cause}"))?;
    if data.len() > ATTACHMENT_BYTES {
        return Err(format!(
            "{name:?} is over the limit of {ATTACHMENT_BYTES} bytes (25 MiB) for an attachment; shorten or split it"
        ));
    }
    let blob = client.put_blob(blob_scope::Kind::Task(task.clone()), data.into()).await;
    let blob = blob.map_err(|error| format!("{name:?} cannot be uploaded: {error}"))?;
    let media_type = mime_guess::from_path(name).first_or_octet_stream().to_string();
    Ok(Attachment { name: name.to_owned(), media_type, blob: Some(blob), ..Attachment::default() })
}
