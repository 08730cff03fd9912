//! Removing the scratch, run and workflow folders that no run has used for a month.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use runstead_client::{Client, Result, v1::*};

use crate::workspace::{KEPT_FOR, RUNS, SCRATCH, WORKFLOWS};

const SWEEP_EVERY: Duration = Duration::from_secs(24 * 60 * 60);
/// For a folder whose task or run this worker's token may not ask about.
const KEPT_IN_DOUBT_FOR: Duration = Duration::from_secs(366 * 24 * 60 * 60);

/// It goes by the gateway's time, since a clock that was set far ahead here would make every folder old.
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
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

async fn sweep(client: &Client, workspaces: &Path, now: SystemTime) {
    for folder in entries(&workspaces.join(RUNS)) {
        remove_if_spent(&folder, now, async { Ok(true) }).await;
    }
    for board in entries(&workspaces.join(SCRATCH)) {
        for folder in entries(&board) {
            let request = GetTaskRequest { board: name(&board), task_id: name(&folder), with_prompt: false };
            let is_finished =
                async { Ok(client.call(request).await?.task.unwrap_or_default().status().is_finished()) };
            remove_if_spent(&folder, now, is_finished).await;
        }
    }
    for folder in entries(&workspaces.join(WORKFLOWS)) {
        let request = GetWorkflowRequest { workflow_id: name(&folder) };
        let is_finished =
            async { Ok(client.call(request).await?.workflow.unwrap_or_default().status().is_finished()) };
        remove_if_spent(&folder, now, is_finished).await;
    }
}

/// Work can wait for a person for longer than a month, and then goes on in its folder.
async fn remove_if_spent(folder: &Path, now: SystemTime, is_finished: impl Future<Output = Result<bool>>) {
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
    // A run may have taken it up while the gateway was being asked.
    if is_older_than(limit) {
        tokio::fs::remove_dir_all(folder).await.ok();
    }
}
