//! The files that go into a run.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use runstead_client::{Client, v1::*};
use runstead_proto::file_name;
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
        for inner in [folder.attachments(), folder.temporary(), folder.outbox()] {
            fs::create_dir(inner).map_err(unwritable(&runs))?;
        }
        fs::write(folder.steering(), "").map_err(unwritable(&runs))?;
        Ok(folder)
    }

    /// The command only reads it, so that it cannot put a link where the worker will write.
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

    pub fn steering(&self) -> PathBuf {
        self.0.path().join("steering.md")
    }

    pub fn report(&self) -> PathBuf {
        self.outbox().join("report.json")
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
