//! Opening and answering connection operations, which ask a person to connect servers and apps.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use borsh::{BorshDeserialize, BorshSerialize};
use runstead_domain::{
    Caller, Context, Found,
    connection::{self, Command, ConnectionState, Reply},
    server::ServerState,
    session::{self, SessionState},
    workflow::id_from,
};
use runstead_engine::{
    Actors, Cluster, Hub, Request, Resolved, StateReader, cluster::NodeRequest, now, records,
};
use runstead_proto::{CONNECTORS_SERVER, Command as ClientCommand, Result, StreamName, v1::*};
use runstead_store::Log;
use runstead_views::CurrentSettings;

use crate::{
    operations::Operations,
    servers::{Logins, Secrets},
};

/// How long a call with `no_card` waits for all of its targets to have their login links.
const LINKS_WITHIN: Duration = Duration::from_secs(30);
const ANSWERS: usize = 64;

/// Asks a stream's owner to rouse whatever waits for news of it.
#[derive(BorshSerialize, BorshDeserialize)]
pub struct Nudge;

impl NodeRequest for Nudge {
    const NAME: &'static str = "nudge";
    type Answer = ();
}

pub struct ConnectionService {
    pub(crate) operations: Operations,
    pub(crate) sessions: Actors<SessionState>,
    pub(crate) servers: StateReader<ServerState>,
    pub(crate) logins: Logins,
    pub(crate) secrets: Secrets,
    pub(crate) settings: CurrentSettings,
    pub(crate) log: Arc<dyn Log>,
    pub(crate) cluster: Cluster,
    pub(crate) hub: Hub,
}

impl ConnectionService {
    /// Runs a command that refers to nothing outside its operation.
    pub async fn send<C: ClientCommand>(
        &self,
        caller: &Arc<Caller>,
        request: C,
        connection_id: fn(&C) -> &str,
        into_command: fn(C) -> Command,
    ) -> Result<C::Response> {
        let stream = StreamName::connection(connection_id(&request))?;
        self.operations.actors.command(&stream, caller, request, into_command).await
    }

    /// The response has the operation as it is now, which for a repeat may be further on.
    pub async fn open_connection(
        &self,
        caller: &Arc<Caller>,
        request: OpenConnectionRequest,
    ) -> Result<OpenConnectionResponse> {
        let actors = &self.operations.actors;
        let stream = StreamName::connection(&id_from("co", &[&actors.id_seed(caller, &request)?]))?;
        let waits_for_links = request.no_card;
        let reply = actors
            .resolve_and_run(&stream, caller, request, |request| self.resolve_open(caller, &stream, request))
            .await?;
        if waits_for_links {
            let lacks_link = |target: &Target| target.is_live() && target.connect_url.is_empty();
            let all_links = actors.until(&stream, |state| !state.connection().targets.iter().any(lacks_link));
            // A link that comes later can be read with `GetConnection`.
            tokio::time::timeout(LINKS_WITHIN, all_links).await.ok();
        }
        Ok(OpenConnectionResponse {
            receipt: Some(actors.receipt(&stream, &reply)),
            connection: Some(self.operations.get(&stream).await?),
        })
    }

    async fn resolve_open(
        &self,
        caller: &Arc<Caller>,
        stream: &StreamName,
        request: OpenConnectionRequest,
    ) -> Result<Resolved<ConnectionState>> {
        // If this request is a retry, its session may have opened the operation already. The command below
        // then does nothing, so the operation is not prepared again.
        let mut operation = Connection::default();
        if !records::ever_existed(&*self.log, stream).await? {
            operation = self.prepare(caller, stream, &request).await?;
        }
        if !operation.session_id.is_empty() {
            self.show_in_session(caller, &operation).await?;
        }
        Ok(Resolved::new(Command::Open(operation)).ignoring_expected_seq())
    }

    /// Gathers what the rule needs to know of the session and of the servers that are installed.
    async fn prepare(
        &self,
        caller: &Caller,
        stream: &StreamName,
        request: &OpenConnectionRequest,
    ) -> Result<Connection> {
        let settings = self.settings.get();
        let mut session = None;
        let mut asked_profile = request.profile.clone();
        if !request.session_id.is_empty() && !caller.prints_to(&request.session_id) {
            let state =
                self.sessions.visible(&StreamName::session(&request.session_id)?, caller).await?.state;
            asked_profile = state.profile_for_child(&request.profile)?;
            session = Some(state.session().clone());
        }
        let profile = caller.profile(&asked_profile, &settings)?;

        let mut names: Vec<_> =
            request.targets.iter().take(ANSWERS).map(|spec| spec.name.trim().to_lowercase()).collect();
        names.push(CONNECTORS_SERVER.to_owned());
        let mut installed = HashMap::new();
        for name in names {
            // The rule refuses a name that no server can have.
            if let Ok(server) = StreamName::server(&profile, &name) {
                installed.insert(name, self.servers.latest(&server).await?.state.server().clone());
            }
        }
        let context = Context {
            stream,
            seq: 0,
            now: now(),
            caller,
            settings: &*settings,
            entropy: 0,
            found: &Found::default(),
        };
        connection::prepare(
            request,
            &profile,
            session.as_ref(),
            |name| installed.get(name).cloned().unwrap_or_default(),
            &context,
        )
    }

