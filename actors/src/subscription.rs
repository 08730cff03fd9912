//! Following a stream. A subscriber pulls: nothing is queued for it, so a slow one costs nothing.

use async_stream::try_stream;
use bytes::Bytes;
use futures::{StreamExt, stream::BoxStream};
use prost::Message;
use runstead_domain::Caller;
use runstead_proto::{
    Frames, Result, StreamName,
    limits::KIB,
    prefix,
    v1::{subscribe_response::Kind as Piece, subscription::Start, *},
};

use crate::{
    At, Hosted, Runtime, cursor,
    effects::with_kind,
    error::{missing, stored},
    hub::{Live, Notice},
};

/// A response ends with the record or row that takes it past this.
const RESPONSE_BYTES: usize = 256 * KIB;
/// Streams that one gateway follows at once, over all subscribers.
const SUBSCRIPTIONS: i64 = 100_000;

impl Runtime {
    /// Checks the subscription first, so that a bad one fails before anything is sent.
    pub async fn subscribe(
        &self,
        caller: &Caller,
        subscription: Subscription,
        follow: bool,
    ) -> Result<BoxStream<'static, Result<SubscribeResponse>>> {
        let stream: StreamName = subscription.stream.parse()?;
        with_kind!(stream, K => self.subscribe_to::<K>(stream, caller, subscription.start, follow).await)
    }

    async fn subscribe_to<K: Hosted>(
        &self,
        stream: StreamName,
        caller: &Caller,
        start: Option<Start>,
        follow: bool,
    ) -> Result<BoxStream<'static, Result<SubscribeResponse>>> {
        let mut follower = Follower::new(self, stream.clone(), K::ROW_VERSION)?;
        let latest = self.state::<K>(&stream, caller, None).await?;
        let head = latest.seq;
        let after_seq = match start {
            // The actor's head can be a moment behind the log's, which subscribers also read.
            Some(Start::AfterSeq(seq))
                if seq > head && seq > self.log.head(stream.as_str()).await.map_err(stored)? =>
            {
                return Err(cursor::past_head(&stream, seq, head));
            }
            Some(Start::AfterSeq(seq)) => Some(seq),
            Some(Start::Cursor(text)) => {
                let (seq, row_version) = cursor::resolve(&*self.log, &stream, &text).await?;
                (row_version == K::ROW_VERSION).then_some(seq)
            }
            None => None,
        };
        let pages = if after_seq.is_none() { self.pages(&stream, latest).await? } else { Vec::new() };
        follower.seq = after_seq.unwrap_or(head);
        Ok(try_stream! {
            for GetResponse { snapshot, cursor } in pages {
                yield SubscribeResponse { stream: stream.to_string(), kind: snapshot.map(Piece::Snapshot), cursor };
            }
            while follower.seq < head {
                let mut records = follower.read_log().await?;
                records.truncate((head - follower.seq) as usize);
                if records.is_empty() {
                    Err(missing(&stream, follower.seq + 1))?;
                }
                yield follower.frames(records);
            }
            let cursor = follower.runtime.cursor_at(&stream, follower.seq, K::ROW_VERSION).await?;
            yield SubscribeResponse { stream: stream.to_string(), kind: Some(Piece::CaughtUp(CaughtUp { seq: follower.seq })), cursor };
            if follow {
                loop {
                    let records = follower.next_records().await?;
                    yield follower.frames(records);
                }
            }
        }
        .boxed())
    }

    /// A stream's rows in pages.
    pub async fn get(&self, caller: &Caller, request: GetRequest) -> Result<Vec<GetResponse>> {
        let stream: StreamName = request.stream.parse()?;
        with_kind!(stream, K => self.pages(&stream, self.state::<K>(&stream, caller, request.at_seq).await?).await)
    }

    async fn pages<K: Hosted>(
        &self,
        stream: &StreamName,
        At { state, seq }: At<K>,
    ) -> Result<Vec<GetResponse>> {
        let cursor = self.cursor_at(stream, seq, K::ROW_VERSION).await?;
        let empty = SnapshotPage { seq, row_version: K::ROW_VERSION, ..SnapshotPage::default() };
        let (mut pages, mut page, mut size_bytes) =
            (Vec::new(), SnapshotPage { first: true, ..empty.clone() }, 0);
        let mut make_room = |page: &mut SnapshotPage, item_bytes: usize| {
            if size_bytes >= RESPONSE_BYTES {
                pages.push(GetResponse {
                    snapshot: Some(std::mem::replace(page, empty.clone())),
                    cursor: String::new(),
                });
                size_bytes = 0;
            }
            size_bytes += item_bytes;
        };
        for mut row in state.rows() {
            let (key, text, mut offset) = (row.key.clone(), std::mem::take(&mut row.text), 0);
            make_room(&mut page, row.encoded_len());
            page.rows.push(row);
            while offset < text.len() {
                let piece = prefix(&text[offset..], RESPONSE_BYTES);
                make_room(&mut page, piece.len());
                page.texts.push(TextPiece {
                    key: key.clone(),
                    offset: offset as u64,
                    text: piece.to_owned(),
                });
                offset += piece.len();
            }
        }
        pages.push(GetResponse { snapshot: Some(SnapshotPage { last: true, ..page }), cursor });
        Ok(pages)
    }

    async fn cursor_at(&self, stream: &StreamName, seq: u64, row_version: u32) -> Result<String> {
        let found = self.log.read(stream.as_str(), seq.saturating_sub(1), 1).await.map_err(stored)?;
        Ok(found
            .first()
            .map(|record| cursor::cursor(self.log.id(), stream, seq, record, row_version))
            .unwrap_or_default())
    }
}

