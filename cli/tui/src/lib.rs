//! The terminal UI, a plain gRPC client, and the parts of it that the commands share.
//!
//! Each screen holds what it has been sent, draws that, and turns keys into commands. The `app` runs
//! those, and hands their results back.

mod answer;
mod app;
mod board;
pub mod card;
pub mod card_view;
mod chat;
mod inbox;
pub mod text;
mod widgets;
mod workflows;

pub use app::run;
