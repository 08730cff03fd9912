//! Taking in the records of a session that another Runstead exported. Records that are there already are
//! compared and passed over, so an import can be repeated.

use std::sync::Arc;

use prost::Message as _;
use runstead_domain::{
    Caller,
    session::{self, SessionState},
    settings,
};
use runstead_engine::{
    Identity, Request, blobs,
    error::{corrupt_record, stored},
    host::Action,
};
use runstead_proto::{
    Result, StreamName,
    limits::{BATCH_ITEMS, MIB},
    time,
    v1::{session_event::Kind as Happened, *},
};

use super::AdminService;

impl AdminService {
    pub async fn import_records(
        &self,
        caller: &Arc<Caller>,
        request: ImportRecordsRequest,
    ) -> Result<ImportRecordsResponse> {
        let stream: StreamName = request.stream.parse()?;
        if !stream.is_session() {
            return Err(Error::invalid(format!("{stream} cannot be imported")).with_value(stream));
        }
        let size_bytes = request.encoded_len();
        let ImportRecordsRequest { mut records, more, .. } = request;
        if records.len() > BATCH_ITEMS {
            return Err(Error::new(Reason::TooLarge, format!("a batch takes at most {BATCH_ITEMS} records")));
        }
        let last_seq = match records.last() {
            Some(last) if more || last.ends_commit => last.seq,
            _ => {
                return Err(Error::invalid("the export ends in the middle of a commit; it may be cut short"));
            }
        };

        let at = self.sessions.latest(&stream).await?;
        let known_count = records.iter().take_while(|record| record.seq <= at.seq).count();
        let new_records = records.split_off(known_count);
        self.require_same(&stream, &records).await?;
        self.require_profile_and_blobs(caller, &at.state, &new_records).await?;

        let added_count = new_records.len() as u64;
        // An older export must not finish the import of a newer one.
        let has_more = more || last_seq < at.seq;
        let mut import = Request::of(Action::Import { records: new_records, has_more }, Identity::None);
        if added_count > 0 {
            import.expected_seq = Some(at.seq);
        }
        let reply = self.sessions.run(&stream, caller, import, size_bytes).await?;
        Ok(ImportRecordsResponse { receipt: Some(self.sessions.receipt(&stream, &reply)), added_count })
    }

    async fn require_same(&self, stream: &StreamName, known: &[Record]) -> Result<()> {
        let mut fetched = Vec::new().into_iter();
        for record in known {
            if fetched.len() == 0 {
                let page = self.log.read(stream.as_str(), record.seq.saturating_sub(1), MIB).await;
                fetched = page.map_err(stored)?.into_iter();
            }
            let own = fetched.next().map(Record::decode).transpose();
            let own = own.map_err(|cause| corrupt_record(stream, record.seq, cause))?;
            let is_same = own.is_some_and(|own| {
                own.seq == record.seq && own.time == record.time && own.event == record.event
            });
            if !is_same {
                let message = format!(
                    "{stream} already has a different record {}; the two have gone separate ways",
                    record.seq
                );
                return Err(Error::new(Reason::AlreadyExists, message).with_value(record.seq));
            }
        }
        Ok(())
    }

    async fn require_profile_and_blobs(
        &self,
        caller: &Caller,
        state: &SessionState,
        records: &[Record],
    ) -> Result<()> {
        let mut profile = &state.session().profile;
        if let Some(session) = records.first().and_then(created_session) {
            profile = &session.profile;
            self.settings.get().profile(caller, profile)?;
        }
        let scope = settings::blob_scope(profile);
        for record in records {
            if !record.time.is_some_and(time::is_valid) {
                return Err(
                    Error::invalid(format!("record {} has no valid time", record.seq)).with_value(record.seq)
                );
            }
            for blob in record.blobs() {
                let found = blobs::require(&*self.log, &scope, &blob.sha256).await;
                found
                    .map_err(|error| Error { message: format!("record {}: {error}", record.seq), ..error })?;
            }
        }
        Ok(())
    }
}

fn created_session(record: &Record) -> Option<&Session> {
    match session::happened(record.event.as_ref()?)? {
        Happened::Created(created) => created.session.as_ref(),
        _ => None,
    }
}
