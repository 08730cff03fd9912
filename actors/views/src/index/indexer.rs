//! Keeping the search index up to date, on a thread that gives way to writers until a search waits.
//!
//! The thread gives way by sleeping. A lowered priority could not be raised again, and would starve the
//! thread on a busy machine.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    ops::RangeInclusive,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use prost::Message as _;
use runstead_domain::{
    Kind,
    search::searchable_text,
    session::{self, SessionState},
};
use runstead_engine::{
    StateReader, Tasks, blobs, cursor,
    error::{corrupt_record, stored},
};
use runstead_proto::{
    Result, StreamName,
    limits::{KIB, MIB},
    time::{Micros, micros},
    v1::{Message, Reason, Record, session_event::Kind as Happened},
};
use runstead_store::{Change, Position, StoreError};
use tantivy::{
    IndexReader, IndexWriter, ReloadPolicy, TantivyDocument, Term,
    indexer::{IndexWriterOptions, UserOperation},
};

use super::{
    Index, failed, integrity,
    schema::{DomainTokenizer, Fields, NAME, TITLE_ROLE, TOKENIZER, schema},
};

/// Raise it when the schema or the tokens change. The index is then rebuilt.
const VERSION: u32 = 2;
/// How long changes gather while no search waits. Each commit of the index syncs several files.
const DELAY: Duration = Duration::from_secs(2);
/// The pause after each batch while the log is being written. It leaves writers about nine tenths of the
/// core.
const PAUSE_FOR_WRITERS: Duration = Duration::from_millis(50);
/// After this long it catches up at full speed, so that a search never has much to wait for.
const LONGEST_GIVING_WAY: Duration = Duration::from_secs(20);
const WRITER_BYTES: usize = 32 * MIB;
const DOCUMENT_OVERHEAD_BYTES: usize = 128;
const BATCH_BYTES: usize = 64 * KIB;
/// tantivy queues up to 10,000 batches of any size. A commit drains them, which bounds the memory.
const BYTES_PER_COMMIT: usize = 32 * MIB;
const CHANGES_PER_COMMIT: usize = 32_768;
const STREAMS_PER_READ: usize = 256;
const SHORT_RECORD_BYTES: usize = 256;
const SMALLEST_READ_BYTES: usize = 16 * KIB;
/// With nothing to index, the checkpoint is still saved this often, to stay inside the journal.
const UNSAVED_POSITIONS: u64 = 10_000;

pub struct Indexer {
    pub index: Arc<Index>,
    pub sessions: StateReader<SessionState>,
    pub tasks: Tasks,
    /// Where the index lives. It is rebuilt if lost. `None` keeps it in memory.
    pub folder: Option<PathBuf>,
}

impl Indexer {
    /// Its thread runs until the tasks stop.
    pub fn start(self) -> Result<()> {
        let running = self.tasks.token();
        let run = move || {
            self.run();
            drop(running);
        };
        std::thread::Builder::new().name("indexer".to_owned()).spawn(run).map_err(failed)?;
        Ok(())
    }

    fn run(self) {
        while !self.tasks.is_stopping() {
            let Err(error) = OpenIndex::open(&self).and_then(OpenIndex::follow_journal) else { continue };
            let reported = self.wait(|index| async move {
                index.progress.fail(NAME, error).await;
                Ok(())
            });
            // That fails only on a stop, which ends the loop.
            reported.ok();
        }
    }

