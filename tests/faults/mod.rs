//! Kills, power cuts and full disks.

#[cfg(target_os = "linux")]
pub mod board_kills;
mod checkers;
#[cfg(target_os = "linux")]
mod clock;
pub mod kills;
pub mod load;
#[cfg(target_os = "linux")]
mod processes;
#[cfg(target_os = "linux")]
mod sled;
mod workflow_kills;
