//! Following a stream. A subscriber pulls: nothing is queued for it, so a slow one costs nothing.

use std::sync::Arc;

use async_stream::try_stream;
use bytes::Bytes;
use futures::{StreamExt, stream::BoxStream};
use prost::Message;
use runstead_domain::{Caller, Kind};
use runstead_proto::{
    Frames, Result, StreamName,
    limits::KIB,
    prefix,
    v1::{subscribe_response::Kind as Piece, subscription::Start, *},
};
use runstead_store::Log;

use super::{Actors, At};
use crate::{
    Engine, cursor,
    error::{missing, stored},
    hub::{Listener, Notice},
};

/// A response ends with the record or row that takes it past this.
const RESPONSE_BYTES: usize = 256 * KIB;
/// Streams that one gateway follows at once, over all subscribers.
const SUBSCRIPTIONS: i64 = 100_000;

impl<K: Kind> Actors<K> {
    pub(super) async fn open_subscription(
        &self,
        stream: StreamName,
        caller: &Caller,
        start: Option<Start>,
        follow: bool,
    ) -> Result<BoxStream<'static, Result<SubscribeResponse>>> {
        let mut subscriber = Subscriber::new(self.0.engine.clone(), stream.clone(), K::ROW_VERSION)?;
        let latest = self.visible(&stream, caller).await?;
        let head = latest.seq;
        match self.resumes_after(&stream, start, head).await? {
            Some(seq) => {
                subscriber.seq = seq;
                Ok(subscriber.responses(Vec::new(), head, follow))
            }
            None => {
                subscriber.seq = head;
                Ok(subscriber.responses(self.snapshot_pages(&stream, latest).await?, head, follow))
            }
        }
    }

    /// The last record that the subscriber has. `None` if it needs a snapshot.
    async fn resumes_after(
        &self,
        stream: &StreamName,
        start: Option<Start>,
        head: u64,
    ) -> Result<Option<u64>> {
        let log = &*self.engine().log;
        match start {
            None => Ok(None),
            Some(Start::AfterSeq(seq)) => {
                // The actor's head can be a moment behind the log's, which subscribers also read.
                if seq > head && seq > log.head(stream.as_str()).await.map_err(stored)? {
                    return Err(cursor::past_head(stream, seq, head));
                }
                Ok(Some(seq))
            }
            Some(Start::Cursor(text)) => {
                let (seq, row_version) = cursor::resolve(log, stream, &text).await?;
                if row_version == K::ROW_VERSION { Ok(Some(seq)) } else { Ok(None) }
            }
        }
    }

    /// The state's rows in pages. Only the last has a cursor.
    pub(super) async fn snapshot_pages(&self, stream: &StreamName, at: At<K>) -> Result<Vec<GetResponse>> {
        let cursor = cursor_at(&*self.engine().log, stream, at.seq, K::ROW_VERSION).await?;
        let first =
            SnapshotPage { seq: at.seq, row_version: K::ROW_VERSION, first: true, ..SnapshotPage::default() };
        let mut pages = Pages { full: Vec::new(), open: first, open_bytes: 0 };
        for row in at.state.rows() {
            pages.add(row);
        }
        pages.open.last = true;
        pages.full.push(GetResponse { snapshot: Some(pages.open), cursor });
        Ok(pages.full)
    }
}

/// A snapshot that is being cut into pages.
struct Pages {
    full: Vec<GetResponse>,
    open: SnapshotPage,
    open_bytes: usize,
}

impl Pages {
    /// A row's text can be larger than a page, so it follows the row in pieces.
    fn add(&mut self, mut row: Row) {
        let key = row.key.clone();
        let text = std::mem::take(&mut row.text);
        self.make_room(row.encoded_len());
        self.open.rows.push(row);
        let mut offset = 0;
        while offset < text.len() {
            let piece = prefix(&text[offset..], RESPONSE_BYTES);
            self.make_room(piece.len());
            self.open.texts.push(TextPiece {
                key: key.clone(),
                offset: offset as u64,
                text: piece.to_owned(),
            });
            offset += piece.len();
        }
    }

    fn make_room(&mut self, item_bytes: usize) {
        if self.open_bytes >= RESPONSE_BYTES {
            let next = SnapshotPage {
                seq: self.open.seq,
                row_version: self.open.row_version,
                ..SnapshotPage::default()
            };
            let page = std::mem::replace(&mut self.open, next);
            self.full.push(GetResponse { snapshot: Some(page), cursor: String::new() });
            self.open_bytes = 0;
        }
        self.open_bytes += item_bytes;
    }
}

/// Empty if the stream has no record.
async fn cursor_at(log: &dyn Log, stream: &StreamName, seq: u64, row_version: u32) -> Result<String> {
    let found = log.read(stream.as_str(), seq.saturating_sub(1), 1).await.map_err(stored)?;
    match found.first() {
        Some(record) => Ok(cursor::cursor(log.id(), stream, seq, record, row_version)),
        None => Ok(String::new()),
    }
}