    /// Runs work that needs the async runtime.
    fn wait<T: Send + 'static, F>(&self, work: impl FnOnce(Arc<Index>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.tasks.block_on(work(self.index.clone()))
    }

    fn end_of_journal(&self) -> Position {
        *self.index.log.position().borrow()
    }

    /// The text that is saved with each commit of the index. Its file has no checksum, so the position is
    /// written twice to reveal damage.
    fn checkpoint(&self, position: Position) -> String {
        format!("{VERSION} {} {position} {position}", cursor::log_name(self.index.log.id()))
    }

    /// The index with its checkpoint, or a new one with none.
    fn open_or_create(&self) -> Result<(tantivy::Index, Option<Position>)> {
        let (schema, _) = schema();
        let Some(folder) = &self.folder else { return Ok((tantivy::Index::create_in_ram(schema), None)) };
        if let Some((index, position)) = self.reopen(folder) {
            return Ok((index, Some(position)));
        }
        // There may be none yet.
        fs::remove_dir_all(folder).ok();
        fs::create_dir_all(folder).map_err(failed)?;
        Ok((tantivy::Index::create_in_dir(folder, schema).map_err(failed)?, None))
    }

    /// `None` unless the index is intact and belongs to this log.
    fn reopen(&self, folder: &Path) -> Option<(tantivy::Index, Position)> {
        let was_damaged = self.index.integrity.reset();
        let index = tantivy::Index::open_in_dir(folder).ok()?;
        let payload = index.load_metas().ok()?.payload?;
        let position = payload.rsplit(' ').next()?.parse().ok()?;
        let is_own = payload == self.checkpoint(position) && position <= self.end_of_journal();
        if is_own && !was_damaged && integrity::check(&index) { Some((index, position)) } else { None }
    }

    /// The records after `seq`, up to about this size.
    fn read(&self, stream: &StreamName, seq: u64, last_seq: u64, limit_bytes: usize) -> Result<Vec<Bytes>> {
        let stream = stream.clone();
        self.wait(|index| async move {
            let recent = index.recent.take(&stream, seq, last_seq);
            if !recent.is_empty() {
                return Ok(recent);
            }
            index.log.read(stream.as_str(), seq, limit_bytes).await.map_err(stored)
        })
    }

    /// Puts back the long texts that are kept as blobs.
    fn with_whole_text(&self, stream: &StreamName, mut message: Message) -> Result<Message> {
        let stream = stream.clone();
        let sessions = self.sessions.clone();
        self.wait(|index| async move {
            let scope = sessions.latest(&stream).await?.state.blob_scope();
            match blobs::fill_text(&*index.log, &scope, &mut message).await {
                Ok(()) => {}
                Err(error) if matches!(error.reason(), Reason::Corrupt | Reason::NotFound) => {
                    tracing::error!(%stream, %error, "search has only the start of a message");
                }
                Err(error) => return Err(error),
            }
            Ok(message)
        })
    }
}

/// The index while it is being written.
struct OpenIndex<'a> {
    indexer: &'a Indexer,
    writer: IndexWriter,
    reader: IndexReader,
    fields: Fields,
    /// The checkpoint on disk. `None` calls for a rebuild.
    saved: Option<Position>,
    has_changes: bool,
    /// These go to tantivy together, since each batch wakes its thread.
    batch: Vec<UserOperation>,
    batch_bytes: usize,
    uncommitted_bytes: usize,
    round_began_at: Instant,
    /// Where the journal ended at the last batch.
    last_seen_end: Position,
}

impl<'a> OpenIndex<'a> {
    fn open(indexer: &'a Indexer) -> Result<Self> {
        let (index, saved) = indexer.open_or_create()?;
        index.tokenizers().register(TOKENIZER, DomainTokenizer::default());
        let options = IndexWriterOptions::builder()
            .memory_budget_per_thread(WRITER_BYTES)
            .num_worker_threads(1)
            .num_merge_threads(1)
            .build();
        Ok(Self {
            indexer,
            writer: index.writer_with_options(options).map_err(failed)?,
            reader: index.reader_builder().reload_policy(ReloadPolicy::Manual).try_into().map_err(failed)?,
            fields: schema().1,
            saved,
            has_changes: false,
            batch: Vec::new(),
            batch_bytes: 0,
            uncommitted_bytes: 0,
            round_began_at: Instant::now(),
            last_seen_end: 0,
        })
    }

