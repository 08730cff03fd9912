//! Kills, power cuts and full disks.

#[cfg(target_os = "linux")]
pub mod board_kills;
mod checkers;
#[cfg(target_os = "linux")]
mod disk;
pub mod kills;
pub mod load;
#[cfg(target_os = "linux")]
mod processes;
#[cfg(target_os = "linux")]
mod sync;
mod workflow_kills;
