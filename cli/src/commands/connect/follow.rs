//! Following an operation until it settles: as a card on a terminal, and a line per change elsewhere.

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
};

pub type Copies = BoxStream<'static, runstead_client::Result<Connection>>;

/// The operation each time that it changes, across restarts of the gateway.
fn copies(client: &Client, id: &str) -> Copies {
    let mut replica = Replica::default();
    let copy = move |response| {
        let outcome = replica.apply(response).map(|()| {
            match replica.rows().get("connection").and_then(|row| row.value.clone()) {
                Some(row::Value::Connection(connection)) => Some(*connection),
                _ => None,
            }
        });
        std::future::ready(outcome)
    };
    client.retrying_for(FOREVER).follow(format!("connection/{id}")).try_filter_map(copy).boxed()
}

fn is_connected(connection: &Connection) -> bool {
    connection.targets.iter().all(|target| target.state() == TargetState::Connected)
}

/// Shows an operation that goes on without this command.
pub fn leave(connection: &Connection, output: Output) -> Result<()> {
    output.show(object(connection), || view::rows(connection))?;
    if !connection.is_settled() {
        output.remark(&format!("Follow it with `runstead connect open {}`.", connection.id))?;
    }
    if connection.targets.iter().any(Target::can_retry) { Err(Exit(1).into()) } else { Ok(()) }
}

/// The card on this terminal, until it has settled.
pub async fn show_card(client: &Client, connection: Connection) -> Result<()> {
    let (copies, mut relays) = (copies(client, &connection.id), Relays::new(client));
    let settled = screen::show(client, connection, &Values::default(), copies, &mut relays).await?;
    relays.close().await;
    Ok(output::write(&(view::rows(&settled) + "\n"))?)
}

pub async fn follow(
    client: &Client,
    connection: Connection,
    values: &Values,
    approves: bool,
    output: Output,
) -> Result<()> {
    env_file::warn_of_slips(values, &connection);
    let (copies, mut relays) = (copies(client, &connection.id), Relays::new(client));
    let settled = if !approves && !output.json && output::is_terminal() && std::io::stdin().is_terminal() {
        let settled = screen::show(client, connection, values, copies, &mut relays).await?;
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
        narrate(client, connection, copies, &mut relays, approves, output).await?
    };
    relays.close().await;
    if settled.targets.iter().any(|target| target.tool_count > 0) {
        output.remark("`runstead tool list` shows the tools.")?;
    }
    if is_connected(&settled) { Ok(()) } else { Err(Exit(1).into()) }
}

pub async fn interrupt(client: &Client, connection: &Connection) -> Result<Connection> {
    let request = InterruptConnectionRequest { connection_id: connection.id.clone(), options: None };
    Ok(client.call(request).await?.connection.unwrap_or_default())
}

/// A card that cannot be approved is called off, so that a script leaves nothing in the inbox.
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
        Ok(answered) => Ok(answered.connection.unwrap_or_default()),
        Err(refusal) => {
            drop(interrupt(client, &connection).await);
            Err(refusal.into())
        }
    }
}

async fn narrate(
    client: &Client,
    mut connection: Connection,
    mut copies: Copies,
    relays: &mut Relays,
    stops_at_failure: bool,
    output: Output,
) -> Result<Connection> {
    let (mut stop, mut said) = (Box::pin(stop_signal()?), vec![String::new(); connection.targets.len()]);
    if !stops_at_failure && !connection.is_settled() {
        output::complain(
            "waiting",
            &format!("answer this card with `runstead connect open {}`; scripts give --yes", connection.id),
        );
    }
    loop {
        relays.listen_for(&connection).await;
        let stuck =
            connection.targets.iter().find(|target| stops_at_failure && target.takes_approval()).cloned();
        let rows: Vec<_> = connection.targets.iter().map(|target| view::row(&connection, target)).collect();
        let news: Vec<_> =
            rows.iter().zip(&said).filter(|(row, old)| row != old).map(|(row, _)| row.as_str()).collect();
        if output.json || (!news.is_empty() && stuck.is_none()) {
            output.show(object(&connection), || news.join("\n"))?;
        }
        said = rows;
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
        let mut newer = (&mut copies).try_filter(|copy| std::future::ready(copy.seq > seq));
        connection = tokio::select! {
            copy = newer.try_next() => copy?.unwrap_or(connection),
            () = &mut stop => interrupt(&client.retrying_for(std::time::Duration::ZERO), &connection).await?,
        };
    }
}
