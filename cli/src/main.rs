//! The `runstead` command. Only `serve` and offline maintenance touch the store; the rest of it is
//! a plain gRPC client.

mod commands;
mod config;
mod destination;
mod helper;
mod home;
mod ids;
mod input;
mod output;
mod reply;
mod sandbox;
mod store;
mod threads;
mod when;

use std::{io::ErrorKind, process::ExitCode};

use clap::Parser;
use threads::Threads;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const ENVIRONMENT: &str = "\
Environment:
  RUNSTEAD_HOME       The data folder (default: the platform's)
  RUNSTEAD_ADDR       A remote gateway, as HOST:PORT or https://HOST:PORT. Several, with commas, fail over
  RUNSTEAD_TOKEN      The token to use (default: the owner's, from the data folder)
  RUNSTEAD_CA_FILE    A PEM certificate to trust for TLS
  RUNSTEAD_BOARD      The board for tasks, workflow runs and schedules (default: default)
  RUNSTEAD_MODEL_KEY  The key for the built-in agent's model
  RUNSTEAD_LOG        What `serve` logs, such as debug
  RUNSTEAD_STORE      A postgres:// URL, for `serve` to use in place of the data folder's store
  RUNSTEAD_VAULT_KEY  The key for `serve`'s secrets, as 64 hex digits (default: secret.key in the data folder)

A unique prefix serves for any id.";

/// The durable backend for AI agents.
#[derive(Parser)]
#[command(name = "runstead", version, after_help = ENVIRONMENT)]
struct Arguments {
    /// Print one JSON object a line
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    // A helper process starts for every run and every MCP server, so these skip the argument parser and
    // the async runtime.
    let words: Vec<_> = std::env::args_os().skip(1).collect();
    match words.split_first() {
        Some((first, arguments)) if first == helper::SUPERVISE => {
            let Err(cause) = runstead_worker::supervise(arguments) else { return ExitCode::SUCCESS };
            output::print_diagnostic("error", &format!("a run's supervisor failed: {cause}"));
            return ExitCode::FAILURE;
        }
        Some((first, command)) if first == helper::TETHER => return runstead_worker::tether(command).into(),
        Some((first, [])) if first == helper::FIND_SANDBOX => return sandbox::report_mechanism(),
        _ => {}
    }
    let outcome = if words == [helper::AGENT] {
        Threads::OnePerCore.run(commands::agent::run_one())
    } else {
        let Arguments { json, command } = Arguments::parse();
        store::keep_password_off_command_line(&words);
        command.threads().run(command.run(output::Output { json }))
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    if let Some(output::Exit(code)) = error.downcast_ref() {
        return ExitCode::from(*code);
    }
    // A closed pipe is no failure: the reader has all that it wanted, as with `| head`.
    if error.downcast_ref::<std::io::Error>().is_some_and(|cause| cause.kind() == ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    output::print_diagnostic("error", &format!("{error:#}"));
    ExitCode::FAILURE
}