/// One subscriber's progress through one stream.
struct Subscriber {
    engine: Arc<Engine>,
    stream: StreamName,
    row_version: u32,
    commits: Listener,
    /// The last record that was sent. What to send next is always decided from this, never from notices.
    seq: u64,
    /// It has missed notices, and reads the log until it has caught up.
    is_behind: bool,
}

impl Subscriber {
    fn new(engine: Arc<Engine>, stream: StreamName, row_version: u32) -> Result<Self> {
        let earlier_count = engine.metrics.subscriptions.inc();
        let commits = engine.hub.join(&stream);
        // It is made before the check, since dropping it is what lowers the count again.
        let subscriber = Self { engine, stream, row_version, commits, seq: 0, is_behind: false };
        if earlier_count >= SUBSCRIPTIONS {
            let message =
                format!("the gateway has its limit of {SUBSCRIPTIONS} subscriptions; try again later");
            return Err(Error::new(Reason::Overloaded, message));
        }
        Ok(subscriber)
    }

    /// Yields the snapshot, the records up to `head`, a `CaughtUp` message, and then live records.
    fn responses(
        mut self,
        snapshot: Vec<GetResponse>,
        head: u64,
        follow: bool,
    ) -> BoxStream<'static, Result<SubscribeResponse>> {
        let responses = try_stream! {
            for GetResponse { snapshot, cursor } in snapshot {
                yield self.response(snapshot.map(Piece::Snapshot), cursor);
            }
            while self.seq < head {
                let mut records = self.read_log().await?;
                records.truncate((head - self.seq) as usize);
                if records.is_empty() {
                    Err(missing(&self.stream, self.seq + 1))?;
                }
                yield self.frames(records);
            }
            let cursor = cursor_at(&*self.engine.log, &self.stream, self.seq, self.row_version).await?;
            yield self.response(Some(Piece::CaughtUp(CaughtUp { seq: self.seq })), cursor);
            if follow {
                loop {
                    let records = self.next_records().await?;
                    yield self.frames(records);
                }
            }
        };
        responses.boxed()
    }

    fn response(&self, kind: Option<Piece>, cursor: String) -> SubscribeResponse {
        SubscribeResponse { stream: self.stream.to_string(), kind, cursor }
    }

    async fn read_log(&self) -> Result<Vec<Bytes>> {
        self.engine.log.read(self.stream.as_str(), self.seq, RESPONSE_BYTES).await.map_err(stored)
    }

    /// Waits for at least one record after `seq`.
    async fn next_records(&mut self) -> Result<Vec<Bytes>> {
        loop {
            let records = if self.is_behind {
                self.catch_up().await?
            } else {
                let notice = self.commits.next().await;
                self.gather(notice)
            };
            if !records.is_empty() {
                return Ok(records);
            }
        }
    }

    async fn catch_up(&mut self) -> Result<Vec<Bytes>> {
        // The waiting notices are discarded, since the read below finds their records in the log.
        while let Some(notice) = self.commits.try_next() {
            if matches!(notice, Notice::Lagged) {
                self.engine.metrics.log_fallbacks.inc();
            }
        }
        let records = self.read_log().await?;
        self.is_behind = !records.is_empty();
        Ok(records)
    }

    /// Takes the records of this notice and of those already waiting, up to a gap.
    fn gather(&mut self, notice: Notice) -> Vec<Bytes> {
        let mut gathered = Vec::new();
        let mut size_bytes = 0;
        let mut next = Some(notice);
        while let Some(notice) = next.take() {
            let wanted_seq = self.seq + gathered.len() as u64 + 1;
            match notice {
                Notice::Records { first_seq, records } if first_seq <= wanted_seq => {
                    for record in records.iter().skip((wanted_seq - first_seq) as usize) {
                        size_bytes += record.len();
                        gathered.push(record.clone());
                    }
                    if size_bytes < RESPONSE_BYTES {
                        next = self.commits.try_next();
                    }
                }
                Notice::Lagged => {
                    self.engine.metrics.log_fallbacks.inc();
                    self.is_behind = true;
                }
                Notice::Records { .. } | Notice::ReadTheLog => self.is_behind = true,
            }
        }
        gathered
    }

    fn frames(&mut self, records: Vec<Bytes>) -> SubscribeResponse {
        self.seq += records.len() as u64;
        let last = records.last().map_or(&[][..], |record| record);
        let cursor = cursor::cursor(self.engine.log.id(), &self.stream, self.seq, last, self.row_version);
        self.response(Some(Piece::Frames(Frames { records })), cursor)
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.engine.metrics.subscriptions.dec();
    }
}
