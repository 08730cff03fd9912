//! What one node asks of another.

use borsh::{BorshDeserialize, BorshSerialize};
use bytes::Bytes;
use runstead_proto::{Result, StreamName, v1::*};
use runstead_store::Node;

use crate::{Runtime, effects::with_kind};

/// Raise it when an errand, or any kind's `Command`, changes other than by a new last variant. Nodes
/// that differ in it refuse each other.
const WIRE_VERSION: u32 = 1;

/// Each but the last two is for the owner of one stream.
#[derive(BorshSerialize, BorshDeserialize)]
pub enum Errand {
    Commands(Vec<Bytes>),
    Purge,
    Nudge,
    CatchUpCatalog,
    CallTool {
        server: Box<Server>,
        own_name: String,
        arguments_json: String,
    },
    RefreshTools(Box<Server>),
    ListConnectors,
    Mint {
        source: StreamName,
        targets: Vec<Target>,
    },
    ReadAccount {
        source: StreamName,
        connection: Box<Connection>,
        target: Box<Target>,
    },
    ListWorkers,
    /// Every errand brings the settings up to date, and this one does no more.
    TakeSettings,
}

#[derive(BorshSerialize, BorshDeserialize)]
struct Envelope {
    stream: Option<String>,
    settings_seq: u64,
    errand: Errand,
}

pub fn encode(value: &impl BorshSerialize) -> Bytes {
    borsh::to_vec(value).unwrap_or_default().into()
}

pub fn decode<T: BorshDeserialize>(bytes: &[u8]) -> Result<T> {
    borsh::from_slice(bytes).map_err(|_| other_version())
}

fn other_version() -> Error {
    Error::new(
        Reason::Unavailable,
        "two nodes do not understand each other; run one version of runstead on all",
    )
}

fn answer(outcome: Result<impl BorshSerialize>) -> Bytes {
    encode(&outcome.map(Some))
}

impl Runtime {
    /// `None` if the node does not own the stream, and so did nothing.
    pub(super) async fn send_errand<T: BorshDeserialize>(
        &self,
        node: &Node,
        stream: Option<&str>,
        errand: Errand,
    ) -> Result<Option<T>> {
        let envelope =
            Envelope { stream: stream.map(str::to_owned), settings_seq: self.settings_seq(), errand };
        self.metrics.errands.inc();
        let peers = self.peers.as_ref().ok_or_else(|| super::unanswered(node))?;
        decode(&peers.send(node, encode(&(WIRE_VERSION, envelope))).await?)?
    }

    /// It acts as any caller that it names, so it must come from another node.
    pub async fn run_errand(&self, errand: Bytes) -> Bytes {
        self.open_errand(errand).await.unwrap_or_else(|error| answer(Err::<(), _>(error)))
    }

    async fn open_errand(&self, bytes: Bytes) -> Result<Bytes> {
        let envelope = bytes.strip_prefix(&WIRE_VERSION.to_le_bytes()).ok_or_else(other_version)?;
        let Envelope { stream, settings_seq, errand } = decode(envelope)?;
        if settings_seq > self.settings_seq() {
            self.refresh_settings().await?;
        }
        if stream.as_ref().is_some_and(|stream| !self.owns(stream)) {
            return Ok(encode(&Result::<Option<()>>::Ok(None)));
        }
        let stream = stream.unwrap_or_default().parse::<StreamName>();
        Ok(match errand {
            Errand::Commands(parcels) => {
                let stream = stream?;
                with_kind!(stream, K => answer(self.take_forwarded::<K>(&stream, parcels).await))
            }
            Errand::Purge => answer(self.purge(stream?.as_str()).await),
            Errand::Nudge => answer(stream.map(|stream| self.hub.nudge(&stream))),
            Errand::CatchUpCatalog => {
                answer(self.catalog.catch_up("").await.map(|()| self.catalog.position()))
            }
            Errand::CallTool { server, own_name, arguments_json } => {
                answer(self.call_on_station(&stream?, &server, &own_name, &arguments_json).await)
            }
            Errand::RefreshTools(server) => answer(self.refresh_tools(&stream?, &server).await),
            Errand::ListConnectors => answer(self.connectors_of(&stream?).await),
            Errand::Mint { source, targets } => answer(self.mint(&source, &stream?, &targets).await),
            Errand::ReadAccount { source, connection, target } => {
                answer(self.read_account(&source, &connection, &target).await)
            }
            Errand::ListWorkers => answer(Ok(Vec::from_iter(self.roster.lock().describe()))),
            Errand::TakeSettings => answer(Ok(())),
        })
    }
}