    /// Returns when the index is found damaged, for it to be opened anew.
    fn follow_journal(mut self) -> Result<()> {
        let indexer = self.indexer;
        let mut position = match self.saved {
            Some(saved) => saved,
            None => self.rebuild()?,
        };
        let mut goal = indexer.end_of_journal();
        loop {
            self.show_to_readers()?;
            indexer.index.progress.advance(position);
            if position >= goal {
                goal = self.wait_for_next_round(position)?;
            }
            // The index is checked before each write, since a merge would give damaged data a good checksum.
            if !indexer.index.integrity.holds_for(self.writer.index()) {
                indexer.index.progress.restart();
                return Ok(());
            }
            let changes = indexer
                .wait(|index| async move { Ok(index.log.changes(position, CHANGES_PER_COMMIT).await) })?;
            position = match changes {
                Ok(changes) => self.add_changes(changes, goal)?,
                Err(StoreError::Trimmed(_)) => self.rebuild()?,
                Err(error) => return Err(stored(error)),
            };
        }
    }

    /// Returns where to work up to.
    fn wait_for_next_round(&mut self, position: Position) -> Result<Position> {
        let goal = self.indexer.wait(|index| async move {
            index.recent.forget_through(position);
            tokio::select! {
                goal = index.progress.next_round(&*index.log, DELAY) => Ok(goal),
                () = index.integrity.until_damaged() => Ok(position),
            }
        })?;
        self.round_began_at = Instant::now();
        Ok(goal)
    }

    fn show_to_readers(&self) -> Result<()> {
        self.reader.reload().map_err(failed)?;
        *self.indexer.index.searcher.lock() = Some(self.reader.searcher());
        Ok(())
    }

    /// A record past the starting position is indexed twice, which is harmless: a session has one hit.
    fn rebuild(&mut self) -> Result<Position> {
        let start = self.indexer.end_of_journal();
        self.saved = None;
        self.writer.delete_all_documents().map_err(failed)?;
        let mut after = String::new();
        loop {
            let read = |index: Arc<Index>| async move {
                index.log.streams(&after, STREAMS_PER_READ).await.map_err(stored)
            };
            let mut names = self.indexer.wait(read)?;
            for name in &names {
                self.add_stream(name, 1..=u64::MAX)?;
            }
            let Some(last) = names.pop() else { break };
            after = last;
        }
        self.save(Some(start))?;
        Ok(start)
    }

    /// Returns how far that brings the index.
    fn add_changes(&mut self, changes: Vec<Change>, goal: Position) -> Result<Position> {
        let end = changes.last().map_or(goal, |change| change.position);
        let mut added = BTreeMap::new();
        let mut purged = BTreeSet::new();
        for change in changes {
            let Some(seqs) = change.seqs else {
                purged.insert(change.stream);
                continue;
            };
            let so_far = added.entry(change.stream).or_insert(seqs.clone());
            *so_far = *so_far.start()..=*seqs.end();
        }
        for (name, seqs) in added {
            self.add_stream(&name, seqs)?;
        }
        for stream in purged.iter().filter_map(|name| name.parse::<StreamName>().ok()) {
            self.batch.push(UserOperation::Delete(Term::from_field_text(self.fields.session, stream.id())));
            self.has_changes = true;
        }
        if self.has_changes || self.saved.is_none_or(|saved| end - saved >= UNSAVED_POSITIONS) {
            self.save(Some(end))?;
            self.has_changes = false;
        }
        if !purged.is_empty() {
            self.remove_deleted_words()?;
        }
        Ok(end)
    }

    fn save(&mut self, position: Option<Position>) -> Result<()> {
        self.send_batch()?;
        let mut commit = self.writer.prepare_commit().map_err(failed)?;
        if let Some(position) = position {
            commit.set_payload(&self.indexer.checkpoint(position));
        }
        commit.commit().map_err(failed)?;
        self.saved = position;
        self.uncommitted_bytes = 0;
        Ok(())
    }

