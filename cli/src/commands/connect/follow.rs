//! Following a connection operation until it settles. An operation installs or logs in to some servers or
//! apps, which are its targets. On a terminal it is a form to fill in, and elsewhere each change is printed
//! as a line.

use std::io::IsTerminal;

use anyhow::{Result, bail};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use runstead_client::{Client, Replica, v1::*};

use super::{
    env_file::{self, Values},
    relay::Relays,
    screen, view,
};
use crate::{
    commands::{FOREVER, stop_signal},
    output::{self, Exit, Output, object},
    reply::Required,
};

pub type Updates = BoxStream<'static, runstead_client::Result<Connection>>;

/// The operation each time that it changes, across restarts of the gateway.
fn updates(client: &Client, id: &str) -> Updates {
    let mut replica = Replica::default();
    let apply = move |response| {
        let outcome = replica.apply(response).map(|()| operation_in(&replica));
        std::future::ready(outcome)
    };
    client.retrying_for(FOREVER).follow(format!("connection/{id}")).try_filter_map(apply).boxed()
}

fn operation_in(replica: &Replica) -> Option<Connection> {
    match replica.rows().get("connection")?.value.as_ref()? {
        row::Value::Connection(connection) => Some(Connection::clone(connection)),
        _ => None,
    }
}

fn is_connected(connection: &Connection) -> bool {
    connection.targets.iter().all(|target| target.state() == TargetState::Connected)
}

/// Prints the operation as it is now, without waiting for it to settle. It fails if a target needs a retry.
pub fn leave(connection: &Connection, output: Output) -> Result<()> {
    output.show(object(connection), || view::rows(connection))?;
    if !connection.is_settled() {
        output.remark(&format!("Follow it with `runstead connect open {}`.", connection.id))?;
    }
    if connection.targets.iter().any(Target::can_retry) { Err(Exit(1).into()) } else { Ok(()) }
}

/// Shows the operation's form on this terminal, until it has settled.
pub async fn show_operation(client: &Client, connection: Connection) -> Result<()> {
    let updates = updates(client, &connection.id);
    let mut relays = Relays::new(client);
    let settled = screen::show(client, connection, &Values::default(), updates, &mut relays).await?;
    relays.close().await;
    Ok(output::write(&(view::rows(&settled) + "\n"))?)
}

/// Follows the operation until it settles, and fails unless every target gets connected. With `approves`,
/// every target is approved with `values` and nobody is asked.
pub async fn follow(
    client: &Client,
    connection: Connection,
    values: &Values,
    approves: bool,
    output: Output,
) -> Result<()> {
    env_file::warn_of_misspellings(values, &connection);
    let updates = updates(client, &connection.id);
    let mut relays = Relays::new(client);
    let settled = if !approves && !output.json && output::is_terminal() && std::io::stdin().is_terminal() {
        let settled = screen::show(client, connection, values, updates, &mut relays).await?;
        output::write(&(view::rows(&settled) + "\n"))?;
        settled
    } else {
        if !approves && !values.is_empty() {
            bail!(
                "with no terminal to ask on, --env-file needs --yes; the card is open as {}",
                connection.id
            );
        }
        let connection = if approves { approve(client, connection, values).await? } else { connection };
        print_changes(client, connection, updates, &mut relays, approves, output).await?
    };
    relays.close().await;
    if settled.targets.iter().any(|target| target.tool_count > 0) {
        output.remark("`runstead tool list` shows the tools.")?;
    }
    if is_connected(&settled) { Ok(()) } else { Err(Exit(1).into()) }
}

pub async fn interrupt(client: &Client, connection: &Connection) -> Result<Connection> {
    let request = InterruptConnectionRequest { connection_id: connection.id.clone(), options: None };
    client.call(request).await?.connection.required("connection")
}

/// Approves every target that waits for approval. If the gateway refuses, the operation is interrupted, so
/// that a script leaves nothing in the inbox.
async fn approve(client: &Client, connection: Connection, values: &Values) -> Result<Connection> {
    let answer = |target: &Target| {
        let own = values.iter().filter(|(name, _)| target.fields.iter().any(|field| field.name == **name));
        TargetAnswer {
            name: target.name.clone(),
            skip: false,
            values: own.map(|(name, value)| (name.clone(), value.clone())).collect(),
        }
    };
    let answers: Vec<_> =
        connection.targets.iter().filter(|target| target.takes_approval()).map(answer).collect();
    if answers.is_empty() {
        return Ok(connection);
    }
    match client
        .call(AnswerConnectionRequest { connection_id: connection.id.clone(), answers, ..Default::default() })
        .await
    {
        Ok(answered) => answered.connection.required("connection"),
        Err(refusal) => {
            // The refusal is the error to report, whether or not this succeeds.
            interrupt(client, &connection).await.ok();
            Err(refusal.into())
        }
    }
}

/// Prints each target's row whenever it changes, and returns the operation once it has settled.
async fn print_changes(
    client: &Client,
    mut connection: Connection,
    mut updates: Updates,
    relays: &mut Relays,
    stops_at_failure: bool,
    output: Output,
) -> Result<Connection> {
    let mut stop = Box::pin(stop_signal()?);
    let mut printed_rows = vec![String::new(); connection.targets.len()];
    if !stops_at_failure && !connection.is_settled() {
        output::print_diagnostic(
            "waiting",
            &format!("answer this card with `runstead connect open {}`; scripts give --yes", connection.id),
        );
    }
    loop {
        relays.listen_for(&connection).await;
        // Every target has been approved by now, so one that still waits for approval has failed or lacks a
        // value.
        let stuck = if stops_at_failure {
            connection.targets.iter().find(|target| target.takes_approval()).cloned()
        } else {
            None
        };
        let rows: Vec<_> = connection.targets.iter().map(|target| view::row(&connection, target)).collect();
        let changed_rows: Vec<_> = rows
            .iter()
            .zip(&printed_rows)
            .filter(|(row, old)| row != old)
            .map(|(row, _)| row.as_str())
            .collect();
        if output.json || (!changed_rows.is_empty() && stuck.is_none()) {
            output.show(object(&connection), || changed_rows.join("\n"))?;
        }
        printed_rows = rows;
        if let Some(Target { name, detail, attempt, .. }) = stuck {
            let settled = interrupt(client, &connection).await?;
            let others: Vec<_> = settled
                .targets
                .iter()
                .filter(|other| other.name != name)
                .map(|other| view::row(&settled, other))
                .collect();
            if output.json || !others.is_empty() {
                output.show(object(&settled), || others.join("\n"))?;
            }
            bail!(
                "{name} was not connected: {detail}{}",
                if attempt == 0 { "; give that in --env-file" } else { "" }
            );
        }
        if connection.is_settled() {
            return Ok(connection);
        }
        let seq = connection.seq;
        let mut newer = (&mut updates).try_filter(|update| std::future::ready(update.seq > seq));
        connection = tokio::select! {
            update = newer.try_next() => update?.unwrap_or(connection),
            () = &mut stop => interrupt(&client.retrying_for(std::time::Duration::ZERO), &connection).await?,
        };
    }
}
