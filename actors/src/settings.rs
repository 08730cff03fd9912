//! Profiles, tokens and configuration. They are one stream, and every node keeps its state at hand.

use std::{collections::BTreeMap, ops::Bound, sync::Arc, time::Duration};

use borsh::{BorshDeserialize, BorshSerialize};
use runstead_domain::{
    Caller,
    settings::{Command, Settings},
};
use runstead_engine::{
    Actors, At, Cluster, Reply, Request, Resolved,
    cluster::NodeRequest,
    error::{report, stored},
};
use runstead_proto::{
    Command as ClientCommand, Result, StreamName,
    limits::{MIB, PAGE_BYTES},
    token,
    v1::*,
};
use runstead_store::Log;
use tokio::sync::watch;

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// Asks a node for nothing. Any request makes its receiver catch up with the sender's settings.
#[derive(BorshSerialize, BorshDeserialize)]
pub struct TakeSettings;

impl NodeRequest for TakeSettings {
    const NAME: &'static str = "take settings";
    type Answer = ();
}

#[derive(Clone)]
pub struct SettingsService {
    pub(crate) actors: Actors<Settings>,
    pub(crate) in_force: watch::Sender<At<Settings>>,
    pub(crate) cluster: Cluster,
    pub(crate) log: Arc<dyn Log>,
}

impl SettingsService {
    /// The durable settings.
    pub fn current(&self) -> Arc<Settings> {
        self.in_force.borrow().state.clone()
    }

    pub fn watch(&self) -> watch::Receiver<At<Settings>> {
        self.in_force.subscribe()
    }

    /// Runs a client's command. Its change is in force on return, on every node that answers.
    pub async fn send<C: ClientCommand>(
        &self,
        caller: &Arc<Caller>,
        request: C,
        into_command: impl FnOnce(C) -> Command,
    ) -> Result<C::Response> {
        let response = self.actors.command(&StreamName::settings(), caller, request, into_command).await?;
        self.put_in_force().await?;
        Ok(response)
    }

    /// The same, for a command that refers to other things.
    pub(crate) async fn send_resolving<C: ClientCommand, F: Future<Output = Result<Resolved<Settings>>>>(
        &self,
        caller: &Arc<Caller>,
        request: C,
        resolve: impl FnOnce(C) -> F,
    ) -> Result<C::Response> {
        let response =
            self.actors.resolving_command(&StreamName::settings(), caller, request, resolve).await?;
        self.put_in_force().await?;
        Ok(response)
    }

    /// The same, for a request of Runstead's own.
    pub(crate) async fn run_own(&self, request: Request<Settings>) -> Result<Reply> {
        let reply = self.actors.submit_own(&StreamName::settings(), vec![request]).last().await?;
        self.put_in_force().await?;
        Ok(reply)
    }

    async fn put_in_force(&self) -> Result<()> {
        self.refresh().await?;
        self.cluster.ask_others(&TakeSettings).await;
        Ok(())
    }

    /// Brings this node's copy up to the log.
    pub(crate) async fn refresh(&self) -> Result<()> {
        let latest = self.actors.latest(&StreamName::settings()).await?;
        self.in_force.send_if_modified(|known| {
            let is_newer = latest.seq > known.seq;
            if is_newer {
                *known = latest;
            }
            is_newer
        });
        Ok(())
    }

    /// Refreshes after each commit, which covers a change whose caller left before it was in force.
    pub(crate) async fn follow(self) {
        let mut commits = self.actors.listen(&StreamName::settings());
        loop {
            if let Err(error) = self.refresh().await {
                report("the settings cannot be read", &error);
                tokio::time::timeout(PAUSE_AFTER_FAILURE, commits.next()).await.ok();
                continue;
            }
            commits.next().await;
        }
    }

    /// Makes sure of the default profile, and that the owner's token has this secret.
    pub async fn install_owner(&self, secret_sha256: String) -> Result<()> {
        self.actors.run_own(&StreamName::settings(), Command::InstallOwner { secret_sha256 }).await?;
        self.refresh().await
    }

