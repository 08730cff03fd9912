use runstead_actors::{Identity, Reply};
use runstead_client::stubs::{inbox_service_server::InboxService, session_service_server::SessionService};
use runstead_domain::session::{Command as Order, SessionState};
use runstead_proto::{Command, Result, StreamName, v1::*};
use tonic::{Request, Response, Streaming, async_trait};

use super::{Answer, Answers, Services, answer, open, pipeline};
use crate::status::status;

impl Services {
    async fn command<C: Command>(
        &self,
        request: Request<C>,
        session_id: fn(&C) -> &str,
        order: fn(C) -> Order,
    ) -> Answer<C::Response> {
        let (access, mut command) = open(request)?;
        let stream = StreamName::session(session_id(&command)).map_err(status)?;
        let identity = Identity::unary(&access.caller, &mut command).map_err(status)?;
        let (size_bytes, expected_seq) = (command.encoded_len(), command.expected_seq());
        let request = runstead_actors::Request::<SessionState>::new(order(command), identity, expected_seq);
        let reply = self.runtime.run(&stream, access.caller, request, size_bytes).await;
        self.acknowledge::<C>(&stream, reply)
    }

    pub(super) fn acknowledge<C: Command>(
        &self,
        stream: &StreamName,
        reply: Result<Reply>,
    ) -> Answer<C::Response> {
        answer(reply.and_then(|reply| self.runtime.response::<C>(stream, reply)))
    }
}

#[async_trait]
impl SessionService for Services {
    type PipelineStream = Answers<PipelineResponse>;
    type WatchSessionsStream = Answers<WatchSessionsResponse>;

    async fn create_session(&self, request: Request<CreateSessionRequest>) -> Answer<CreateSessionResponse> {
        let (access, request) = open(request)?;
        let (stream, reply) = self.runtime.create_session(access.caller, request).await.map_err(status)?;
        self.acknowledge::<CreateSessionRequest>(&stream, Ok(reply))
    }

    async fn archive_session(
        &self,
        request: Request<ArchiveSessionRequest>,
    ) -> Answer<ArchiveSessionResponse> {
        let (access, request) = open(request)?;
        let stream = StreamName::session(&request.session_id).map_err(status)?;
        self.acknowledge::<ArchiveSessionRequest>(
            &stream,
            self.runtime.archive_session(access.caller, request).await,
        )
    }

    async fn fork_session(&self, request: Request<ForkSessionRequest>) -> Answer<ForkSessionResponse> {
        let (access, request) = open(request)?;
        answer(access.during(self.runtime.fork_session(access.caller.clone(), request)).await)
    }

    async fn import_session(&self, request: Request<ImportSessionRequest>) -> Answer<ImportSessionResponse> {
        self.command(
            request,
            |request| request.session.as_ref().map_or("", |session| &session.id),
            Order::Import,
        )
        .await
    }

    async fn set_title(&self, request: Request<SetTitleRequest>) -> Answer<SetTitleResponse> {
        self.command(request, |request| &request.session_id, Order::SetTitle).await
    }

    async fn end_session(&self, request: Request<EndSessionRequest>) -> Answer<EndSessionResponse> {
        self.command(request, |request| &request.session_id, Order::End).await
    }

    async fn append_message(&self, request: Request<AppendMessageRequest>) -> Answer<AppendMessageResponse> {
        self.command(request, |request| &request.session_id, Order::AppendMessage).await
    }

    async fn begin_turn(&self, request: Request<BeginTurnRequest>) -> Answer<BeginTurnResponse> {
        self.command(request, |request| &request.session_id, Order::BeginTurn).await
    }

    async fn renew_turn(&self, request: Request<RenewTurnRequest>) -> Answer<RenewTurnResponse> {
        self.command(request, |request| &request.session_id, Order::RenewTurn).await
    }

    async fn end_turn(&self, request: Request<EndTurnRequest>) -> Answer<EndTurnResponse> {
        self.command(request, |request| &request.session_id, Order::EndTurn).await
    }

