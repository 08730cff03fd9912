//! Keeping the search index up to date, on a thread that gives way to writers until a search waits.
//!
//! It does that by pausing. A low priority could not be raised again, and would starve it on a busy host.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    ops::RangeInclusive,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use prost::Message as _;
use runstead_domain::{
    Kind,
    search::searchable_text,
    session::{self, SessionState},
};
use runstead_proto::{
    Result, StreamName,
    limits::{KIB, MIB},
    time::{Micros, micros},
    v1::{Reason, Record, session_event::Kind as Happened},
};
use runstead_store::{Position, StoreError};
use tantivy::{IndexReader, IndexWriter, ReloadPolicy, TantivyDocument, Term, indexer::UserOperation};

use super::{
    index::{Fields, Literal, NAME, TITLE_ROLE, TOKENIZER, failed, schema},
    soundness,
};
use crate::{
    Runtime, blobs,
    error::{corrupt_record, stopping, stored},
};

/// Raise it when the schema or the tokens change. The index is then rebuilt.
const VERSION: u32 = 2;
/// Each commit syncs several files, so an index that nobody is asking takes its time.
const LAZINESS: Duration = Duration::from_secs(2);
/// After each handover while writers are busy. That leaves them about nine tenths of its core.
const PAUSE_FOR_WRITERS: Duration = Duration::from_millis(50);
/// After this long it catches up at full speed, so that a search never has much to wait for.
const LONGEST_GIVING_WAY: Duration = Duration::from_secs(20);
const WRITER_BYTES: usize = 32 * MIB;
const DOCUMENT_OVERHEAD_BYTES: usize = 128;
const HANDOVER_BYTES: usize = 64 * KIB;
/// tantivy queues up to 10,000 handovers of any size. A commit drains them, which bounds the memory.
const BYTES_PER_COMMIT: usize = 32 * MIB;
const CHANGES_PER_COMMIT: usize = 32_768;
const STREAMS_PER_READ: usize = 256;
const SHORT_RECORD_BYTES: usize = 256;
const SMALLEST_READ_BYTES: usize = 16 * KIB;
/// With nothing to index, the checkpoint is still saved this often, to stay inside the journal.
const UNSAVED_POSITIONS: u64 = 10_000;

pub fn start(runtime: Runtime, folder: Option<PathBuf>) -> Result<()> {
    let running = runtime.tasks.token();
    let run = move || {
        while !runtime.stopping.is_cancelled() {
            let Err(error) = Indexer::open(&runtime, folder.as_deref()).and_then(Indexer::keep) else {
                continue;
            };
            let report = runtime.clone();
            drop(wait(&runtime, async move {
                report.index.progress.fail(NAME, error).await;
                Ok(())
            }));
        }
        drop((runtime, running));
    };
    std::thread::Builder::new().name("indexer".to_owned()).spawn(run).map(drop).map_err(failed)
}

/// Runs work that needs the async runtime.
fn wait<T: Send + 'static>(
    runtime: &Runtime,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    if !runtime.stopping.is_cancelled() {
        runtime.spawn(async move { drop(sender.send(work.await)) });
        return receiver.blocking_recv().unwrap_or_else(|_| Err(stopping()));
    }
    Err(stopping())
}

struct Indexer<'a> {
    runtime: &'a Runtime,
    writer: IndexWriter,
    reader: IndexReader,
    fields: Fields,
    /// `None` calls for a rebuild.
    saved: Option<Position>,
    has_changes: bool,
    /// Handed over together, since each handover wakes tantivy's thread.
    operations: Vec<UserOperation>,
    waiting_bytes: usize,
    uncommitted_bytes: usize,
    /// When the round began, and where the log was at the last handover.
    round_began_at: Instant,
    log_position: Position,
}

