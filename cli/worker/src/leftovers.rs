//! The files that a run leaves in its scratch folder. The folder is kept for a month. Its topmost files are
//! also attached to the task, since whoever wants them may be on another host.

use std::{
    fs,
    io::Read,
    path::{Path, PathBuf},
    time::{SystemTime, UNIX_EPOCH},
};

use runstead_client::{Client, files::open_file, v1::*};
use runstead_proto::{limits::ATTACHMENT_BYTES, masks::Masks, time::timestamp};

use crate::workspace::{KEPT_FOR, touch};

/// The most files that are attached. A folder with more probably holds a checkout or a build, and not
/// results.
const MAX_FILES: usize = 20;
const MAX_DEPTH: usize = 3;

/// Marks the folder as just used, and says where it is and until when it is kept. `None` if it is empty, or
/// cannot be read or marked.
pub fn keep(folder: &Path) -> Option<KeptFolder> {
    fs::read_dir(folder).ok()?.next()?.ok()?;
    touch(folder).ok()?;
    let until = (SystemTime::now() + KEPT_FOR).duration_since(UNIX_EPOCH).ok()?;
    Some(KeptFolder {
        host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        path: folder.to_string_lossy().into_owned(),
        until: Some(timestamp(until.as_micros().try_into().ok()?)),
        masked_files: Vec::new(),
    })
}

struct LeftFile {
    name: String,
    data: Vec<u8>,
    is_masked: bool,
}

/// Uploads the folder's topmost files, and returns them as attachments. A file that cannot be read or sent is
/// skipped, and stays in the folder.
pub async fn upload(
    client: &Client,
    task: &TaskRef,
    kept: &mut KeptFolder,
    masks: &Masks,
) -> Vec<Attachment> {
    let folder = PathBuf::from(&kept.path);
    let masks = masks.clone();
    let Ok(files) = tokio::task::spawn_blocking(move || read_topmost(&folder, &masks)).await else {
        return Vec::new();
    };
    let mut uploaded = Vec::new();
    for file in files {
        let Ok(attachment) = client.upload(task, &file.name, file.data.into()).await else { continue };
        if file.is_masked {
            kept.masked_files.push(attachment.name.clone());
        }
        uploaded.push(attachment);
    }
    uploaded
}

/// All the files at the top, then those a level down, for as long as a whole level fits. Hidden files
/// are left out.
fn read_topmost(folder: &Path, masks: &Masks) -> Vec<LeftFile> {
    let mut files = Vec::new();
    let mut room_bytes = ATTACHMENT_BYTES;
    let mut folders = vec![folder.to_owned()];
    for _ in 0..MAX_DEPTH {
        let mut level = Vec::new();
        let entries = std::mem::take(&mut folders).into_iter().flat_map(fs::read_dir).flatten().flatten();
        for entry in entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")) {
            match entry.file_type() {
                Ok(kind) if kind.is_dir() => folders.push(entry.path()),
                Ok(kind) if kind.is_file() => level.push(entry),
                _ => {}
            }
            if files.len() + level.len() > MAX_FILES {
                return files;
            }
        }
        level.sort_by_key(fs::DirEntry::path);
        for entry in level {
            if let Some(file) = read_masked(&entry.path(), room_bytes, masks) {
                room_bytes -= file.data.len();
                files.push(file);
            }
        }
    }
    files
}

/// `None` if it is larger than the limit, or has a secret and is not text.
fn read_masked(path: &Path, limit_bytes: usize, masks: &Masks) -> Option<LeftFile> {
    let mut data = Vec::new();
    open_file(path).ok()?.take(limit_bytes as u64 + 1).read_to_end(&mut data).ok()?;
    // The lossy text serves only to find secrets. A file with none is sent byte for byte.
    let readable = String::from_utf8_lossy(&data);
    let masked = masks.apply(&readable);
    let is_masked = masked != readable;
    if is_masked {
        str::from_utf8(&data).ok()?;
        data = masked.into_bytes();
    }
    if data.len() > limit_bytes {
        return None;
    }
    Some(LeftFile { name: path.file_name()?.to_string_lossy().into_owned(), data, is_masked })
}
