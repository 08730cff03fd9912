//! Sends a file that Runstead itself exported, record for record, so that the stream is restored exactly.

use prost::Message as _;
use runstead_client::{Client, Result, v1::*};
use runstead_proto::limits::{BATCH_ITEMS, MIB};

use super::{Outcome, profiles::Profiles};
use crate::{Report, export::Line};

const BATCH_BYTES: usize = 4 * MIB;

/// Takes the lines of a file, which can hold several exports end to end.
#[derive(Default)]
pub struct ExportSender {
    current: Option<Export>,
}

/// The export of one stream.
#[derive(Default)]
struct Export {
    stream: String,
    profile: String,
    /// How many records the header announces.
    record_count: u64,
    /// The `seq` of the last record that was read.
    last_seq: u64,
    /// The records that were read and are not yet sent.
    batch: Vec<Record>,
    batch_bytes: usize,
    /// After an error the rest of this export is skipped, because a stream cannot have gaps.
    outcome: Outcome,
}

/// Whether a further call will bring more records of the same stream. The gateway is told which.
enum NextCall {
    Follows,
    None,
}

impl ExportSender {
    pub async fn add(
        &mut self,
        client: &Client,
        profiles: &mut Profiles<'_>,
        location: String,
        line: Line,
        report: &mut Report,
    ) -> Result<()> {
        match (line, &mut self.current) {
            (Line::Header { stream, profile, record_count }, _) => {
                self.finish(client, report).await?;
                let error = profiles.ensure(&profile).await.err();
                let outcome = Outcome { location, error, ..Outcome::default() };
                self.current = Some(Export { stream, profile, record_count, outcome, ..Export::default() });
            }
            (_, Some(export)) if export.outcome.error.is_some() => {}
            (Line::Blob(data), Some(export)) => {
                let scope = blob_scope::Kind::Profile(export.profile.clone());
                export.outcome.error = client.put_blob(scope, data).await.err();
            }
            (Line::Record(record), Some(export)) => {
                export.outcome.error = export.add(client, record).await.err()
            }
            (_, None) => {
                let error = Error::invalid("this export lacks its first line, so none of it can be imported");
                self.current =
                    Some(Export { outcome: Outcome::failed(location, error), ..Export::default() });
            }
        }
        Ok(())
    }

    /// Ends the current export: it sends the complete commits that are left, and adds the outcome to the
    /// report.
    pub async fn finish(&mut self, client: &Client, report: &mut Report) -> Result<()> {
        let Some(mut export) = self.current.take() else { return Ok(()) };
        // The first error is the one that is reported.
        if let Some(last) = export.last_commit_end()
            && let Err(error) = export.send(client, last + 1, NextCall::None).await
        {
            export.outcome.error.get_or_insert(error);
        }
        if export.last_seq < export.record_count && export.outcome.error.is_none() {
            export.outcome.error = Some(export.missing_record());
        }
        report.add(export.outcome)
    }
}

impl Export {
    fn missing_record(&self) -> Error {
        Error::invalid(format!(
            "the export of {} lacks record {} of {}, so it is imported only up to there",
            self.stream,
            self.last_seq + 1,
            self.record_count
        ))
    }

    /// The index of the batch's last record that ends a commit.
    fn last_commit_end(&self) -> Option<usize> {
        self.batch.iter().rposition(|record| record.ends_commit)
    }

    async fn add(&mut self, client: &Client, record: Record) -> Result<()> {
        if record.seq != self.last_seq + 1 {
            return Err(self.missing_record());
        }
        if self.batch.len() == BATCH_ITEMS || self.batch_bytes >= BATCH_BYTES {
            // The last record that ends a commit stays in the batch. If the file turns out to be cut short,
            // `finish` then still has a record for the final call.
            let count = match self.last_commit_end() {
                Some(index) if index > 0 => index,
                _ => self.batch.len(),
            };
            self.send(client, count, NextCall::Follows).await?;
        }
        self.last_seq = record.seq;
        self.batch_bytes += record.encoded_len();
        self.batch.push(record);
        Ok(())
    }

    /// Sends the first `count` records of the batch.
    async fn send(&mut self, client: &Client, count: usize, next_call: NextCall) -> Result<()> {
        let more = matches!(next_call, NextCall::Follows);
        let records: Vec<_> = self.batch.drain(..count).collect();
        self.batch_bytes = self.batch.iter().map(Record::encoded_len).sum();
        let is_message: Vec<_> =
            records.iter().map(|record| record.clone().into_message().is_some()).collect();
        let starts_stream = records.first().is_some_and(|record| record.seq == 1);
        let response =
            client.call(ImportRecordsRequest { stream: self.stream.clone(), records, more }).await?;

        // The gateway skips the records that it has already, so those that it added are the last ones.
        let added_count = response.added_count as usize;
        let first_added = count.saturating_sub(added_count);
        let count_messages = |flags: &[bool]| flags.iter().filter(|flag| **flag).count() as u64;
        self.outcome.is_new |= starts_stream && added_count == count;
        self.outcome.message_count += count_messages(&is_message);
        self.outcome.new_message_count += count_messages(&is_message[first_added..]);
        Ok(())
    }
}