struct Follower {
    runtime: Runtime,
    stream: StreamName,
    row_version: u32,
    live: Live,
    /// The last record sent. Every choice compares against this, never against what was heard of.
    seq: u64,
    is_behind: bool,
}

impl Follower {
    fn new(runtime: &Runtime, stream: StreamName, row_version: u32) -> Result<Self> {
        let earlier_count = runtime.metrics.subscriptions.inc();
        let live = runtime.hub.join(&stream);
        let follower = Self { runtime: runtime.clone(), stream, row_version, live, seq: 0, is_behind: false };
        if earlier_count >= SUBSCRIPTIONS {
            let message =
                format!("the gateway has its limit of {SUBSCRIPTIONS} subscriptions; try again later");
            return Err(Error::new(Reason::Overloaded, message));
        }
        Ok(follower)
    }

    async fn read_log(&self) -> Result<Vec<Bytes>> {
        self.runtime.log.read(self.stream.as_str(), self.seq, RESPONSE_BYTES).await.map_err(stored)
    }

    /// Waits for at least one record after `seq`.
    async fn next_records(&mut self) -> Result<Vec<Bytes>> {
        loop {
            let records = if self.is_behind {
                // What these notices announce is in the log by now.
                while let Some(notice) = self.live.try_next() {
                    self.runtime.metrics.log_fallbacks.inc_by(matches!(notice, Notice::Lagged).into());
                }
                let records = self.read_log().await?;
                self.is_behind = !records.is_empty();
                records
            } else {
                let notice = self.live.next().await;
                self.gather(notice)
            };
            if !records.is_empty() {
                return Ok(records);
            }
        }
    }

    /// Takes the records of this notice and of those already waiting, up to a gap.
    fn gather(&mut self, notice: Notice) -> Vec<Bytes> {
        let (mut gathered, mut size_bytes, mut next) = (Vec::new(), 0, Some(notice));
        while let Some(notice) = next.take() {
            let wanted_seq = self.seq + gathered.len() as u64 + 1;
            match notice {
                Notice::Records { first_seq, records } if first_seq <= wanted_seq => {
                    let new = records.get((wanted_seq - first_seq) as usize..).unwrap_or_default();
                    size_bytes += new.iter().map(Bytes::len).sum::<usize>();
                    gathered.extend_from_slice(new);
                    next = (size_bytes < RESPONSE_BYTES).then(|| self.live.try_next()).flatten();
                }
                Notice::Lagged => {
                    self.runtime.metrics.log_fallbacks.inc();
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
        let cursor = cursor::cursor(self.runtime.log.id(), &self.stream, self.seq, last, self.row_version);
        SubscribeResponse {
            stream: self.stream.to_string(),
            kind: Some(Piece::Frames(Frames { records })),
            cursor,
        }
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.runtime.metrics.subscriptions.dec();
    }
}
