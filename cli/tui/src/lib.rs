//! The terminal UI (`runstead tui`), and the parts of it that the CLI's commands use too.
//!
//! It is a plain gRPC client with four screens: the inbox, chat, a board and workflows. A screen holds
//! what it has read, draws that, and turns keys into calls. The event loop in `app` runs those calls,
//! and hands back their results and the listings that the gateway pushes.

mod answer;
mod app;
mod board;
mod chat;
mod context;
mod inbox;
mod listings;
pub mod operation_form;
pub mod operation_view;
pub mod text;
mod widgets;
mod workflows;

pub use app::run;
