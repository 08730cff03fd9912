//! Kills, power cuts and full disks.

mod checkers;
#[cfg(target_os = "linux")]
mod disk;
mod kills;
#[cfg(target_os = "linux")]
mod sync;
