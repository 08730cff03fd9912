//! Sending Runstead's own export, record for record.

use prost::Message as _;
use runstead_client::{Client, Result, v1::*};
use runstead_proto::limits::{BATCH_ITEMS, MIB};

use super::{Outcome, Profiles};
use crate::{Report, export::Line};

const BATCH_BYTES: usize = 4 * MIB;

/// The export that is being read, if any. A file can hold several, end to end.
#[derive(Default)]
pub struct Export(Option<Stream>);

#[derive(Default)]
struct Stream {
    name: String,
    profile: String,
    record_count: u64,
    last_seq: u64,
    batch: Vec<Record>,
    batch_bytes: usize,
    /// After an error, the rest of this export is passed over: records cannot have gaps.
    outcome: Outcome,
}

impl Export {
    pub async fn take(
        &mut self,
        client: &Client,
        profiles: &mut Profiles<'_>,
        place: String,
        line: Line,
        report: &mut Report,
    ) -> Result<()> {
        match (line, &mut self.0) {
            (Line::Header { stream, profile, record_count }, _) => {
                self.finish(client, report).await?;
                let outcome =
                    Outcome { place, error: profiles.ensure(&profile).await.err(), ..Outcome::default() };
                self.0 = Some(Stream { name: stream, profile, record_count, outcome, ..Stream::default() });
            }
            (_, Some(stream)) if stream.outcome.error.is_some() => {}
            (Line::Blob(data), Some(stream)) => {
                stream.outcome.error =
                    client.put_blob(blob_scope::Kind::Profile(stream.profile.clone()), data).await.err();
            }
            (Line::Record(record), Some(stream)) => {
                stream.outcome.error = stream.add(client, record).await.err()
            }
            (_, None) => {
                let error =
                    Some(Error::invalid("this export lacks its first line, so none of it can be imported"));
                let outcome = Outcome { place, error, ..Outcome::default() };
                self.0 = Some(Stream { outcome, ..Stream::default() });
            }
        }
        Ok(())
    }

    /// Sends the whole commits that are left.
    pub async fn finish(&mut self, client: &Client, report: &mut Report) -> Result<()> {
        let Some(mut stream) = self.0.take() else { return Ok(()) };
        let whole_count =
            stream.batch.iter().rposition(|record| record.ends_commit).map_or(0, |index| index + 1);
        let sent = if whole_count > 0 { stream.send(client, whole_count, false).await } else { Ok(()) };
        let cut_short = (stream.last_seq < stream.record_count).then(|| stream.gap());
        stream.outcome.error = stream.outcome.error.or(sent.err()).or(cut_short);
        report.add(stream.outcome)
    }
}

impl Stream {
    fn gap(&self) -> Error {
        let (name, missing, count) = (&self.name, self.last_seq + 1, self.record_count);
        Error::invalid(format!(
            "the export of {name} lacks record {missing} of {count}, so it is imported only up to there"
        ))
    }

    async fn add(&mut self, client: &Client, record: Record) -> Result<()> {
        if record.seq != self.last_seq + 1 {
            return Err(self.gap());
        }
        if self.batch.len() == BATCH_ITEMS || self.batch_bytes >= BATCH_BYTES {
            // The end of a commit stays behind, so that there is always a record to finish with.
            let kept_from =
                self.batch.iter().rposition(|record| record.ends_commit).filter(|index| *index > 0);
            self.send(client, kept_from.unwrap_or(self.batch.len()), true).await?;
        }
        self.last_seq = record.seq;
        self.batch_bytes += record.encoded_len();
        self.batch.push(record);
        Ok(())
    }

    async fn send(&mut self, client: &Client, count: usize, more: bool) -> Result<()> {
        let records: Vec<_> = self.batch.drain(..count).collect();
        self.batch_bytes = self.batch.iter().map(Record::encoded_len).sum();
        let adds_message: Vec<_> =
            records.iter().map(|record| record.clone().into_message().is_some()).collect();
        let starts_stream = records.first().is_some_and(|record| record.seq == 1);
        let added_count =
            client.call(ImportRecordsRequest { stream: self.name.clone(), records, more }).await?.added_count
                as usize;
        let messages_in = |flags: &[bool]| flags.iter().filter(|flag| **flag).count() as u64;
        self.outcome.is_new |= starts_stream && added_count == count;
        self.outcome.message_count += messages_in(&adds_message);
        self.outcome.new_message_count += messages_in(&adds_message[count.saturating_sub(added_count)..]);
        Ok(())
    }
}
