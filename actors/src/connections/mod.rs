//! Opening and answering connection operations, and the work that they call for.

mod apps;

use std::{collections::HashMap, sync::Arc, time::Duration};

use runstead_domain::{
    Caller, Context, Found,
    connection::{self, Command, ConnectionState, Reply, Report, Try},
    server::{self, ServerState},
    session::{self, SessionState},
    workflow::id_from,
};
use runstead_proto::{CONNECTORS_SERVER, Result, StreamName, time::micros, v1::*};

use crate::{Identity, Request, Runtime, cluster::Errand, effects::settled, error::stored, now};

/// For all the targets of an operation that has no card.
const LINKS_WITHIN: Duration = Duration::from_secs(30);
const ANSWERS: usize = 64;

type Reports = Vec<(Try, Report)>;

/// A session has only just asked for its card when that is opened.
const RECENT_RECORDS: u64 = 32;

impl Runtime {
    pub(crate) async fn connection(&self, stream: &StreamName) -> Result<Connection> {
        Ok(self.latest::<ConnectionState>(stream).await?.state.connection().clone())
    }

    pub async fn open_connection(
        &self,
        caller: Arc<Caller>,
        mut request: OpenConnectionRequest,
    ) -> Result<OpenConnectionResponse> {
        let identity = Identity::unary(&caller, &mut request)?;
        let stream = StreamName::connection(&id_from("co", &[&self.id_seed(&identity)]))?;
        let connection = match self.is_taken(&stream).await? {
            true => Connection::default(),
            false => self.prepare_connection(&caller, &stream, &request).await?,
        };
        if !connection.session_id.is_empty() {
            self.seat_in_session(&caller, &connection).await?;
        }
        let reply = self
            .run(
                &stream,
                caller,
                Request::<ConnectionState>::new(Command::Open(connection), identity, None),
                0,
            )
            .await?;
        if request.no_card {
            let has_news = |state: &ConnectionState| {
                state
                    .connection()
                    .targets
                    .iter()
                    .all(|target| !target.is_live() || !target.connect_url.is_empty())
            };
            drop(tokio::time::timeout(LINKS_WITHIN, self.until(&stream, has_news)).await);
        }
        Ok(OpenConnectionResponse {
            receipt: Some(self.receipt(&stream, &reply)),
            connection: Some(self.connection(&stream).await?),
        })
    }

    async fn prepare_connection(
        &self,
        caller: &Caller,
        stream: &StreamName,
        request: &OpenConnectionRequest,
    ) -> Result<Connection> {
        let (settings, found, mut session) = (&self.settings(), &Found::default(), None);
        if !request.session_id.is_empty() && !caller.prints_to(&request.session_id) {
            session = Some(
                self.state::<SessionState>(&StreamName::session(&request.session_id)?, caller, None)
                    .await?
                    .state,
            );
        }
        let asked = session.as_ref().map_or_else(
            || Ok(request.profile.clone()),
            |session| session.profile_for_child(&request.profile),
        )?;
        let (profile, mut installed) = (caller.profile(&asked, settings)?, HashMap::new());
        for name in request
            .targets
            .iter()
            .take(ANSWERS)
            .map(|spec| spec.name.trim().to_lowercase())
            .chain([CONNECTORS_SERVER.to_owned()])
        {
            if let Ok(server) = StreamName::server(&profile, &name) {
                installed.insert(name, self.latest::<ServerState>(&server).await?.state.server().clone());
            }
        }
        let context = Context { stream, seq: 0, now: now(), caller, settings, entropy: 0, found };
        let session = session.as_ref().map(|state| state.session());
        connection::prepare(
            request,
            &profile,
            session,
            |name| installed.get(name).cloned().unwrap_or_default(),
            &context,
        )
    }

    /// From here on the session sees to it that the operation opens, whatever becomes of this call.
    async fn seat_in_session(&self, caller: &Arc<Caller>, connection: &Connection) -> Result<()> {
        let (stream, mut requests) = (StreamName::session(&connection.session_id)?, Vec::new());
        // The session's copy of the one before may not have heard yet that it has settled.
        if let Some(shown) = self.latest::<SessionState>(&stream).await?.state.connection() {
            let present = self.connection(&StreamName::connection(&shown.id)?).await.unwrap_or_default();
            requests.push(Request::<SessionState>::plain(session::Command::ShowConnection(present)));
        }
        requests.push(Request::plain(session::Command::OpenConnection(connection.clone())));
        self.submit(&stream, caller.clone(), None, requests, 0).await?.await?.pop().transpose().map(drop)
    }

