//! A stream's records as lines for people, and the chain of their causes.

use prost::Message as _;
use runstead_domain::{Caller, history};
use runstead_proto::{Result, StreamName, limits::KIB, v1::*};

use crate::{
    Runtime, cursor,
    effects::with_kind,
    error::{corrupt_record, missing, stored},
};

const USUAL_LINES: u32 = 50;
const MOST_LINES: u32 = 200;
const READ_BYTES: usize = 32 * KIB;
/// How far back the start of a command is looked for, in steps of `COMMAND_STEP` records.
const COMMAND_STEPS: usize = 256;
const COMMAND_STEP: u64 = 16;

impl Runtime {
    /// The `seq` that was asked for, or with 0 the last, if the caller may read the stream.
    async fn visible_seq(&self, caller: &Caller, stream: &StreamName, asked_seq: u64) -> Result<u64> {
        let head = with_kind!(stream, K => self.state::<K>(stream, caller, None).await?.seq);
        match asked_seq {
            0 => Ok(head),
            seq if seq > head => Err(cursor::past_head(stream, seq, head)),
            seq => Ok(seq),
        }
    }

    /// Up to `count` records that end with `last_seq`, without their row changes.
    pub(crate) async fn records_until(
        &self,
        stream: &StreamName,
        last_seq: u64,
        count: u64,
    ) -> Result<Vec<Record>> {
        let (mut records, mut seq) = (Vec::new(), last_seq.saturating_sub(count));
        while seq < last_seq {
            let page = self.log.read(stream.as_str(), seq, READ_BYTES).await.map_err(stored)?;
            if page.is_empty() {
                return Err(missing(stream, seq + 1));
            }
            for bytes in page.into_iter().take((last_seq - seq) as usize) {
                seq += 1;
                let record = Record::decode(bytes).map_err(|cause| corrupt_record(stream, seq, cause))?;
                records.push(Record { changes: Vec::new(), ..record });
            }
        }
        Ok(records)
    }

    pub async fn list_events(
        &self,
        caller: &Caller,
        request: ListEventsRequest,
    ) -> Result<ListEventsResponse> {
        let stream = request.stream.parse()?;
        let last_seq = self.visible_seq(caller, &stream, request.last_seq).await?;
        let count = if request.limit == 0 { USUAL_LINES } else { request.limit.min(MOST_LINES) };
        let mut events = Vec::new();
        // A few at a time, since each may be a megabyte.
        for after_seq in (last_seq.saturating_sub(count.into())..last_seq).step_by(COMMAND_STEP as usize) {
            let end = last_seq.min(after_seq + COMMAND_STEP);
            events.extend(
                self.records_until(&stream, end, end - after_seq)
                    .await?
                    .iter()
                    .map(|record| history::line(&stream, record)),
            );
        }
        Ok(ListEventsResponse { events })
    }

    async fn cause_of(&self, stream: &StreamName, record: &Record) -> Result<Option<RecordRef>> {
        let own = |seq| (seq < record.seq).then(|| RecordRef { stream: stream.to_string(), seq });
        if let Some(cause) = record.cause.clone().or_else(|| history::follows_from(record).and_then(own)) {
            return Ok(Some(cause));
        } else if history::is_original(record) {
            return Ok(None);
        }
        let mut first_seq = record.seq;
        for _ in 0..COMMAND_STEPS {
            let earlier = self.records_until(stream, first_seq - 1, COMMAND_STEP).await?;
            let count = earlier.iter().rev().take_while(|other| !other.ends_commit).count() as u64;
            first_seq -= count;
            if count < COMMAND_STEP {
                return Ok(own(first_seq));
            }
        }
        Ok(None)
    }

    pub async fn trace(&self, caller: &Caller, request: TraceRequest) -> Result<TraceResponse> {
        let (mut next, mut trace) =
            (Some(RecordRef { stream: request.stream, seq: request.seq }), TraceResponse::default());
        while let Some(RecordRef { stream, seq }) = next {
            if trace.events.len() == MOST_LINES as usize {
                return Ok(TraceResponse { cut_short: format!("it goes on at {stream} {seq}"), ..trace });
            }
            let step = async {
                let stream = stream.parse()?;
                let found = self
                    .records_until(&stream, self.visible_seq(caller, &stream, seq).await?, 1)
                    .await?
                    .pop();
                let record =
                    found.ok_or_else(|| Error::new(Reason::NotFound, format!("{stream} has no records")))?;
                Ok::<_, Error>((history::line(&stream, &record), self.cause_of(&stream, &record).await?))
            };
            match step.await {
                Ok((line, cause)) => {
                    trace.events.push(line);
                    next = cause;
                }
                Err(error) if trace.events.is_empty() || error.is_transient() => return Err(error),
                Err(error) => return Ok(TraceResponse { cut_short: error.message, ..trace }),
            }
        }
        Ok(trace)
    }
}
