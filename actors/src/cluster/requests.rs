//! Answering what another node asks. Each request is defined beside the code that sends it.

use std::sync::Arc;

use bytes::Bytes;
use runstead_engine::{
    Cluster, Forward, Hub,
    cluster::{Header, NodeRequest, decode, encode_answer, other_version},
};
use runstead_proto::{Result, StreamName};
use runstead_views::{CatchUp, Listings};

use crate::{
    admin::{Purge, Purger},
    connections::Nudge,
    dispatch::{Dispatcher, ListWorkers},
    kinds::Kinds,
    servers::{Apps, CallTool, CreateAccounts, ListConnectors, ReadAccount, RefreshTools, Servers},
    settings::{SettingsService, TakeSettings},
};

pub struct NodeService {
    pub(crate) cluster: Cluster,
    pub(crate) hub: Hub,
    pub(crate) kinds: Kinds,
    pub(crate) settings: SettingsService,
    pub(crate) listings: Listings,
    pub(crate) purger: Purger,
    pub(crate) dispatcher: Arc<Dispatcher>,
    pub(crate) servers: Arc<Servers>,
    pub(crate) apps: Apps,
}

fn reply<R: NodeRequest>(answer: R::Answer) -> Bytes {
    encode_answer(Ok(Some(answer)))
}

impl NodeService {
    /// A request acts as any caller that it names, so it must come from another node.
    pub async fn answer(&self, request: &[u8]) -> Bytes {
        self.try_to_answer(request).await.unwrap_or_else(|error| encode_answer::<()>(Err(error)))
    }

    async fn try_to_answer(&self, request: &[u8]) -> Result<Bytes> {
        let (Header { name, stream, settings_seq }, body) = Header::split(request)?;
        if settings_seq > self.settings.in_force.borrow().seq {
            self.settings.refresh().await?;
        }
        if stream.as_ref().is_some_and(|stream| !self.cluster.owns(stream)) {
            return Ok(encode_answer::<()>(Ok(None)));
        }
        match name.as_str() {
            TakeSettings::NAME => Ok(reply::<TakeSettings>(())),
            ListWorkers::NAME => Ok(reply::<ListWorkers>(self.dispatcher.own_workers())),
            CatchUp::NAME => {
                self.listings.catch_up().await?;
                Ok(reply::<CatchUp>(self.listings.position()))
            }
            name => self.answer_as_owner(name, stream.ok_or_else(other_version)?.parse()?, body).await,
        }
    }

    async fn answer_as_owner(&self, name: &str, stream: StreamName, body: &[u8]) -> Result<Bytes> {
        Ok(match name {
            Forward::NAME => {
                reply::<Forward>(self.kinds.of(stream.kind()).take_forwarded(&stream, decode(body)?).await?)
            }
            Purge::NAME => reply::<Purge>(self.purger.purge(stream).await?),
            Nudge::NAME => {
                self.hub.nudge(&stream);
                reply::<Nudge>(())
            }
            CallTool::NAME => reply::<CallTool>(self.servers.call_tool(&stream, decode(body)?).await?),
            RefreshTools::NAME => {
                self.servers.refresh_tools(&stream, decode(body)?).await?;
                reply::<RefreshTools>(())
            }
            ListConnectors::NAME => reply::<ListConnectors>(self.servers.list_connectors(&stream).await?),
            CreateAccounts::NAME => {
                reply::<CreateAccounts>(self.apps.create_accounts(&stream, decode(body)?).await?)
            }
            ReadAccount::NAME => {
                self.apps.read_account(&stream, decode(body)?).await?;
                reply::<ReadAccount>(())
            }
            _ => return Err(other_version()),
        })
    }
}