    /// Gives what the session is to show next. An operation that is gone counts as settled.
    pub(crate) async fn follow_connection(
        &self,
        session: &StreamName,
        stream: &StreamName,
        shown: &Connection,
    ) -> Result<Connection> {
        let next = async {
            if shown.seq == 0 {
                let is_first_copy = |record: &Record| {
                    let happened = record.event.as_ref().and_then(runstead_domain::session::happened);
                    matches!(happened, Some(session_event::Kind::ConnectionShown(copy)) if copy.id == shown.id)
                };
                let recent = self
                    .records_until(session, self.latest::<SessionState>(session).await?.seq, RECENT_RECORDS)
                    .await?;
                let asked_seq =
                    recent.iter().find(|record| is_first_copy(record)).map_or(0, |record| record.seq);
                let open =
                    Request::<ConnectionState>::after(Command::Open(shown.clone()), session, asked_seq);
                self.run(stream, Arc::new(Caller::system()), open, 0).await?;
            }
            let command = if shown.interrupting {
                Command::Interrupt(Default::default())
            } else {
                Command::Report(Vec::new())
            };
            self.order::<ConnectionState>(stream, command).await?;
            self.until(stream, |state: &ConnectionState| state.connection().seq > shown.seq).await
        };
        let gone =
            |_| Connection { status: ConnectionStatus::Settled.into(), seq: shown.seq + 1, ..shown.clone() };
        Ok(settled(next.await)?.map_or_else(gone, |at| at.state.connection().clone()))
    }

    pub async fn get_connection(
        &self,
        caller: &Caller,
        request: GetConnectionRequest,
    ) -> Result<GetConnectionResponse> {
        let stream = StreamName::connection(&request.connection_id)?;
        self.state::<ConnectionState>(&stream, caller, None).await?;
        let at = self
            .until(&stream, |state: &ConnectionState| !request.wait || state.connection().is_settled())
            .await?;
        Ok(GetConnectionResponse { connection: Some(at.state.connection().clone()) })
    }

    pub async fn wake_connection(
        &self,
        caller: &Caller,
        request: WakeConnectionRequest,
    ) -> Result<WakeConnectionResponse> {
        let stream = StreamName::connection(&request.connection_id)?;
        self.state::<ConnectionState>(&stream, caller, None).await?;
        self.elsewhere::<()>(stream.as_str(), || Errand::Nudge).await?;
        self.hub.nudge(&stream);
        Ok(WakeConnectionResponse {})
    }

    /// Secrets stop here: the command, and the fingerprint in its receipt, have none.
    pub async fn answer_connection(
        &self,
        caller: Arc<Caller>,
        mut request: AnswerConnectionRequest,
    ) -> Result<AnswerConnectionResponse> {
        let stream = StreamName::connection(&request.connection_id)?;
        let at = self.state::<ConnectionState>(&stream, &caller, None).await?;
        caller.require_person("answer a connection card")?;
        if request.answers.len() > ANSWERS {
            return Err(Error::new(Reason::TooLarge, format!("one call takes at most {ANSWERS} answers")));
        }
        let (connection, mut replies) = (at.state.connection(), Vec::new());
        for answer in &mut request.answers {
            let whole = TargetAnswer { values: std::mem::take(&mut answer.values), ..answer.clone() };
            let Some(target) = connection.target(&answer.name) else { continue };
            let (mut reply, secrets) = Reply::of(whole, target)?;
            for (field, secret) in secrets.into_iter().filter(|_| !connection.is_settled()) {
                let id = self.vault.put(&connection.profile, secret.as_bytes()).await.map_err(stored)?;
                reply.values.insert(field, SetupValue { kind: Some(setup_value::Kind::SecretId(id)) });
            }
            replies.push(reply);
        }
        self.command::<ConnectionState, _>(&stream, caller, request, |request| Command::Answer {
            replies,
            move_on: request.move_on,
        })
        .await
    }

    /// The server reports on its attempt before it ends it. If this report counts, it never got to.
    pub(crate) async fn have_attempted(
        &self,
        source: &StreamName,
        server: &StreamName,
        target: &Target,
    ) -> Result<Reports> {
        let Connection { id, force, deadline, .. } = self.connection(source).await?;
        let attempt_id = server::attempt_id(&id, target.attempt);
        let attempted = async {
            self.order::<ServerState>(
                server,
                server::Command::Begin {
                    connection_id: id,
                    target: target.clone(),
                    force,
                    deadline: deadline.map(|time| micros(Some(time))),
                },
            )
            .await?;
            self.until(server, |state: &ServerState| state.attempt(&attempt_id).is_none()).await
        };
        let why = settled(attempted.await)?.map_or_else(
            |refusal| refusal.message,
            |_| "a newer attempt, or a change to the server, took its place".to_owned(),
        );
        Ok(vec![(Try::of(target), Report::Failed(why))])
    }

    /// Gives the operation as it is once it has heard.
    pub(crate) async fn report(&self, stream: &StreamName, reports: Reports) -> Result<Connection> {
        let reply = self.order::<ConnectionState>(stream, Command::Report(reports)).await?;
        Ok(self.response::<AnswerConnectionRequest>(stream, reply)?.connection.unwrap_or_default())
    }
}
