//! A person's answers to a connection operation: approving a target with its setup values, skipping it,
//! or having it tried again.

use std::collections::BTreeMap;

use borsh::{BorshDeserialize, BorshSerialize};
use runstead_proto::{Result, limits::KIB, v1::*, word};

use super::OperationDraft;
use crate::{validate, wrong_state};

const SECRET_BYTES: usize = 16 * KIB;
/// The limit on all of one target's values that are not secret.
const PLAIN_BYTES: usize = 4 * KIB;

/// A person's answer for one target, which is a server or an app to connect. Its secrets have been moved to
/// the vault, so `values` has only their ids.
#[derive(Clone, Default, Debug, BorshSerialize, BorshDeserialize)]
pub struct Reply {
    pub name: String,
    pub skip: bool,
    pub values: BTreeMap<String, SetupValue>,
}

impl Reply {
    /// Splits an answer into a reply with its plain values, and its secrets by field. No refusal repeats
    /// what was typed, since a secret may have been put in the wrong place.
    pub fn of(answer: TargetAnswer, target: &Target) -> Result<(Self, Vec<(String, String)>)> {
        let mut reply = Self { name: answer.name, skip: answer.skip, ..Self::default() };
        let mut secrets = Vec::new();
        if answer.skip {
            return Ok((reply, secrets));
        }
        for (name, text) in answer.values {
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
                text => {
                    reply
                        .values
                        .insert(name, SetupValue { kind: Some(setup_value::Kind::Text(text.to_owned())) });
                }
            }
        }
        Ok((reply, secrets))
    }
}

/// A sentence that names the required fields that have no value, if there are any.
pub(super) fn missing(target: &Target) -> Option<String> {
    let lacks = |field: &&SetupField| field.required && !field.is_set && field.default_value.is_empty();
    let names: Vec<_> = target.fields.iter().filter(lacks).map(|field| &*field.name).collect();
    (!names.is_empty()).then(|| format!("it needs {}", names.join(", ")))
}

/// Gives the target these setup values, and marks their fields as set.
fn add_values(target: &mut Target, values: BTreeMap<String, SetupValue>) -> Result<()> {
    target.values.extend(values);
    let plain = target.values.values().filter(|value| value.secret_id().is_none());
    let size_bytes = plain.map(prost::Message::encoded_len).sum();
    if size_bytes > PLAIN_BYTES {
        let what = format!("what is given for {}, secrets aside,", target.name);
        return Err(Error::too_large(&what, size_bytes, PLAIN_BYTES));
    }
    for field in &mut target.fields {
        field.is_set |= target.values.contains_key(&field.name);
    }
    Ok(())
}

impl OperationDraft<'_> {
    /// Takes a person's replies. One for a target that is unknown or already resolved is ignored. With
    /// `move_on`, the operation settles, which ends it, without waiting for the other targets.
    pub fn answer(&mut self, replies: Vec<Reply>, move_on: bool) -> Result<()> {
        self.context.caller.require_person("answer a connection card")?;
        let attempt_seq = self.connection.seq + 1;
        for Reply { name, skip, values } in replies {
            match self.connection.target(&name).filter(|target| !target.is_resolved()).cloned() {
                Some(target) if skip => {
                    self.move_target(Target { state: TargetState::Skipped.into(), ..target }, Mover::User)
                }
                Some(mut target) if target.takes_approval() => {
                    add_values(&mut target, values)?;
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

    /// Begins an attempt, unless a required value is missing. In that case the target's `detail` records what
    /// is missing. An event is needed either way, because a client disables the target's controls from its
    /// answer until the next event.
    fn approve(&mut self, target: Target, attempt_seq: u64) {
        match missing(&target) {
            Some(detail) => self.move_target(Target { detail, ..target }, Mover::User),
            None => self.begin(target, attempt_seq),
        }
    }

    pub fn retry(&mut self, names: &[String]) -> Result<()> {
        self.context.caller.require_person("answer a connection card")?;
        let id = &self.connection.id;
        let attempt_seq = self.connection.seq + 1;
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
        for target in targets {
            self.approve(target, attempt_seq);
        }
        Ok(())
    }
}
