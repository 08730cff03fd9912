//! The limits of a run.

use runstead_proto::limits::{KIB, MIB};

/// Of one node or item.
pub const OUTPUT_BYTES: usize = 512 * KIB;
/// A fan-out's items and their outputs together.
pub const FAN_OUT_BYTES: u64 = 64 * MIB as u64;
pub const ITEMS: usize = 50_000;
/// Past this many in a run, each fan-out has one at a time. It bounds what one command can order.
pub const ATTEMPTS: usize = 512;
pub const ITEM_BYTES: usize = 64 * KIB;
pub const INPUTS_BYTES: usize = 200_000;
/// Leaves a task's body room for later steering.
pub const PROMPT_BYTES: usize = 220 * KIB;
pub const ERROR_BYTES: usize = 2 * KIB;
pub const ANSWER_BYTES: usize = 8 * KIB;
/// All that has been said to one node.
pub const STEERING_BYTES: usize = 32 * KIB;
pub const STEERING_LINES: usize = 100;
pub const LANE_KEY_CHARS: usize = 128;
/// Long lists and texts go into records of about this size.
pub const PIECE_BYTES: usize = 256 * KIB;
