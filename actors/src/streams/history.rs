//! A stream's records as lines for people, and the chain of a record's causes.

use runstead_domain::{Caller, history};
use runstead_engine::{cursor, page, records};
use runstead_proto::{Result, StreamName, v1::*};

use super::StreamService;

const DEFAULT_LINES: u32 = 50;
const MAX_LINES: u32 = 200;
/// Few are read at a time, since each may be a megabyte.
const RECORDS_PER_READ: u64 = 16;
/// How far back the first record of a command is looked for.
const READS_FOR_A_COMMAND: usize = 256;

impl StreamService {
    /// The `seq` that was asked for, or with 0 the last, if the caller may read the stream.
    async fn visible_seq(&self, caller: &Caller, stream: &StreamName, asked_seq: u64) -> Result<u64> {
        let head = self.kinds.of(stream.kind()).head(stream, caller).await?;
        match asked_seq {
            0 => Ok(head),
            seq if seq > head => Err(cursor::past_head(stream, seq, head)),
            seq => Ok(seq),
        }
    }

    pub async fn list_events(
        &self,
        caller: &Caller,
        request: ListEventsRequest,
    ) -> Result<ListEventsResponse> {
        let stream = request.stream.parse()?;
        let last_seq = self.visible_seq(caller, &stream, request.last_seq).await?;
        let count = page::bounded(request.limit, DEFAULT_LINES, MAX_LINES);
        let mut events = Vec::new();
        let mut seq = last_seq.saturating_sub(count as u64);
        while seq < last_seq {
            let end = last_seq.min(seq + RECORDS_PER_READ);
            for record in records::ending_at(&*self.log, &stream, end, end - seq).await? {
                events.push(history::line(&stream, &record));
            }
            seq = end;
        }
        Ok(ListEventsResponse { events })
    }

    /// Follows causes from a record. Once it has a line, an error only cuts the chain short.
    pub async fn trace(&self, caller: &Caller, request: TraceRequest) -> Result<TraceResponse> {
        let mut events = Vec::new();
        let mut next = Some(RecordRef { stream: request.stream, seq: request.seq });
        while let Some(place) = next {
            if events.len() == MAX_LINES as usize {
                return Ok(TraceResponse {
                    events,
                    cut_short: format!("it goes on at {} {}", place.stream, place.seq),
                });
            }
            match self.line_and_cause(caller, place).await {
                Ok((line, cause)) => {
                    events.push(line);
                    next = cause;
                }
                Err(error) if events.is_empty() || error.is_transient() => return Err(error),
                Err(error) => return Ok(TraceResponse { events, cut_short: error.message }),
            }
        }
        Ok(TraceResponse { events, cut_short: String::new() })
    }

    async fn line_and_cause(
        &self,
        caller: &Caller,
        place: RecordRef,
    ) -> Result<(EventLine, Option<RecordRef>)> {
        let stream = place.stream.parse()?;
        let seq = self.visible_seq(caller, &stream, place.seq).await?;
        if seq == 0 {
            return Err(Error::new(Reason::NotFound, format!("{stream} has no records")));
        }
        let record = records::one(&*self.log, &stream, seq).await?;
        Ok((history::line(&stream, &record), self.cause_of(&stream, &record).await?))
    }

    /// The cause that a record names, or an earlier record of its own stream that it follows from.
    async fn cause_of(&self, stream: &StreamName, record: &Record) -> Result<Option<RecordRef>> {
        if record.cause.is_some() {
            return Ok(record.cause.clone());
        }
        let seq = match history::follows_from(record) {
            Some(seq) if seq < record.seq => Some(seq),
            _ if history::is_original(record) => None,
            _ => self.start_of_command(stream, record.seq).await?,
        };
        Ok(seq.filter(|seq| *seq < record.seq).map(|seq| RecordRef { stream: stream.to_string(), seq }))
    }

    /// The first record of the command that wrote this one. `None` if that is too far back.
    async fn start_of_command(&self, stream: &StreamName, seq: u64) -> Result<Option<u64>> {
        let mut first_seq = seq;
        for _ in 0..READS_FOR_A_COMMAND {
            let earlier = records::ending_at(&*self.log, stream, first_seq - 1, RECORDS_PER_READ).await?;
            let count = earlier.iter().rev().take_while(|other| !other.ends_commit).count() as u64;
            first_seq -= count;
            if count < RECORDS_PER_READ {
                return Ok(Some(first_seq));
            }
        }
        Ok(None)
    }
}
