//! The limits on the sizes and counts within one workflow.

use runstead_proto::limits::{KIB, MIB};

/// The output of one node or item.
pub const OUTPUT_BYTES: usize = 512 * KIB;
/// How deeply an output nests. Joins wrap outputs further, and the JSON parser reads back only 128 levels.
pub const OUTPUT_DEPTH: usize = 100;
/// A fan-out's items and their outputs together.
pub const FAN_OUT_BYTES: u64 = 64 * MIB as u64;
/// The items of one fan-out.
pub const ITEMS: usize = 50_000;
/// Once a workflow has this many open attempts, each fan-out gets only one at a time. That bounds how many
/// tasks one command can create.
pub const ATTEMPTS: usize = 512;
pub const ITEM_BYTES: usize = 64 * KIB;
pub const INPUTS_BYTES: usize = 200_000;
/// This is below the limit for a task's body, which also needs room for steering that comes later.
pub const PROMPT_BYTES: usize = 220 * KIB;
pub const ERROR_BYTES: usize = 2 * KIB;
pub const ANSWER_BYTES: usize = 8 * KIB;
/// All the steering that one node has been given.
pub const STEERING_BYTES: usize = 32 * KIB;
pub const STEERING_LINES: usize = 100;
pub const LANE_KEY_CHARS: usize = 128;
/// Long lists and texts go into records of about this size.
pub const PIECE_BYTES: usize = 256 * KIB;
