//! What the owner does to the store as a whole: purge, back up, and import records.

use std::{collections::HashSet, sync::Arc};

use bytes::Bytes;
use futures::{TryStreamExt, stream::BoxStream};
use prost::Message as _;
use runstead_domain::{Caller, session, session::SessionState, settings, workflow::WorkflowState};
use runstead_proto::{
    DEFAULT_BOARD, Result, StreamName, is_system_board,
    limits::{BATCH_ITEMS, MIB},
    time,
    v1::{session_event::Kind as Happened, *},
};
use runstead_store::Damage;
use tokio::sync::mpsc;

use crate::{
    At, Hosted, Identity, Request, Runtime, actor::Mail, blobs, cluster::Errand, effects::with_kind,
    error::stored, host::Action,
};

/// The bytes of a backup file, and then what is wrong with it. It needs no runtime, so it also works with
/// no gateway.
///
/// A store can lose records and still read without an error. So it is verified once it is copied.
pub fn backup(log: Arc<dyn runstead_store::Log>) -> BoxStream<'static, Result<BackupResponse>> {
    let (sender, mut chunks) = mpsc::channel(4);
    let source = log.clone();
    let backup = tokio::spawn(async move { source.backup(sender).await });
    Box::pin(async_stream::try_stream! {
        while let Some(data) = chunks.recv().await {
            yield BackupResponse { data, problems: Vec::new() };
        }
        let losses = backup.await.map_err(|_| crate::error::stopping())?.map_err(stored)?;
        let mut named = HashSet::new();
        let mut reports = crate::verify(log);
        while let Some(VerifyResponse { problems, .. }) = reports.try_next().await? {
            named.extend(problems.iter().map(|problem| problem.stream.clone()));
            if !problems.is_empty() {
                yield BackupResponse { data: Bytes::new(), problems };
            }
        }
        for Damage { stream, message } in losses {
            if named.insert(stream.clone()) {
                yield BackupResponse { data: Bytes::new(), problems: vec![Problem { stream, seq: 0, message }] };
            }
        }
        if !named.is_empty() {
            Err(Error::new(Reason::Corrupt, "the store is damaged, so the backup has only what could be read"))?;
        }
    })
}

pub fn can_be_purged(stream: &StreamName) -> bool {
    let is_lasting_board =
        stream.is_board() && (stream.id() == DEFAULT_BOARD || is_system_board(stream.id()));
    !(is_lasting_board || stream.is_server() || *stream == StreamName::settings())
}

impl Runtime {
    /// On return the stream is gone from listings and search too.
    pub async fn purge(&self, name: &str) -> Result<PurgeResponse> {
        let stream: StreamName = name.parse()?;
        if stream.is_server() {
            return Err(Error::invalid(format!(
                "{stream} cannot be purged; `runstead connect disconnect` forgets its setup and secrets"
            )));
        }
        if !can_be_purged(&stream) {
            return Err(Error::invalid(format!("{stream} must always exist, so it cannot be purged"))
                .with_value(stream));
        }
        if let Some(purged) = self.elsewhere(stream.as_str(), || Errand::Purge).await? {
            return self.index.catch_up(&*self.log, "").await.map(|()| purged);
        }
        if self.log.head(stream.as_str()).await == Ok(0) && !self.has_lost(&stream).await? {
            return Err(Error::not_found(stream.kind(), stream.id()));
        }
        self.require_at_rest(&stream).await?;
        self.catalog.catch_up("").await?;
        if let Some(fork) = self.catalog.copying_child(stream.id()).await?.filter(|_| stream.is_session()) {
            let message = format!("{stream} is being copied into its fork {fork}; try again shortly");
            return Err(Error::new(Reason::Unavailable, message));
        }
        // In a task of its own, so that a caller who hangs up cannot stop it half way.
        let (runtime, (sender, receiver)) = (self.clone(), tokio::sync::oneshot::channel());
        self.spawn(async move {
            let purged = runtime.log.purge(stream.as_str()).await;
            with_kind!(stream, K => {
                K::registry(&runtime).send_if_loaded(&stream, Mail::Forget);
                if let Some(observe) = K::OBSERVER.filter(|_| purged.is_ok()) {
                    observe(&runtime, &stream, At::default());
                }
            });
            runtime.hub.nudge(&stream);
            drop(sender.send(purged));
        });
        let purged = receiver.await.map_err(|_| crate::error::stopping())?.map_err(stored)?;
        self.catalog.catch_up("").await?;
        self.index.catch_up(&*self.log, "").await?;
        Ok(PurgeResponse { record_count: purged.record_count, blob_count: purged.blob_count })
    }