    async fn interrupt_turn(&self, request: Request<InterruptTurnRequest>) -> Answer<InterruptTurnResponse> {
        self.command(request, |request| &request.session_id, Order::InterruptTurn).await
    }

    async fn take_input(&self, request: Request<TakeInputRequest>) -> Answer<TakeInputResponse> {
        self.command(request, |request| &request.session_id, Order::TakeInput).await
    }

    async fn append_reply(&self, request: Request<AppendReplyRequest>) -> Answer<AppendReplyResponse> {
        self.command(request, |request| &request.session_id, Order::AppendReply).await
    }

    async fn finish_reply(&self, request: Request<FinishReplyRequest>) -> Answer<FinishReplyResponse> {
        self.command(request, |request| &request.session_id, Order::FinishReply).await
    }

    async fn ask(&self, request: Request<AskRequest>) -> Answer<AskResponse> {
        self.command(request, |request| &request.session_id, Order::Ask).await
    }

    async fn request_approval(
        &self,
        request: Request<RequestApprovalRequest>,
    ) -> Answer<RequestApprovalResponse> {
        self.command(request, |request| &request.session_id, Order::RequestApproval).await
    }

    async fn answer_prompt(&self, request: Request<AnswerPromptRequest>) -> Answer<AnswerPromptResponse> {
        self.command(request, |request| &request.session_id, Order::AnswerPrompt).await
    }

    async fn note_tool_progress(
        &self,
        request: Request<NoteToolProgressRequest>,
    ) -> Answer<NoteToolProgressResponse> {
        self.command(request, |request| &request.session_id, Order::NoteToolProgress).await
    }

    async fn set_todos(&self, request: Request<SetTodosRequest>) -> Answer<SetTodosResponse> {
        self.command(request, |request| &request.session_id, Order::SetTodos).await
    }

    async fn rewind(&self, request: Request<RewindRequest>) -> Answer<RewindResponse> {
        self.command(request, |request| &request.session_id, Order::Rewind).await
    }

    async fn compact(&self, request: Request<CompactRequest>) -> Answer<CompactResponse> {
        self.command(request, |request| &request.session_id, Order::Compact).await
    }

    async fn pipeline(&self, request: Request<Streaming<PipelineRequest>>) -> Answer<Self::PipelineStream> {
        let (access, requests) = open(request)?;
        let responses = pipeline::run(self.runtime.clone(), access.caller.clone(), requests);
        Ok(Response::new(access.guard(responses)))
    }

    async fn get_session(&self, request: Request<GetSessionRequest>) -> Answer<GetSessionResponse> {
        let (access, request) = open(request)?;
        answer(self.runtime.get_session(&access.caller, request).await)
    }

    async fn get_prompt(&self, request: Request<GetPromptRequest>) -> Answer<GetPromptResponse> {
        let (access, request) = open(request)?;
        answer(access.during(self.runtime.get_prompt(access.caller.clone(), request)).await)
    }

    async fn list_messages(&self, request: Request<ListMessagesRequest>) -> Answer<ListMessagesResponse> {
        let (access, request) = open(request)?;
        answer(self.runtime.list_messages(&access.caller, request).await)
    }

    async fn list_sessions(&self, request: Request<ListSessionsRequest>) -> Answer<ListSessionsResponse> {
        let (access, request) = open(request)?;
        answer(self.runtime.list_sessions(&access.caller, request).await)
    }

    async fn watch_sessions(
        &self,
        request: Request<WatchSessionsRequest>,
    ) -> Answer<Self::WatchSessionsStream> {
        let (access, request) = open(request)?;
        let responses = self.runtime.watch_sessions(access.caller.clone(), request);
        Ok(Response::new(access.guard(responses)))
    }
}

#[async_trait]
impl InboxService for Services {
    async fn list_inbox(&self, request: Request<ListInboxRequest>) -> Answer<ListInboxResponse> {
        let (access, request) = open(request)?;
        answer(self.runtime.list_inbox(&access.caller, request).await)
    }
}
