//! A card as an item of the inbox.

use anyhow::{Result, bail};
use runstead_client::{Client, v1::*};
use serde_json::{Map, Value};

use super::view;
use crate::output::{Exit, Output, indented, object};

pub fn json(connection: &Connection) -> Map<String, Value> {
    let mut json = object(connection);
    json.shift_insert(1, "kind".to_owned(), "connection".into());
    json
}

pub fn describe(connection: &Connection) -> String {
    let row = |target: &Target| {
        let lines = [
            format!("{}: {}", target.name, view::status(target, connection.settled_by())),
            format!("  {}", view::link(target).unwrap_or(&target.summary)),
        ];
        lines.join("\n").trim_end().to_owned()
    };
    let choices = format!(
        "approve | skip | continue | cancel, or fill it in with `runstead connect open {}`",
        connection.id
    );
    indented(&connection.targets.iter().map(row).chain([choices]).collect::<Vec<_>>().join("\n"), 2)
}

pub async fn answer(client: &Client, connection: &Connection, word: &str, output: Output) -> Result<()> {
    let connection_id = connection.id.clone();
    let all = |skip| {
        connection
            .targets
            .iter()
            .map(|target| TargetAnswer { name: target.name.clone(), skip, ..Default::default() })
            .collect()
    };
    let answered = match word {
        "approve" | "skip" => {
            client
                .call(AnswerConnectionRequest {
                    connection_id,
                    answers: all(word == "skip"),
                    ..Default::default()
                })
                .await?
                .connection
        }
        "continue" => {
            client
                .call(AnswerConnectionRequest { connection_id, move_on: true, ..Default::default() })
                .await?
                .connection
        }
        "cancel" => {
            client.call(InterruptConnectionRequest { connection_id, options: None }).await?.connection
        }
        _ => bail!(
            "a connection card takes approve, skip, continue or cancel; give it values with `runstead connect open {connection_id}`"
        ),
    };
    let answered = answered.unwrap_or_default();
    super::follow::leave(&answered, output)?;
    if word == "approve" && answered.targets.iter().any(Target::takes_approval) {
        Err(Exit(1).into())
    } else {
        Ok(())
    }
}
