//! Removes the scratch, run and workflow folders that no run has used for a month.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use runstead_client::{Client, Result, v1::*};

use crate::workspace::{KEPT_FOR, RUNS, SCRATCH, WORKFLOWS};

const SWEEP_EVERY: Duration = Duration::from_secs(24 * 60 * 60);
/// How long a folder is kept if the gateway does not say whether its work is finished, as when this
/// worker's token may not ask.
const KEPT_IN_DOUBT_FOR: Duration = Duration::from_secs(366 * 24 * 60 * 60);

/// Removes expired folders now, and then once a day. Ages are measured by the gateway's clock if that is the
/// earlier one, since a local clock that was set far ahead would make every folder look old.
pub async fn sweep_daily(client: Client, workspaces: PathBuf, gateway_time: SystemTime) {
    let started_at = tokio::time::Instant::now();
    loop {
        let now = SystemTime::now().min(gateway_time + started_at.elapsed());
        sweep(&client, &workspaces, now).await;
        tokio::time::sleep(SWEEP_EVERY).await;
    }
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}

async fn sweep(client: &Client, workspaces: &Path, now: SystemTime) {
    for folder in entries(&workspaces.join(RUNS)) {
        remove_if_expired(&folder, now, async { Ok(true) }).await;
    }
    for board in entries(&workspaces.join(SCRATCH)) {
        for folder in entries(&board) {
            remove_if_expired(&folder, now, is_task_finished(client, name(&board), name(&folder))).await;
        }
    }
    for folder in entries(&workspaces.join(WORKFLOWS)) {
        remove_if_expired(&folder, now, is_workflow_finished(client, name(&folder))).await;
    }
}

async fn is_task_finished(client: &Client, board: String, task_id: String) -> Result<bool> {
    let reply = client.call(GetTaskRequest { board, task_id, with_prompt: false }).await?;
    let task = reply.task.ok_or_else(|| Error::new(Reason::Internal, "the gateway's reply has no task"))?;
    Ok(task.status().is_finished())
}

async fn is_workflow_finished(client: &Client, workflow_id: String) -> Result<bool> {
    let reply = client.call(GetWorkflowRequest { workflow_id }).await?;
    let workflow =
        reply.workflow.ok_or_else(|| Error::new(Reason::Internal, "the gateway's reply has no workflow"))?;
    Ok(workflow.status().is_finished())
}

/// The folder of unfinished work is never removed: work can wait for a person for longer than a month, and
/// then goes on in its folder. `is_finished` is awaited only for a folder that is old enough.
async fn remove_if_expired(folder: &Path, now: SystemTime, is_finished: impl Future<Output = Result<bool>>) {
    let is_older_than = |limit: Duration| {
        let used_at = folder.symlink_metadata().and_then(|found| found.modified()).unwrap_or(now);
        now.duration_since(used_at).is_ok_and(|age| age > limit)
    };
    if !is_older_than(KEPT_FOR) {
        return;
    }
    let limit = match is_finished.await {
        Ok(false) => return,
        Ok(true) => KEPT_FOR,
        Err(error) if matches!(error.reason(), Reason::NotFound | Reason::Purged) => KEPT_FOR,
        Err(_) => KEPT_IN_DOUBT_FOR,
    };
    // The age is checked again, since a run may have begun to use the folder while the gateway was being
    // asked.
    if is_older_than(limit) {
        tokio::fs::remove_dir_all(folder).await.ok();
    }
}
