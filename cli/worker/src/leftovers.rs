//! What a run leaves in its scratch folder. The folder stays, and its first files go to the task too,
//! since whoever wants them may be on another host.

use std::{
    fs,
    io::Read,
    path::Path,
    time::{SystemTime, UNIX_EPOCH},
};

use runstead_client::{Client, files::open_file, v1::*};
use runstead_proto::{limits::ATTACHMENT_BYTES, masks::Masks, time::timestamp};

use crate::workspace::{KEPT_FOR, touch};

/// A folder with more holds a checkout or a build, and no file of those is the result.
const FILES: usize = 20;
const DEPTH: usize = 3;

/// `None` if nothing is left in it.
pub fn keep(folder: &Path) -> Option<KeptFolder> {
    fs::read_dir(folder).ok()?.next()?.ok()?;
    touch(folder).ok()?;
    let until = (SystemTime::now() + KEPT_FOR).duration_since(UNIX_EPOCH).ok()?;
    Some(KeptFolder {
        host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        path: folder.to_string_lossy().into_owned(),
        until: Some(timestamp(until.as_micros().try_into().ok()?)),
    })
}

/// A file that cannot be read or sent is still in the folder.
pub async fn upload(client: &Client, task: &TaskRef, folder: &Path, masks: &Masks) -> Vec<Attachment> {
    let folder = folder.to_owned();
    let masks = masks.clone();
    let files = tokio::task::spawn_blocking(move || read_first(&folder, &masks)).await;
    let mut uploaded = Vec::new();
    for (name, data) in files.into_iter().flatten() {
        uploaded.extend(client.upload(task, &name, data.into()).await);
    }
    uploaded
}

/// All the files at the top, then those a level down, for as long as a whole level fits. Hidden files
/// are left out.
fn read_first(folder: &Path, masks: &Masks) -> Vec<(String, Vec<u8>)> {
    let mut files = Vec::new();
    let mut room_bytes = ATTACHMENT_BYTES;
    let mut folders = vec![folder.to_owned()];
    for _ in 0..DEPTH {
        let mut level = Vec::new();
        let entries = std::mem::take(&mut folders).into_iter().flat_map(fs::read_dir).flatten().flatten();
        for entry in entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")) {
            match entry.file_type() {
                Ok(kind) if kind.is_dir() => folders.push(entry.path()),
                Ok(kind) if kind.is_file() => level.push(entry),
                _ => {}
            }
            if files.len() + level.len() > FILES {
                return files;
            }
        }
        level.sort_by_key(fs::DirEntry::path);
        for entry in level {
            if let Some(data) = read_masked(&entry.path(), room_bytes, masks) {
                room_bytes -= data.len();
                files.push((entry.file_name().to_string_lossy().into_owned(), data));
            }
        }
    }
    files
}

/// `None` if it is larger than the limit, or has a secret and is not text.
fn read_masked(path: &Path, limit_bytes: usize, masks: &Masks) -> Option<Vec<u8>> {
    let mut data = Vec::new();
    open_file(path).ok()?.take(limit_bytes as u64 + 1).read_to_end(&mut data).ok()?;
    let masked = match String::from_utf8(data) {
        Ok(text) => masks.apply(&text).into_bytes(),
        Err(binary) => {
            let readable = String::from_utf8_lossy(binary.as_bytes());
            if masks.apply(&readable) != readable {
                return None;
            }
            binary.into_bytes()
        }
    };
    (masked.len() <= limit_bytes).then_some(masked)
}