    /// Whether any token has or had this secret.
    pub async fn has_known_secret(&self, secret_sha256: &str) -> Result<bool> {
        let stream = StreamName::settings();
        let mut seq = 0;
        loop {
            let records = self.log.read(stream.as_str(), seq, MIB).await.map_err(stored)?;
            let is_found =
                records.iter().any(|record| String::from_utf8_lossy(record).contains(secret_sha256));
            if is_found || records.is_empty() {
                self.refresh().await?;
                return Ok(is_found);
            }
            seq += records.len() as u64;
        }
    }

    /// Creates a token. A secret that is generated here is not stored with the reply, so a retry's response
    /// lacks it.
    pub async fn create_token(
        &self,
        caller: &Arc<Caller>,
        request: CreateTokenRequest,
    ) -> Result<CreateTokenResponse> {
        if request.token.as_ref().is_none_or(|token| !token.secret_sha256.is_empty()) {
            return self.send(caller, request, Command::CreateToken).await;
        }
        let secret = new_secret()?;
        // The hash goes in after the command's identity is taken, so that a retry is recognised.
        let with_secret = |mut request: CreateTokenRequest| {
            if let Some(token) = &mut request.token {
                token.secret_sha256 = token::secret_sha256(&secret);
            }
            Command::CreateToken(request)
        };
        let mut response = self.send(caller, request, with_secret).await?;
        if response.receipt.as_ref().is_some_and(|receipt| !receipt.repeat) {
            response.secret = secret;
        }
        Ok(response)
    }

    pub async fn list_tokens(&self, _: &Caller, request: ListTokensRequest) -> Result<ListTokensResponse> {
        let (tokens, next_page_token) = page(self.current().tokens(), &request.page_token, |_| true);
        Ok(ListTokensResponse { tokens, next_page_token })
    }

    pub async fn list_profiles(
        &self,
        caller: &Caller,
        request: ListProfilesRequest,
    ) -> Result<ListProfilesResponse> {
        let (profiles, next_page_token) =
            page(self.current().profiles(), &request.page_token, |name| caller.sees(name));
        Ok(ListProfilesResponse { profiles, next_page_token })
    }

    pub async fn resolve_toolsets(
        &self,
        caller: &Caller,
        request: ResolveToolsetsRequest,
    ) -> Result<ResolveToolsetsResponse> {
        self.current().resolve_toolsets(caller, &request)
    }

    pub async fn list_config(&self, _: &Caller, _: ListConfigRequest) -> Result<ListConfigResponse> {
        Ok(ListConfigResponse { entries: self.current().config_entries() })
    }

    pub async fn preview_config(
        &self,
        _: &Caller,
        request: PreviewConfigRequest,
    ) -> Result<PreviewConfigResponse> {
        let at = self.actors.latest(&StreamName::settings()).await?;
        let [old_value, new_value] = at.state.preview(&request.key, request.value)?;
        Ok(PreviewConfigResponse { old_value, new_value, seq: at.seq })
    }
}

fn new_secret() -> Result<String> {
    let mut random = [0; 32];
    getrandom::fill(&mut random)
        .map_err(|cause| Error::new(Reason::Internal, format!("the system gave no randomness: {cause}")))?;
    Ok(token::secret(random))
}

/// The wanted items after the name `after`, and the name that the next page starts after.
fn page<T: prost::Message + Clone>(
    items: &BTreeMap<String, T>,
    after: &str,
    is_wanted: impl Fn(&str) -> bool,
) -> (Vec<T>, String) {
    let mut page = Vec::new();
    let mut size_bytes = 0;
    for (name, item) in items.range::<str, _>((Bound::Excluded(after), Bound::Unbounded)) {
        if !is_wanted(name) {
            continue;
        }
        size_bytes += item.encoded_len();
        page.push(item.clone());
        if size_bytes >= PAGE_BYTES {
            return (page, name.clone());
        }
    }
    (page, String::new())
}
