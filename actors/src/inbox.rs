//! Listing and answering what waits for a person. The domain says which command an answer stands for.

use std::sync::Arc;

use runstead_domain::{Caller, Kind, inbox};
use runstead_engine::{Actors, Reply, Resolved};
use runstead_proto::{
    Result, StreamKind, StreamName,
    v1::{answer_inbox_response::Answered, *},
};
use runstead_views::Inbox;

use crate::{boards::Boards, kinds::Kinds};

/// One of the functions of [`inbox`] that turn an answer into a command.
type Interpret<K> = fn(&K, &StreamName, &Caller, AnswerInboxRequest) -> Result<<K as Kind>::Command>;

pub struct InboxService {
    pub(crate) view: Inbox,
    pub(crate) kinds: Kinds,
    pub(crate) boards: Boards,
}

impl InboxService {
    pub async fn list_inbox(&self, caller: &Caller, request: ListInboxRequest) -> Result<ListInboxResponse> {
        self.view.list(caller, request).await
    }

    /// The commands that can answer one kind's items all reply with the same field, so one type decodes it.
    pub async fn answer_inbox(
        &self,
        caller: &Arc<Caller>,
        request: AnswerInboxRequest,
    ) -> Result<AnswerInboxResponse> {
        let stream: StreamName = request.stream.parse()?;
        let kinds = &self.kinds;
        let (receipt, answered) = match stream.kind() {
            StreamKind::Session => {
                let (receipt, reply) =
                    answer(&kinds.sessions, &stream, caller, request, inbox::answer_prompt).await?;
                (receipt, reply.decode::<AnswerPromptResponse>()?.prompt.map(Answered::Prompt))
            }
            StreamKind::Board => {
                let (receipt, reply) = self.answer_on_board(&stream, caller, request).await?;
                (receipt, reply.decode::<UnblockTaskResponse>()?.task.map(Answered::Task))
            }
            StreamKind::Workflow => {
                let (receipt, reply) =
                    answer(&kinds.workflows, &stream, caller, request, inbox::answer_workflow).await?;
                (receipt, reply.decode::<ReleaseGateResponse>()?.workflow.map(Answered::Workflow))
            }
            StreamKind::Schedule => {
                let (receipt, reply) =
                    answer(&kinds.schedules, &stream, caller, request, inbox::answer_slot).await?;
                (receipt, reply.decode::<ReleaseSlotResponse>()?.schedule.map(Answered::Schedule))
            }
            StreamKind::Connection => {
                let (receipt, reply) =
                    answer(&kinds.connections, &stream, caller, request, inbox::answer_operation).await?;
                (receipt, reply.decode::<AnswerConnectionResponse>()?.connection.map(Answered::Connection))
            }
            StreamKind::Server | StreamKind::Settings => return Err(inbox::no_such_item(&request.item_id)),
        };
        Ok(AnswerInboxResponse { receipt: Some(receipt), answered })
    }

    /// A caller may see some of a board's tasks and not its stream, so it is read in its own way.
    async fn answer_on_board(
        &self,
        stream: &StreamName,
        caller: &Arc<Caller>,
        request: AnswerInboxRequest,
    ) -> Result<(Receipt, Reply)> {
        let resolve = |request| async {
            let board = self.boards.read(caller, stream.id()).await?;
            Ok(Resolved::new(inbox::answer_task(&board.at.state, stream, caller, request)?))
        };
        let reply = self.boards.actors.resolve_and_run(stream, caller, request, resolve).await?;
        Ok((self.boards.actors.receipt(stream, &reply), reply))
    }
}

async fn answer<K: Kind>(
    actors: &Actors<K>,
    stream: &StreamName,
    caller: &Arc<Caller>,
    request: AnswerInboxRequest,
    interpret: Interpret<K>,
) -> Result<(Receipt, Reply)> {
    let resolve = |request| async move {
        let state = actors.visible(stream, caller).await?.state;
        Ok(Resolved::new(interpret(&state, stream, caller, request)?))
    };
    let reply = actors.resolve_and_run(stream, caller, request, resolve).await?;
    Ok((actors.receipt(stream, &reply), reply))
}
