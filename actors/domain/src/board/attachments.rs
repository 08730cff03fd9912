//! Attaching files to a task, and detaching them. A file's content is uploaded to the blob store first.

use std::collections::BTreeSet;

use runstead_proto::{
    Result, file_name,
    limits::ATTACHMENT_BYTES,
    v1::{board_event::Kind as Happened, *},
};

use super::{Draft, keys};
use crate::validate;

/// The most attachments that one task can have.
pub(super) const ATTACHMENTS: usize = 100;

/// Whether an attachment must come with its content.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FileContent {
    Required,
    /// The system that a task is imported from may have lost the content. Such a file has an empty hash.
    Optional,
}

impl Draft<'_> {
    pub fn attach_file(&mut self, request: AttachFileRequest) -> Result<AttachFileResponse> {
        let file = validate::required("attachment", request.attachment)?;
        let mut task = self.task(&request.task_id)?;
        self.require_own_files(&task)?;
        let attachment = self.attach_all(&mut task, vec![file], &[])?.pop();
        Ok(AttachFileResponse { receipt: None, task: Some(task), attachment })
    }

    pub fn detach_file(&mut self, request: DetachFileRequest) -> Result<Task> {
        let mut task = self.task(&request.task_id)?;
        let name = request.name;
        self.require_own_files(&task)?;
        validate::labels([("the name", &name)])?;
        if self.cold_row(keys::attachment(&task.id, &name)).is_none() {
            let message = format!(
                "{} has no attachment {name:?}; `runstead task show {}` lists them",
                task.id, task.id
            );
            return Err(Error::new(Reason::NotFound, message).with_value(name));
        }
        self.detach(&mut task, name);
        Ok(task)
    }

    fn detach(&mut self, task: &mut Task, name: String) {
        self.is_attached.insert(keys::attachment(&task.id, &name), false);
        task.attachment_count = task.attachment_count.saturating_sub(1);
        self.record(task, Happened::Detached(name));
    }

    /// Refuses a run that tries to change the attachments of a task other than its own.
    fn require_own_files(&self, task: &Task) -> Result<()> {
        if self.is_by_own_run(task) {
            Ok(())
        } else {
            self.require_operator("change another task's attachments")
        }
    }

    /// Attaches uploaded files, those named in `replacing` in place of their earlier versions. If it
    /// fails, nothing was recorded.
    pub fn attach_all(
        &mut self,
        task: &mut Task,
        files: Vec<Attachment>,
        replacing: &[String],
    ) -> Result<Vec<Attachment>> {
        let is_stored = |name: &&String| self.cold_row(keys::attachment(&task.id, name)).is_some();
        let replaced: BTreeSet<_> = replacing.iter().filter(is_stored).collect();
        let kept_count = (task.attachment_count as usize).saturating_sub(replaced.len());
        validate::count("attachments", kept_count + files.len(), ATTACHMENTS)?;
        // Every file is checked before the first failure is returned, because checking a file also asks the
        // engine for its blob, and the engine can then look all the blobs up at once.
        let checked: Vec<_> =
            files.into_iter().map(|file| self.checked_attachment(file, FileContent::Required)).collect();
        let files = checked.into_iter().collect::<Result<Vec<_>>>()?;
        for name in replaced {
            self.detach(task, name.clone());
        }
        let mut attached = Vec::new();
        for file in files {
            let added_by = self.context.caller.signature().to_owned();
            attached
                .push(self.record_attachment(task, Attachment { added_by, added_at: self.now(), ..file }));
        }
        Ok(attached)
    }

    /// Records the folder in which a worker kept what a run left behind, and attaches those files if the
    /// task is done or in review. This is part of a worker's verdict, which is never refused, so a file
    /// that cannot be attached just stays in the folder.
    pub fn keep_leftovers(&mut self, task: &mut Task, folder: KeptFolder, mut files: Vec<Attachment>) {
        let is_valid = validate::labels([("the host", &folder.host), ("the path", &folder.path)]).is_ok()
            && validate::time("until", folder.until).is_ok()
            && folder.masked_files.len() <= files.len()
            && folder.masked_files.iter().all(|name| validate::labels([("a file's name", name)]).is_ok());
        if !is_valid || task.is_owned() {
            return;
        }
        task.kept_folder = Some(folder.clone());
        self.record(task, Happened::FolderKept(folder));
        if !matches!(task.status(), TaskStatus::Done | TaskStatus::Review) {
            return;
        }
        files.truncate(ATTACHMENTS);
        for file in files {
            if !self.has_attachment(task, &file) {
                self.attach_all(task, vec![file], &[]).ok();
            }
        }
    }

    /// Whether this content is attached under this name, as an artifact or by an earlier run.
    fn has_attachment(&self, task: &Task, file: &Attachment) -> bool {
        let Some(name) = file_name(&file.name) else { return false };
        let key = keys::attachment(&task.id, &name);
        let stored =
            self.cold_row(key.clone()).and_then(|row| self.note_damage(keys::decode_attachment(row)));
        let is_same = |own: &Attachment| own.name == name && own.content() == file.content();
        let is_stored = stored.is_some_and(|own| is_same(&own)) && !self.is_attached.contains_key(&key);
        is_stored || self.newly_attached().any(is_same)
    }

    /// Checks that a file's content has been uploaded and is within the limit, and cleans its name.
    pub fn checked_attachment(&self, file: Attachment, content: FileContent) -> Result<Attachment> {
        let may_be_missing = content == FileContent::Optional;
        let unusable =
            || Error::invalid(format!("{:?} cannot name an attachment", file.name)).with_value(&file.name);
        let name = file_name(&file.name).ok_or_else(unusable)?;
        validate::labels([("media_type", &file.media_type), ("added_by", &file.added_by)])?;
        validate::time("added_at", file.added_at)?;
        let BlobRef { sha256, size_bytes, .. } = match file.blob.clone() {
            Some(blob) => blob,
            None if may_be_missing => BlobRef::default(),
            None => {
                let message = format!("the attachment {name:?} has no blob; send it with PutBlob first");
                return Err(Error::new(Reason::NotFound, message).with_value(name));
            }
        };
        if !(may_be_missing && sha256.is_empty()) {
            if size_bytes > ATTACHMENT_BYTES as u64 {
                return Err(Error::too_large(
                    &format!("the attachment {name:?}"),
                    size_bytes as usize,
                    ATTACHMENT_BYTES,
                ));
            }
            if self.blob_size(&sha256) != Some(size_bytes) {
                let message = format!(
                    "this board has no blob {sha256:?} of {size_bytes} bytes; send it with PutBlob first"
                );
                return Err(Error::new(Reason::NotFound, message).with_value(sha256));
            }
        }
        Ok(Attachment {
            name,
            blob: Some(BlobRef { sha256: sha256.to_ascii_lowercase(), size_bytes, preview: String::new() }),
            ..file
        })
    }

    /// Attaches a checked file. If its name is taken, it gets the first free one like `name (2).txt`.
    pub fn record_attachment(&mut self, task: &mut Task, mut file: Attachment) -> Attachment {
        let wanted = std::mem::take(&mut file.name);
        let dot = wanted.rfind('.').filter(|dot| *dot > 0).unwrap_or(wanted.len());
        let (stem, extension) = wanted.split_at(dot);
        for number in 1.. {
            file.name = if number == 1 { wanted.clone() } else { format!("{stem} ({number}){extension}") };
            let key = keys::attachment(&task.id, &file.name);
            let is_taken = match self.is_attached.get(&key) {
                Some(is_attached) => *is_attached,
                None => self.cold_row(key.clone()).is_some(),
            };
            if !is_taken {
                self.is_attached.insert(key, true);
                break;
            }
        }
        task.attachment_count += 1;
        self.record(task, Happened::Attached(file.clone()));
        file
    }
}