impl<'a> Indexer<'a> {
    fn open(runtime: &'a Runtime, folder: Option<&Path>) -> Result<Self> {
        let (schema, fields) = schema();
        let (index, saved) = match folder.map(|folder| (folder, reopen(runtime, folder))) {
            Some((_, Some((index, position)))) => (index, Some(position)),
            Some((folder, None)) => {
                drop(fs::remove_dir_all(folder));
                fs::create_dir_all(folder).map_err(failed)?;
                (tantivy::Index::create_in_dir(folder, schema).map_err(failed)?, None)
            }
            None => (tantivy::Index::create_in_ram(schema), None),
        };
        index.tokenizers().register(TOKENIZER, Literal::default());
        let options = tantivy::indexer::IndexWriterOptions::builder().memory_budget_per_thread(WRITER_BYTES);
        let writer = index
            .writer_with_options(options.num_worker_threads(1).num_merge_threads(1).build())
            .map_err(failed)?;
        let reader = index.reader_builder().reload_policy(ReloadPolicy::Manual).try_into().map_err(failed)?;
        Ok(Self {
            runtime,
            writer,
            reader,
            fields,
            saved,
            has_changes: false,
            operations: Vec::new(),
            waiting_bytes: 0,
            uncommitted_bytes: 0,
            round_began_at: Instant::now(),
            log_position: 0,
        })
    }

