//! The gateway's diagnostic log. It goes to standard error, and its latest lines are kept in memory.

use std::io::IsTerminal;

use anyhow::{Context, Result};
use runstead_actors::LogTail;
use tracing_subscriber::{EnvFilter, fmt, prelude::*};

use crate::config::Config;

/// Below these levels the libraries are only noise, or would print headers, addresses and messages that
/// hold secrets.
const LIBRARY_LEVELS: &str = "tantivy=error,sled=error,h2=warn,tokio_postgres=off,deadpool=off,\
    deadpool_postgres=off,hyper=warn,hyper_util=off,reqwest=off,rmcp=off,oauth2=off,sse_stream=off";

/// Starts logging, and returns the buffer that keeps the latest lines.
pub fn start(config: &Config) -> Result<LogTail> {
    let wanted = std::env::var("RUNSTEAD_LOG").unwrap_or_else(|_| config.log.clone());
    let filter = EnvFilter::try_new(format!("{wanted},{LIBRARY_LEVELS}"))
        .with_context(|| format!("{wanted:?} is not a log filter; try info or debug"))?;
    let printed = fmt::layer()
        .with_writer(std::io::stderr)
        .log_internal_errors(false)
        .with_ansi(std::io::stderr().is_terminal());
    let printed = if config.log_json { printed.json().boxed() } else { printed.boxed() };
    let tail = LogTail::default();
    let kept = tail.clone();
    // The two layers share the formatted text of a span's fields. The layer with no colours comes first, so
    // that no colour codes reach the lines that are kept in memory.
    tracing_subscriber::registry()
        .with(filter)
        .with(fmt::layer().with_ansi(false).with_writer(move || kept.clone()))
        .with(printed)
        .init();
    Ok(tail)
}
