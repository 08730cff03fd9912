//! What can be done with a stream whose kind is known only at run time.

use async_trait::async_trait;
use futures::stream::BoxStream;
use runstead_domain::{Caller, Kind};
use runstead_proto::{
    Result, StreamName,
    v1::{GetResponse, SubscribeResponse, subscription::Start},
};

use super::{Actors, At, Forward, actor::Mail, forwarding::Outcomes};

/// The operations of [`Actors`] that do not depend on the kind, as a trait object.
#[async_trait]
pub trait AnyActors: Send + Sync {
    fn is_loaded(&self, stream: &StreamName) -> bool;

    /// Loads the stream's actor, which then does whatever is due.
    fn wake(&self, stream: &StreamName);

    /// Has each loaded actor check whether this node still owns its stream.
    fn wake_loaded(&self);

    /// Makes the actor read its stream again, after an attempt to purge that.
    fn reload(&self, stream: &StreamName, is_purged: bool);

    /// Drops the cached states of other nodes' streams that have not been read lately.
    fn forget_idle_mirrors(&self);

    /// The stream's last `seq`, if the caller may read it.
    async fn head(&self, stream: &StreamName, caller: &Caller) -> Result<u64>;

    /// The scope of the stream's blobs, if the caller may read it.
    async fn blob_scope(&self, stream: &StreamName, caller: &Caller) -> Result<String>;

    /// The stream's rows at `at_seq` or now, in pages.
    async fn snapshot(
        &self,
        stream: &StreamName,
        caller: &Caller,
        at_seq: Option<u64>,
    ) -> Result<Vec<GetResponse>>;

    /// Checks the subscription first, so that a bad one fails before anything is sent.
    async fn subscribe(
        &self,
        stream: StreamName,
        caller: &Caller,
        start: Option<Start>,
        follow: bool,
    ) -> Result<BoxStream<'static, Result<SubscribeResponse>>>;

    /// Runs the commands that another node has sent for a stream of this one's.
    async fn take_forwarded(&self, stream: &StreamName, request: Forward) -> Result<Outcomes>;
}

#[async_trait]
impl<K: Kind> AnyActors for Actors<K> {
    fn is_loaded(&self, stream: &StreamName) -> bool {
        self.0.registry.is_loaded(stream)
    }

    fn wake(&self, stream: &StreamName) {
        self.send(stream, Mail::Wake);
    }

    fn wake_loaded(&self) {
        self.0.registry.wake_all();
    }

    fn reload(&self, stream: &StreamName, is_purged: bool) {
        self.0.registry.send_if_loaded(stream, Mail::Reload);
        if is_purged {
            self.show_observer(stream, At::default());
        }
        self.engine().hub.nudge(stream);
    }

    fn forget_idle_mirrors(&self) {
        self.0.mirrors.forget_idle(self.engine().idle_after);
    }

    async fn head(&self, stream: &StreamName, caller: &Caller) -> Result<u64> {
        Ok(self.visible(stream, caller).await?.seq)
    }

    async fn blob_scope(&self, stream: &StreamName, caller: &Caller) -> Result<String> {
        Ok(self.visible(stream, caller).await?.state.blob_scope())
    }

    async fn snapshot(
        &self,
        stream: &StreamName,
        caller: &Caller,
        at_seq: Option<u64>,
    ) -> Result<Vec<GetResponse>> {
        let at = self.visible_at(stream, caller, at_seq).await?;
        self.snapshot_pages(stream, at).await
    }

    async fn subscribe(
        &self,
        stream: StreamName,
        caller: &Caller,
        start: Option<Start>,
        follow: bool,
    ) -> Result<BoxStream<'static, Result<SubscribeResponse>>> {
        self.open_subscription(stream, caller, start, follow).await
    }

    async fn take_forwarded(&self, stream: &StreamName, request: Forward) -> Result<Outcomes> {
        self.run_forwarded(stream, request).await
    }
}