    fn wait<T: Send + 'static, F>(&self, work: impl FnOnce(Runtime) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        wait(self.runtime, work(self.runtime.clone()))
    }

    /// Returns when the index is found damaged, for it to be opened anew.
    fn keep(mut self) -> Result<()> {
        let mut position = self.saved.map_or_else(|| self.rebuild(), Ok)?;
        let mut goal = *self.runtime.log.position().borrow();
        loop {
            self.publish(position)?;
            if position >= goal {
                goal = self.wait(|runtime| async move {
                    runtime.index.fresh.forget_through(position);
                    tokio::select! {
                        goal = runtime.index.progress.next_round(&*runtime.log, LAZINESS) => Ok(goal),
                        () = runtime.index.soundness.until_damaged() => Ok(position),
                    }
                })?;
                self.round_began_at = Instant::now();
            }
            // A merge would give damaged data a good checksum.
            if !self.runtime.index.soundness.holds_for(self.writer.index()) {
                self.runtime.index.progress.restart();
                return Ok(());
            }
            position = match self
                .wait(|runtime| async move { Ok(runtime.log.changes(position, CHANGES_PER_COMMIT).await) })?
            {
                Ok(changes) => self.follow(changes, goal)?,
                Err(StoreError::Trimmed(_)) => self.rebuild()?,
                Err(error) => return Err(stored(error)),
            };
        }
    }

    fn publish(&self, position: Position) -> Result<()> {
        self.reader.reload().map_err(failed)?;
        *self.runtime.index.searcher.lock() = Some(self.reader.searcher());
        self.runtime.index.progress.advance(position);
        Ok(())
    }

    /// A record past the starting position is indexed twice, which is harmless: a session has one hit.
    fn rebuild(&mut self) -> Result<Position> {
        let (start, mut after) = (*self.runtime.log.position().borrow(), String::new());
        self.saved = None;
        self.writer.delete_all_documents().map_err(failed)?;
        loop {
            let from = after.clone();
            let names = self.wait(|runtime| async move {
                runtime.log.streams(&from, STREAMS_PER_READ).await.map_err(stored)
            })?;
            let Some(last) = names.last() else { return self.save(Some(start)).map(|()| start) };
            after.clone_from(last);
            names.iter().try_for_each(|name| self.add_stream(name, 1..=u64::MAX))?;
        }
    }

    fn follow(&mut self, changes: Vec<runstead_store::Change>, goal: Position) -> Result<Position> {
        let end = changes.last().map_or(goal, |change| change.position);
        let (mut added, mut purged) = (BTreeMap::new(), BTreeSet::new());
        for change in changes {
            match change.seqs.map(RangeInclusive::into_inner) {
                Some((first, last)) => added.entry(change.stream).or_insert((first, last)).1 = last,
                None => drop(purged.insert(change.stream)),
            }
        }
        added.into_iter().try_for_each(|(name, (first, last))| self.add_stream(&name, first..=last))?;
        for stream in purged.iter().filter_map(|name| name.parse::<StreamName>().ok()) {
            self.operations
                .push(UserOperation::Delete(Term::from_field_text(self.fields.session, stream.id())));
            self.has_changes = true;
        }
        if self.has_changes || self.saved.is_none_or(|saved| end - saved >= UNSAVED_POSITIONS) {
            self.save(Some(end))?;
            self.has_changes = false;
        }
        if !purged.is_empty() {
            self.drop_deleted_words()?;
        }
        Ok(end)
    }

    fn save(&mut self, position: Option<Position>) -> Result<()> {
        self.hand_over()?;
        let mut commit = self.writer.prepare_commit().map_err(failed)?;
        if let Some(position) = position {
            commit.set_payload(&checkpoint(self.runtime, position));
        }
        commit.commit().map_err(failed)?;
        (self.saved, self.uncommitted_bytes) = (position, 0);
        Ok(())
    }

    /// A deleted document's words stay in its segment until that is rewritten.
    fn drop_deleted_words(&mut self) -> Result<()> {
        const ATTEMPTS: usize = 3;
        for _ in 0..ATTEMPTS {
            // A merge fails if a background merge has taken its segment; the next attempt sees the result.
            for segment in self.writer.index().searchable_segment_metas().map_err(failed)? {
                if segment.has_deletes() {
                    drop(self.writer.merge(&[segment.id()]).wait());
                }
            }
        }
        self.reader.reload().map_err(failed)?;
        *self.runtime.index.searcher.lock() = Some(self.reader.searcher());
        self.writer.garbage_collect_files().wait().map(drop).map_err(failed)
    }

    fn add_stream(&mut self, name: &str, seqs: RangeInclusive<u64>) -> Result<()> {
        let Some(stream) = name.parse().ok().filter(StreamName::is_session) else { return Ok(()) };
        match self.add_records(&stream, seqs) {
            // One damaged session must not take the search of all others with it.
            Err(error) if error.reason() == Reason::Corrupt => {
                tracing::error!(%stream, %error, "search lacks part of a session");
                Ok(())
            }
            Err(error) if error.reason() == Reason::Purged => Ok(()),
            outcome => outcome,
        }
    }

    fn add_records(&mut self, stream: &StreamName, seqs: RangeInclusive<u64>) -> Result<()> {
        let (mut seq, mut record_bytes) = (seqs.start() - 1, SHORT_RECORD_BYTES);
        let last_seq = *seqs.end();
        while seq < last_seq {
            // A busy session has gone on since. What is read beyond `seqs` would be read again.
            let wanted_bytes = ((last_seq - seq) as usize).saturating_mul(record_bytes);
            let (name, limit_bytes) = (stream.clone(), wanted_bytes.clamp(SMALLEST_READ_BYTES, MIB));
            let records = self.wait(|runtime| async move {
                match runtime.index.fresh.take(&name, seq, last_seq) {
                    fresh if !fresh.is_empty() => Ok(fresh),
                    _ => runtime.log.read(name.as_str(), seq, limit_bytes).await.map_err(stored),
                }
            })?;
            if records.is_empty() {
                break;
            }
            record_bytes = records.iter().map(|bytes| bytes.len()).sum::<usize>().div_ceil(records.len());
            for bytes in records.into_iter().take((last_seq - seq) as usize) {
                seq += 1;
                let record = Record::decode(bytes).map_err(|cause| corrupt_record(stream, seq, cause))?;
                self.add_record(stream, record)?;
            }
        }
        Ok(())
    }

    fn add_record(&mut self, stream: &StreamName, record: Record) -> Result<()> {
        let title = match record.event.as_ref().and_then(session::happened) {
            Some(Happened::Created(created)) => {
                let titled = created.session.as_ref().filter(|session| !session.title.is_empty());
                titled.map(|session| (&session.title, session.started_at))
            }
            Some(Happened::Titled(titled)) => Some((&titled.title, record.time)),
            _ => None,
        };
        if let Some((title, time)) = title {
            self.operations
                .push(UserOperation::Delete(Term::from_field_text(self.fields.title_of, stream.id())));
            return self.add_document(stream, 0, TITLE_ROLE, micros(time), title);
        }
        let Some(mut message) = record.into_message() else { return Ok(()) };
        if message.blobs().next().is_some() {
            let stream = stream.clone();
            message = self.wait(|runtime| async move {
                let scope = runtime.latest::<SessionState>(&stream).await?.state.blob_scope();
                match blobs::fill_text(&*runtime.log, &scope, &mut message).await {
                    Err(error) if matches!(error.reason(), Reason::Corrupt | Reason::NotFound) => {
                        tracing::error!(%stream, %error, "search has only the start of a message");
                        Ok(message)
                    }
                    outcome => outcome.map(|()| message),
                }
            })?;
        }
        self.add_document(stream, message.id, &message.role, micros(message.time), &searchable_text(&message))
    }

    fn add_document(
        &mut self,
        stream: &StreamName,
        message_id: u64,
        role: &str,
        time: Micros,
        text: &str,
    ) -> Result<()> {
        let (fields, mut document) =
            (self.fields, TantivyDocument::with_capacity(text.len() + DOCUMENT_OVERHEAD_BYTES));
        document.add_text(fields.session, stream.id());
        if message_id == 0 {
            document.add_text(fields.title_of, stream.id());
        }
        document.add_text(fields.role, role);
        document.add_u64(fields.message_id, message_id);
        document.add_i64(fields.time, time);
        document.add_text(fields.text, text);
        self.has_changes = true;
        self.operations.push(UserOperation::Add(document));
        self.waiting_bytes += text.len() + DOCUMENT_OVERHEAD_BYTES;
        if self.waiting_bytes >= HANDOVER_BYTES {
            self.hand_over()?;
            self.give_way();
        }
        // Records beyond the saved checkpoint are indexed twice after a crash, which is harmless.
        if self.uncommitted_bytes >= BYTES_PER_COMMIT { self.save(self.saved) } else { Ok(()) }
    }

    fn give_way(&mut self) {
        let position = *self.runtime.log.position().borrow();
        let are_writers_busy = std::mem::replace(&mut self.log_position, position) != position;
        let is_awaited = self.runtime.index.progress.is_awaited();
        if are_writers_busy && !is_awaited && self.round_began_at.elapsed() < LONGEST_GIVING_WAY {
            std::thread::sleep(PAUSE_FOR_WRITERS);
        }
    }

    fn hand_over(&mut self) -> Result<()> {
        self.uncommitted_bytes += std::mem::take(&mut self.waiting_bytes);
        self.writer.run(std::mem::take(&mut self.operations)).map(drop).map_err(failed)
    }
}

/// The file that holds it has no checksum, so the position is given twice.
fn checkpoint(runtime: &Runtime, position: Position) -> String {
    format!("{VERSION} {} {position} {position}", runtime.log_id())
}

/// The index in `folder` with its checkpoint, if it is sound and belongs to this log.
fn reopen(runtime: &Runtime, folder: &Path) -> Option<(tantivy::Index, Position)> {
    let was_damaged = runtime.index.soundness.reset();
    let index = tantivy::Index::open_in_dir(folder).ok()?;
    let payload = index.load_metas().ok()?.payload?;
    let position = payload.rsplit(' ').next()?.parse().ok()?;
    let is_own = payload == checkpoint(runtime, position) && position <= *runtime.log.position().borrow();
    (is_own && !was_damaged && soundness::check(&index)).then_some((index, position))
}