    /// From here on the session sees to it that the operation opens, whatever becomes of this call.
    async fn show_in_session(&self, caller: &Arc<Caller>, operation: &Connection) -> Result<()> {
        let stream = StreamName::session(&operation.session_id)?;
        let mut requests = Vec::new();
        // The session's copy of its previous operation may not show yet that the operation has settled. So
        // that copy is brought up to date first.
        if let Some(shown) = self.sessions.latest(&stream).await?.state.connection()
            && let Ok(present) = self.operations.get(&StreamName::connection(&shown.id)?).await
        {
            requests.push(Request::plain(session::Command::ShowConnection(present)));
        }
        requests.push(Request::plain(session::Command::OpenConnection(operation.clone())));
        self.sessions.submit(&stream, caller.clone(), None, requests, 0).await?.last().await?;
        Ok(())
    }

    pub async fn get_connection(
        &self,
        caller: &Caller,
        request: GetConnectionRequest,
    ) -> Result<GetConnectionResponse> {
        let stream = StreamName::connection(&request.connection_id)?;
        let mut at = self.operations.actors.visible(&stream, caller).await?;
        if request.wait {
            at = self.operations.actors.until(&stream, |state| state.connection().is_settled()).await?;
        }
        Ok(GetConnectionResponse { connection: Some(at.state.connection().clone()) })
    }

    /// Has the operation's accounts read now, and not at the next round.
    pub async fn wake_connection(
        &self,
        caller: &Caller,
        request: WakeConnectionRequest,
    ) -> Result<WakeConnectionResponse> {
        let stream = StreamName::connection(&request.connection_id)?;
        self.operations.actors.visible(&stream, caller).await?;
        self.cluster.ask_owner(stream.as_str(), &Nudge).await?;
        self.hub.nudge(&stream);
        Ok(WakeConnectionResponse {})
    }

    /// Takes a person's answers. Secret values go into the vault, so neither the command nor the fingerprint
    /// in its receipt contains them.
    pub async fn answer_connection(
        &self,
        caller: &Arc<Caller>,
        mut request: AnswerConnectionRequest,
    ) -> Result<AnswerConnectionResponse> {
        let stream = StreamName::connection(&request.connection_id)?;
        let values = request.answers.iter_mut().map(|answer| std::mem::take(&mut answer.values)).collect();
        let resolve = |request| self.resolve_answer(caller, &stream, request, values);
        self.operations.actors.resolving_command(&stream, caller, request, resolve).await
    }

    /// `values` has the setup values of each answer. The secret ones go into the vault.
    async fn resolve_answer(
        &self,
        caller: &Caller,
        stream: &StreamName,
        request: AnswerConnectionRequest,
        values: Vec<BTreeMap<String, String>>,
    ) -> Result<Resolved<ConnectionState>> {
        let at = self.operations.actors.visible(stream, caller).await?;
        let operation = at.state.connection();
        caller.require_person("answer a connection card")?;
        if request.answers.len() > ANSWERS {
            return Err(Error::new(Reason::TooLarge, format!("one call takes at most {ANSWERS} answers")));
        }
        let mut replies = Vec::new();
        for (answer, values) in request.answers.into_iter().zip(values) {
            let Some(target) = operation.target(&answer.name) else { continue };
            let (mut reply, secrets) = Reply::of(TargetAnswer { values, ..answer }, target)?;
            if !operation.is_settled() {
                for (field, secret) in secrets {
                    let id = self.secrets.put_text(&operation.profile, &secret).await?;
                    reply.values.insert(field, SetupValue { kind: Some(setup_value::Kind::SecretId(id)) });
                }
            }
            replies.push(reply);
        }
        Ok(Resolved::new(Command::Answer { replies, move_on: request.move_on }))
    }

    /// Takes the query of the address that a browser comes back to after a login.
    pub async fn call_back(&self, caller: &Caller, query: &str) -> Result<Server> {
        self.logins.call_back(caller, query).await
    }

    /// For an address that a person has pasted, because their browser cannot reach the gateway.
    pub async fn complete_login(
        &self,
        caller: &Caller,
        request: CompleteLoginRequest,
    ) -> Result<CompleteLoginResponse> {
        let address = request.redirect_url.trim();
        let after_path = address.split_once('?').map_or(address, |(_, rest)| rest);
        let query = after_path.split_once('#').map_or(after_path, |(query, _)| query);
        Ok(CompleteLoginResponse { server: Some(self.logins.call_back(caller, query).await?) })
    }
}