    /// Whether it had records, and damage has taken them all.
    async fn has_lost(&self, stream: &StreamName) -> Result<bool> {
        Ok(self.log.scrub().await.map_err(stored)?.iter().any(|damage| damage.stream == stream.as_str()))
    }

    /// A run's tasks would go on without it.
    async fn require_at_rest(&self, stream: &StreamName) -> Result<()> {
        if stream.is_workflow()
            && self.latest::<WorkflowState>(stream).await.is_ok_and(|at| !at.state.is_at_rest())
        {
            let message = format!("{stream} is under way; `runstead workflow stop {}` ends it", stream.id());
            return Err(Error::new(Reason::WrongState, message));
        }
        Ok(())
    }

    pub fn backup(&self) -> BoxStream<'static, Result<BackupResponse>> {
        backup(self.log.clone())
    }

    pub fn verify(&self) -> BoxStream<'static, Result<VerifyResponse>> {
        crate::verify(self.log.clone())
    }

    pub async fn import_records(
        &self,
        caller: Arc<Caller>,
        request: ImportRecordsRequest,
    ) -> Result<ImportRecordsResponse> {
        let (stream, size_bytes) = (request.stream.parse::<StreamName>()?, request.encoded_len());
        if !stream.is_session() {
            return Err(Error::invalid(format!("{stream} cannot be imported")).with_value(stream));
        }
        let ImportRecordsRequest { mut records, more, .. } = request;
        if records.len() > BATCH_ITEMS {
            return Err(Error::new(Reason::TooLarge, format!("a batch takes at most {BATCH_ITEMS} records")));
        }
        let Some(last_seq) = records.last().filter(|last| more || last.ends_commit).map(|last| last.seq)
        else {
            return Err(Error::invalid("the export ends in the middle of a commit; it may be cut short"));
        };
        let at = self.latest::<SessionState>(&stream).await?;
        let known_count = records.iter().take_while(|record| record.seq <= at.seq).count();
        self.require_same(&stream, records.drain(..known_count).as_slice()).await?;
        self.require_prerequisites(&caller, &at.state, &records).await?;
        let added_count = records.len() as u64;
        // An older export must not finish the import of a newer one.
        let action = Action::Import(records, more || last_seq < at.seq);
        let import = Request::<SessionState> {
            action,
            identity: Identity::None,
            expected_seq: (added_count > 0).then_some(at.seq),
        };
        let reply = self.run(&stream, caller, import, size_bytes).await?;
        Ok(ImportRecordsResponse { receipt: Some(self.receipt(&stream, &reply)), added_count })
    }

    async fn require_same(&self, stream: &StreamName, known: &[Record]) -> Result<()> {
        let mut fetched = Vec::new().into_iter();
        for record in known {
            if fetched.len() == 0 {
                fetched = self
                    .log
                    .read(stream.as_str(), record.seq.saturating_sub(1), MIB)
                    .await
                    .map_err(stored)?
                    .into_iter();
            }
            let own = fetched.next().and_then(|bytes| Record::decode(bytes).ok()).unwrap_or_default();
            if (own.seq, own.time, &own.event) != (record.seq, record.time, &record.event) {
                let message = format!(
                    "{stream} already has a different record {}; the two have gone separate ways",
                    record.seq
                );
                return Err(Error::new(Reason::AlreadyExists, message).with_value(record.seq));
            }
        }
        Ok(())
    }

    async fn require_prerequisites(
        &self,
        caller: &Caller,
        state: &SessionState,
        records: &[Record],
    ) -> Result<()> {
        let created = match records.first().and_then(|record| session::happened(record.event.as_ref()?)) {
            Some(Happened::Created(created)) => created.session.as_ref(),
            _ => None,
        };
        let profile = &created.unwrap_or(state.session()).profile;
        if created.is_some() {
            self.settings().profile(caller, profile)?;
        }
        for record in records {
            let refused =
                |cause: &str| Error::invalid(format!("record {} {cause}", record.seq)).with_value(record.seq);
            if !record.time.is_some_and(time::is_valid) {
                return Err(refused("has no valid time"));
            }
            for blob in record.blobs() {
                let found = blobs::require(&*self.log, &settings::blob_scope(profile), &blob.sha256).await;
                found
                    .map_err(|error| Error { message: format!("record {}: {error}", record.seq), ..error })?;
            }
        }
        Ok(())
    }
}
