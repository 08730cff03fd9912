//! Kills, power cuts and full disks.

#[cfg(target_os = "linux")]
mod board_kills;
mod checkers;
#[cfg(target_os = "linux")]
mod disk;
mod kills;
#[cfg(target_os = "linux")]
mod processes;
#[cfg(target_os = "linux")]
mod sync;
mod workflow_kills;
