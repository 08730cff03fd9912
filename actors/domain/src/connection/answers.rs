//! What a person can say to a card.

use std::collections::BTreeMap;

use borsh::{BorshDeserialize, BorshSerialize};
use runstead_proto::{Result, limits::KIB, v1::*, word};

use super::Card;
use crate::{validate, wrong_state};

const SECRET_BYTES: usize = 16 * KIB;
/// All of one target's values that are not secret.
const PLAIN_BYTES: usize = 4 * KIB;

/// An answer whose secrets are in the vault.
#[derive(Clone, Default, Debug, BorshSerialize, BorshDeserialize)]
pub struct Reply {
    pub name: String,
    pub skip: bool,
    pub values: BTreeMap<String, SetupValue>,
}

impl Reply {
    /// Splits an answer's values into those that it can hold, and the secrets by field. No refusal
    /// repeats what was typed, since a secret may have landed in the wrong place.
    pub fn of(answer: TargetAnswer, target: &Target) -> Result<(Self, Vec<(String, String)>)> {
        let (mut reply, mut secrets) =
            (Self { name: answer.name, skip: answer.skip, ..Self::default() }, Vec::new());
        for (name, text) in answer.values.into_iter().filter(|_| !answer.skip) {
            let Some(field) = target.fields.iter().find(|field| field.name == name) else {
                let names: Vec<_> = target.fields.iter().map(|field| &*field.name).collect();
                let takes = if names.is_empty() {
                    "no values".to_owned()
                } else {
                    format!("only {}", names.join(", "))
                };
                return Err(Error::invalid(format!("{} takes {takes}, and was given another", target.name)));
            };
            validate::size(&name, &text, if field.secret { SECRET_BYTES } else { PLAIN_BYTES })?;
            match text.trim() {
                "" => {}
                text if text.contains('\0') => return Err(Error::invalid(format!("{name} has a NUL"))),
                text if field.secret => secrets.push((name, text.to_owned())),
                text => drop(
                    reply
                        .values
                        .insert(name, SetupValue { kind: Some(setup_value::Kind::Text(text.to_owned())) }),
                ),
            }
        }
        Ok((reply, secrets))
    }
}

/// Names the required fields that have no value.
pub(super) fn missing(target: &Target) -> Option<String> {
    let lacks = |field: &&SetupField| field.required && !field.is_set && field.default_value.is_empty();
    let names: Vec<_> = target.fields.iter().filter(lacks).map(|field| &*field.name).collect();
    (!names.is_empty()).then(|| format!("it needs {}", names.join(", ")))
}

impl Card<'_> {
    pub fn answer(&mut self, replies: Vec<Reply>, move_on: bool) -> Result<()> {
        self.context.caller.require_person("answer a connection card")?;
        let attempt_seq = self.connection.seq + 1;
        for Reply { name, skip, values } in replies {
            match self.connection.target(&name).filter(|target| !target.is_resolved()).cloned() {
                Some(target) if skip => {
                    self.shift(Target { state: TargetState::Skipped.into(), ..target }, Mover::User)
                }
                Some(mut target) if target.takes_approval() => {
                    target.values.extend(values);
                    let size_bytes = target
                        .values
                        .values()
                        .filter(|value| value.secret_id().is_none())
                        .map(prost::Message::encoded_len)
                        .sum();
                    if size_bytes > PLAIN_BYTES {
                        return Err(Error::too_large(
                            &format!("what is given for {name}, secrets aside,"),
                            size_bytes,
                            PLAIN_BYTES,
                        ));
                    }
                    target
                        .fields
                        .iter_mut()
                        .for_each(|field| field.is_set |= target.values.contains_key(&field.name));
                    self.approve(target, attempt_seq);
                }
                _ => {}
            }
        }
        if move_on {
            self.settle(SettledBy::Continue);
        }
        Ok(())
    }

    /// Even an approval that starts nothing gets a frame, which is what unlocks its control.
    fn approve(&mut self, target: Target, attempt_seq: u64) {
        match missing(&target) {
            Some(detail) => self.shift(Target { detail, ..target }, Mover::User),
            None => self.begin(target, attempt_seq),
        }
    }

    pub fn retry(&mut self, names: &[String]) -> Result<()> {
        self.context.caller.require_person("answer a connection card")?;
        let (id, attempt_seq) = (&self.connection.id, self.connection.seq + 1);
        if self.connection.is_settled() {
            return Err(Error::new(
                Reason::AlreadyAnswered,
                format!("{id} has settled; open another operation"),
            ));
        }
        if let Some(name) = names.iter().find(|name| self.connection.target(name).is_none()) {
            return Err(Error::new(Reason::NotFound, format!("{id} has no target {name:?}")).with_value(name));
        }
        let targets: Vec<_> =
            self.connection.targets.iter().filter(|target| names.contains(&target.name)).cloned().collect();
        if targets.is_empty() || targets.iter().any(|target| target.kind != targets[0].kind) {
            return Err(Error::invalid(
                "name one or more targets, all MCP servers or all managed connectors",
            ));
        }
        if let Some(target) = targets.iter().find(|target| !target.can_retry()) {
            return Err(wrong_state(format!(
                "{} is {}; only a failed or expired target is tried again",
                target.name,
                word(target.state())
            )));
        }
        targets.into_iter().for_each(|target| self.approve(target, attempt_seq));
        Ok(())
    }
}
