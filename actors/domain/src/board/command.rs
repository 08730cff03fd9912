//! A board's commands, and the rule that each goes to.

use borsh::{BorshDeserialize, BorshSerialize};
use prost::Message as _;
use runstead_proto::{
    Result,
    v1::{board_event::Kind as Happened, *},
};

use super::{Assignment, Draft};
use crate::{RunScope, validate};

/// What a board can be asked to do. A variant that takes a request has the name of its RPC. The others are
/// sent by Runstead itself.
#[allow(clippy::large_enum_variant)]
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub enum Command {
    CreateBoard(CreateBoardRequest),
    UpdateBoard(UpdateBoardRequest),
    CreateTask(CreateTaskRequest),
    UpdateTask(UpdateTaskRequest),
    MoveTask(MoveTaskRequest),
    SpecifyTask(SpecifyTaskRequest),
    DecomposeTask(DecomposeTaskRequest),
    LinkTask(LinkTaskRequest),
    UnlinkTask(UnlinkTaskRequest),
    CommentOnTask(CommentOnTaskRequest),
    AttachFile(AttachFileRequest),
    DetachFile(DetachFileRequest),
    DeleteTask(DeleteTaskRequest),
    ClaimTask(ClaimTaskRequest),
    HeartbeatTask(HeartbeatTaskRequest),
    CompleteTask(CompleteTaskRequest),
    BlockTask(BlockTaskRequest),
    UnblockTask(UnblockTaskRequest),
    RequestReview(RequestReviewRequest),
    RequestChanges(RequestChangesRequest),
    ImportTask(ImportTaskRequest),
    /// Starts the runs that [`super::BoardState::plan`] chose. An assignment that is out of date is skipped.
    Assign(Vec<Assignment>),
    /// The holders of these leases have sent a heartbeat.
    Renew {
        lease_ids: Vec<u64>,
    },
    /// A worker's run has stopped. The reply is a `VerdictTaken`.
    Finish(RunScope, Verdict),
    /// The gateway has lost this worker, so all of the worker's leases end.
    Abandon {
        worker_id: String,
    },
    /// The holder of this lease has sent no heartbeat for the length of the lease.
    Expire {
        lease_id: u64,
    },
    /// A start time, a back-off or a runtime cap has passed.
    Wake,
    /// The store has just been restored. The reply is a `ListTasksResponse`.
    HoldAfterRestore,
    /// Creates a task because a schedule is due. The reply is a `CreateTaskResponse`.
    CreateScheduledTask {
        spec: TaskSpec,
        schedule_id: String,
    },
    /// Creates a task for the workflow or the session that owns it.
    CreateOwnedTask {
        task: Task,
        body: String,
    },
    /// The owner no longer wants its task, which is archived.
    Withdraw {
        task_id: String,
        reason: String,
    },
    /// The owner passes a steering comment to the runs of its tasks.
    Steer {
        task_ids: Vec<String>,
        line: Comment,
    },
    /// Another stream has been told of this board's records, up to the given one.
    Delivered(Delivery),
}

impl Draft<'_> {
    /// Passes the command to its rule, and returns the encoded response. A command from a run renews that
    /// run's lease, and is refused if the run is over.
    pub fn execute(&mut self, command: Command) -> Result<Vec<u8>> {
        if let Some(run) = self.context.caller.run().filter(|run| run.task.board == self.board.id) {
            self.renews.push(self.state.require_running(run)?.id);
        }
        macro_rules! with_task {
            ($response:ident, $outcome:expr) => {
                $response { receipt: None, task: Some($outcome?) }.encode_to_vec()
            };
        }
        let empty_reply = |()| Vec::new();
        Ok(match command {
            Command::CreateBoard(request) => self.create_board(request)?.encode_to_vec(),
            Command::UpdateBoard(request) => self.update_board(request)?.encode_to_vec(),
            Command::CreateTask(request) => {
                self.create_task(validate::required("spec", request.spec)?, String::new())?.encode_to_vec()
            }
            Command::CreateScheduledTask { spec, schedule_id } => {
                self.create_task(spec, schedule_id)?.encode_to_vec()
            }
            Command::UpdateTask(request) => with_task!(UpdateTaskResponse, self.update(request)),
            Command::MoveTask(request) => with_task!(MoveTaskResponse, self.make_move(request)),
            Command::SpecifyTask(request) => with_task!(SpecifyTaskResponse, self.specify(request)),
            Command::DecomposeTask(request) => self.decompose(request)?.encode_to_vec(),
            Command::LinkTask(request) => with_task!(LinkTaskResponse, self.link(request)),
            Command::UnlinkTask(request) => with_task!(UnlinkTaskResponse, self.unlink(&request)),
            Command::CommentOnTask(request) => self.comment_on(request)?.encode_to_vec(),
            Command::AttachFile(request) => self.attach_file(request)?.encode_to_vec(),
            Command::DetachFile(request) => with_task!(DetachFileResponse, self.detach_file(request)),
            Command::DeleteTask(request) => self.delete(&request.task_id).map(empty_reply)?,
            Command::ClaimTask(request) => self.claim_by_hand(&request)?.encode_to_vec(),
            Command::HeartbeatTask(request) => self.heartbeat(request).map(empty_reply)?,
            Command::CompleteTask(request) => with_task!(CompleteTaskResponse, self.complete(request)),
            Command::BlockTask(request) => with_task!(BlockTaskResponse, self.block(request)),
            Command::UnblockTask(request) => with_task!(UnblockTaskResponse, self.unblock(request)),
            Command::RequestReview(request) => {
                with_task!(RequestReviewResponse, self.request_review(request))
            }
            Command::RequestChanges(request) => {
                with_task!(RequestChangesResponse, self.request_changes(request))
            }
            Command::ImportTask(request) => self.import(request)?.encode_to_vec(),
            Command::Assign(assignments) => self.assign(assignments).map(empty_reply)?,
            Command::Renew { lease_ids } => {
                self.renews = lease_ids;
                Vec::new()
            }
            Command::Finish(run, verdict) => self.finish(&run, verdict)?.encode_to_vec(),
            Command::Abandon { worker_id } => self.abandon(&worker_id).map(empty_reply)?,
            Command::Expire { lease_id } => self.expire(lease_id).map(empty_reply)?,
            Command::Wake => self.wake().map(empty_reply)?,
            Command::HoldAfterRestore => self.hold_after_restore()?.encode_to_vec(),
            Command::CreateOwnedTask { task, body } => {
                self.create_owned(task, body);
                Vec::new()
            }
            Command::Withdraw { task_id, reason } => self.withdraw(&task_id, reason).map(empty_reply)?,
            Command::Steer { task_ids, line } => self.steer(&task_ids, &line).map(empty_reply)?,
            Command::Delivered(delivery) => {
                self.record_without_task(Happened::Delivered(delivery));
                Vec::new()
            }
        })
    }
}
