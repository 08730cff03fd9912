//! The temporary folder of one run. It holds the prompt, the task's attachments, the comments that arrive
//! during the run, and the report that the command may write.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use runstead_client::{Client, v1::*};
use runstead_proto::file_name;
use tempfile::TempDir;

use crate::workspace::{RUNS, create_private};

/// The folder is removed when this is dropped.
pub struct RunFolder(TempDir);

fn unwritable(path: &Path) -> impl Fn(io::Error) -> String {
    move |cause| format!("{} cannot be written: {cause}", path.display())
}

impl RunFolder {
    pub fn create(workspaces: &Path) -> Result<Self, String> {
        let runs = workspaces.join(RUNS);
        create_private(&runs).map_err(unwritable(&runs))?;
        let folder = Self(TempDir::with_prefix_in("run-", &runs).map_err(unwritable(&runs))?);
        for inner in [folder.attachments(), folder.temporary(), folder.outbox()] {
            fs::create_dir(inner).map_err(unwritable(&runs))?;
        }
        fs::write(folder.steering(), "").map_err(unwritable(&runs))?;
        Ok(folder)
    }

    /// The folder itself. The command may only read it, so that it cannot put a symbolic link where the
    /// worker will write.
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn temporary(&self) -> PathBuf {
        self.0.path().join("tmp")
    }

    /// Where the command writes for the worker to read.
    pub fn outbox(&self) -> PathBuf {
        self.0.path().join("out")
    }

    pub fn prompt(&self) -> PathBuf {
        self.0.path().join("prompt.md")
    }

    /// The file to which new comments on the task are appended.
    pub fn steering(&self) -> PathBuf {
        self.0.path().join("steering.md")
    }

    pub fn report(&self) -> PathBuf {
        self.outbox().join("report.json")
    }

    pub fn attachments(&self) -> PathBuf {
        self.0.path().join("attachments")
    }

    /// Writes the prompt, and downloads the task's attachments.
    pub async fn fill(
        &self,
        client: &Client,
        assignment: &Assignment,
        task_id: &str,
        prompt: &str,
    ) -> Result<(), String> {
        fs::write(self.prompt(), prompt).map_err(unwritable(&self.prompt()))?;
        let task = TaskRef { board: assignment.board.clone(), id: task_id.to_owned(), tenant: String::new() };
        let scope = blob_scope::Kind::Task(task);
        for attachment in &assignment.attachments {
            let Some(name) = file_name(&attachment.name) else { continue };
            let Some(blob) = attachment.content() else { continue };
            let unfetched = |error| format!("the attachment {name:?} cannot be fetched: {error}");
            let run_client = client.with_token(&assignment.run_token).map_err(unfetched)?;
            let data = run_client.get_blob(scope.clone(), &blob.sha256).await.map_err(unfetched)?;
            let path = self.attachments().join(&name);
            tokio::fs::write(&path, data).await.map_err(unwritable(&path))?;
        }
        Ok(())
    }

    /// Appends a comment to the steering file.
    pub fn steer(&self, comment: &Comment) -> io::Result<()> {
        let entry = format!("{}: {}\n", comment.author, comment.text.trim_end());
        let mut file = fs::File::options().create(true).append(true).open(self.steering())?;
        file.write_all(entry.as_bytes())
    }
}