    /// A deleted document's words stay in its segment until that is rewritten.
    fn remove_deleted_words(&mut self) -> Result<()> {
        const ATTEMPTS: usize = 3;
        for _ in 0..ATTEMPTS {
            for segment in self.writer.index().searchable_segment_metas().map_err(failed)? {
                if segment.has_deletes() {
                    // This fails if a background merge has taken the segment. The next attempt sees the
                    // result.
                    self.writer.merge(&[segment.id()]).wait().ok();
                }
            }
        }
        self.show_to_readers()?;
        self.writer.garbage_collect_files().wait().map_err(failed)?;
        Ok(())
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
        let mut seq = seqs.start() - 1;
        let last_seq = *seqs.end();
        let mut usual_record_bytes = SHORT_RECORD_BYTES;
        while seq < last_seq {
            // A busy session may have records beyond `seqs`, which the next round would read again. So the
            // read is limited to an estimate of the wanted records' size.
            let wanted_bytes = ((last_seq - seq) as usize).saturating_mul(usual_record_bytes);
            let records =
                self.indexer.read(stream, seq, last_seq, wanted_bytes.clamp(SMALLEST_READ_BYTES, MIB))?;
            if records.is_empty() {
                break;
            }
            usual_record_bytes = records.iter().map(Bytes::len).sum::<usize>().div_ceil(records.len());
            for bytes in records.into_iter().take((last_seq - seq) as usize) {
                seq += 1;
                let record = Record::decode(bytes).map_err(|cause| corrupt_record(stream, seq, cause))?;
                self.add_record(stream, record)?;
            }
        }
        Ok(())
    }

    fn add_record(&mut self, stream: &StreamName, record: Record) -> Result<()> {
        if let Some((title, time)) = new_title(&record) {
            self.batch.push(UserOperation::Delete(Term::from_field_text(self.fields.title_of, stream.id())));
            return self.add_document(stream, 0, TITLE_ROLE, time, title);
        }
        let Some(mut message) = record.into_message() else { return Ok(()) };
        if message.blobs().next().is_some() {
            message = self.indexer.with_whole_text(stream, message)?;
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
        let fields = self.fields;
        let size_bytes = text.len() + DOCUMENT_OVERHEAD_BYTES;
        let mut document = TantivyDocument::with_capacity(size_bytes);
        document.add_text(fields.session, stream.id());
        if message_id == 0 {
            document.add_text(fields.title_of, stream.id());
        }
        document.add_text(fields.role, role);
        document.add_u64(fields.message_id, message_id);
        document.add_i64(fields.time, time);
        document.add_text(fields.text, text);
        self.has_changes = true;
        self.batch.push(UserOperation::Add(document));
        self.batch_bytes += size_bytes;
        if self.batch_bytes >= BATCH_BYTES {
            self.send_batch()?;
            self.give_way_to_writers();
        }
        if self.uncommitted_bytes >= BYTES_PER_COMMIT {
            // Records beyond the saved checkpoint are indexed twice after a crash, which is harmless.
            self.save(self.saved)?;
        }
        Ok(())
    }

    fn give_way_to_writers(&mut self) {
        let end = self.indexer.end_of_journal();
        let are_writers_busy = end != self.last_seen_end;
        self.last_seen_end = end;
        let is_awaited = self.indexer.index.progress.is_awaited();
        if are_writers_busy && !is_awaited && self.round_began_at.elapsed() < LONGEST_GIVING_WAY {
            std::thread::sleep(PAUSE_FOR_WRITERS);
        }
    }

    fn send_batch(&mut self) -> Result<()> {
        self.uncommitted_bytes += self.batch_bytes;
        self.batch_bytes = 0;
        self.writer.run(std::mem::take(&mut self.batch)).map_err(failed)?;
        Ok(())
    }
}

/// The title that the record gives its session, and when.
fn new_title(record: &Record) -> Option<(&str, Micros)> {
    match session::happened(record.event.as_ref()?)? {
        Happened::Created(created) => {
            let session = created.session.as_ref().filter(|session| !session.title.is_empty())?;
            Some((&session.title, micros(session.started_at)))
        }
        Happened::Titled(titled) => Some((&titled.title, micros(record.time))),
        _ => None,
    }
}
