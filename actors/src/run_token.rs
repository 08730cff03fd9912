//! Run tokens. Each is derived from its run, so none is stored and an assignment can be sent again.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use hmac::{Hmac, Mac};
use prost::Message;
use runstead_domain::RunScope;
use runstead_proto::v1::{Lease, Task, TaskRef};
use runstead_store::LogId;
use sha2::Sha256;

const PREFIX: &str = "rsr_";

/// The signed content of a token, which identifies one run of a task.
#[derive(Message)]
struct Claims {
    #[prost(message, optional, tag = "1")]
    task: Option<TaskRef>,
    #[prost(uint64, tag = "2")]
    lease_id: u64,
    #[prost(string, tag = "3")]
    profile: String,
}

pub fn scope(board_id: &str, task: &Task, lease: &Lease) -> RunScope {
    RunScope {
        task: TaskRef { board: board_id.to_owned(), id: task.id.clone(), tenant: task.tenant.clone() },
        lease_id: lease.id,
        profile: lease.run.as_ref().map_or(&task.assignee, |run| &run.profile).clone(),
    }
}

/// Signs and verifies run tokens with HMAC.
#[derive(Clone)]
pub struct Signer(Hmac<Sha256>);

impl Signer {
    /// The log's id is part of every signature. A restored log can reuse a lease's id for another run, so
    /// tokens from before the restore must not be valid.
    pub fn new(secret_key: &[u8; 32], log: LogId) -> Self {
        let mac = Hmac::new_from_slice(secret_key).expect("HMAC takes a key of any size");
        Self(
            Mac::chain_update(mac, b"run token")
                .chain_update(log.origin)
                .chain_update(log.incarnation.to_be_bytes()),
        )
    }

    pub fn sign(&self, run: &RunScope) -> String {
        let claims =
            Claims { task: Some(run.task.clone()), lease_id: run.lease_id, profile: run.profile.clone() };
        let claims = claims.encode_to_vec();
        let signature = self.0.clone().chain_update(&claims).finalize().into_bytes();
        format!("{PREFIX}{}", BASE64.encode([&claims[..], &signature].concat()))
    }

    /// Verifies a token, and returns the run that it was made for. That run may have ended.
    pub fn open(&self, token: &str) -> Option<RunScope> {
        let bytes = BASE64.decode(token.strip_prefix(PREFIX)?).ok()?;
        let (claims, signature) = bytes.split_last_chunk::<32>()?;
        self.0.clone().chain_update(claims).verify_slice(signature).ok()?;
        let Claims { task, lease_id, profile } = Claims::decode(claims).ok()?;
        Some(RunScope { task: task?, lease_id, profile })
    }
}
