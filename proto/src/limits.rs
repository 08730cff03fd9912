//! The limits that clients need to know. `docs/limits.md` lists these with all the others.

pub const KIB: usize = 1024;
pub const MIB: usize = 1024 * KIB;

/// A field larger than this becomes a blob.
pub const INLINE_FIELD_BYTES: usize = 64 * KIB;
/// Fields become blobs, largest first, until their message is no larger than this.
pub const INLINE_MESSAGE_BYTES: usize = 256 * KIB;
/// One encoded record.
pub const FRAME_BYTES: usize = MIB;
/// One gRPC message to the gateway. Larger content goes through `PutBlob`.
pub const REQUEST_BYTES: usize = 16 * MIB;
/// One message with its blobs, and so also one blob.
pub const MESSAGE_BYTES: usize = 64 * MIB;
/// One chunk of a blob or a backup.
pub const CHUNK_BYTES: usize = MIB;
/// A page ends with the item that takes it past this.
pub const PAGE_BYTES: usize = MIB;
/// The id in `KIND/ID`.
pub const ID_BYTES: usize = 200;
/// Commands in one `PipelineRequest`, messages in one import batch, records in one `ImportRecords`.
pub const BATCH_ITEMS: usize = 1024;
/// Streams in one `Subscribe`.
pub const STREAMS_PER_SUBSCRIPTION: usize = 256;
/// One attachment of a task.
pub const ATTACHMENT_BYTES: usize = 25 * MIB;
/// A task's body, its result, and one piece of a run's output.
pub const TASK_TEXT_BYTES: usize = 256 * KIB;
/// A comment, a run's summary or error, and a handoff's metadata.
pub const REMARK_BYTES: usize = 64 * KIB;
/// A workflow graph, as it is written.
pub const GRAPH_BYTES: usize = MIB;
/// The largest HTTP/2 frame. At the default of 16 KiB, a large response costs a system call for each
/// 16 KiB of it.
#[doc(hidden)]
pub const HTTP2_FRAME_BYTES: u32 = 512 * 1024;

/// Between SIGTERM and SIGKILL for the processes of a worker that is dead or cut off, or a tenth of the
/// lease if that is less. The gateway waits this out before it gives the task to another worker.
pub const ORPHAN_GRACE: std::time::Duration = std::time::Duration::from_secs(2);
