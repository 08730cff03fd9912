//! The shared settings that `runstead config` changes.

use runstead_proto::{
    Result,
    v1::{ConfigEntry, Error},
};

use super::Settings;
use crate::validate::DURATION_MS;

/// One shared setting. Each is a duration in milliseconds.
#[derive(Clone, Copy)]
pub struct Setting {
    key: &'static str,
    default_ms: u32,
    description: &'static str,
}

impl Setting {
    pub const APPROVAL_TIMEOUT: Self = Self {
        key: "approval.timeout_ms",
        default_ms: 300_000,
        description: "How long an approval waits before it is denied",
    };
    pub const CLARIFY_TIMEOUT: Self =
        Self { key: "clarify.timeout_ms", default_ms: 3_600_000, description: "How long a question waits" };
    pub const CONNECTION_TIMEOUT: Self = Self {
        key: "connection.timeout_ms",
        default_ms: 300_000,
        description: "How long a connection operation stays open",
    };
    pub const TURN_LEASE: Self = Self {
        key: "turn.lease_ms",
        default_ms: 30_000,
        description: "How long a turn's writer may be silent before the turn is interrupted",
    };
    pub const CLAIM_LEASE: Self = Self {
        key: "claim.lease_ms",
        default_ms: 900_000,
        description: "How long a run that was claimed by hand may go without a heartbeat",
    };
    pub const WORKER_GRACE: Self = Self {
        key: "worker.grace_ms",
        default_ms: 5000,
        description: "How long after a worker on the gateway's host has died its tasks are offered again",
    };
    pub const WORKER_LEASE: Self = Self {
        key: "worker.lease_ms",
        default_ms: 60_000,
        description: "How long a worker may be silent, or the gateway away, before runs are stopped",
    };
    const ALL: [Self; 7] = [
        Self::APPROVAL_TIMEOUT,
        Self::CLAIM_LEASE,
        Self::CLARIFY_TIMEOUT,
        Self::CONNECTION_TIMEOUT,
        Self::TURN_LEASE,
        Self::WORKER_GRACE,
        Self::WORKER_LEASE,
    ];
}

impl Settings {
    pub fn duration_ms(&self, setting: Setting) -> u32 {
        self.config.get(setting.key).and_then(|value| value.parse().ok()).unwrap_or(setting.default_ms)
    }

    /// A setting's value now, and what it would be if it were set to `value`, or with `None` unset.
    pub fn preview(&self, key: &str, value: Option<String>) -> Result<[String; 2]> {
        let setting = validate(key, value.as_deref())?;
        Ok([self.duration_ms(setting).to_string(), value.unwrap_or_else(|| setting.default_ms.to_string())])
    }

    /// Every setting, changed or not.
    pub fn config_entries(&self) -> Vec<ConfigEntry> {
        let entry = |setting: Setting| ConfigEntry {
            key: setting.key.to_owned(),
            value: self.duration_ms(setting).to_string(),
            default_value: setting.default_ms.to_string(),
            description: setting.description.to_owned(),
        };
        Setting::ALL.map(entry).into()
    }
}

/// The setting with this key, if it exists and can take the value.
pub(super) fn validate(key: &str, value: Option<&str>) -> Result<Setting> {
    let setting = Setting::ALL
        .into_iter()
        .find(|setting| setting.key == key)
        .ok_or_else(|| Error::not_found("config", key))?;
    let Some(value) = value else { return Ok(setting) };
    if value.parse().is_ok_and(|duration_ms| DURATION_MS.contains(&duration_ms)) {
        return Ok(setting);
    }
    let (least, most) = DURATION_MS.into_inner();
    Err(Error::invalid(format!("{key} takes milliseconds from {least} to {most}, not {value:?}"))
        .with_value(value))
}
