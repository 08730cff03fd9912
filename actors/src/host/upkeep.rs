//! Follow-up work, derived from state: deadlines, leases and effects.

use std::collections::HashMap;

use runstead_domain::{Effect, Kind};
use runstead_proto::time::Micros;

use super::Host;

impl<K: Kind> Host<K> {
    /// When the stream needs an actor: never, at its next deadline, or at all times (0).
    pub(super) fn due(&self) -> Option<Micros> {
        if self.is_importing {
            return None;
        }
        let has_live_work = !self.state.leases().is_empty() || !self.state.effects().is_empty();
        if has_live_work { Some(0) } else { self.state.timer().map(|(time, _)| time) }
    }

    /// Whether the actor must stay loaded. Deadlines alone do not keep it: the due index wakes it.
    pub fn has_live_work(&self) -> bool {
        self.stored_due == Some(0) || self.has_commits_in_flight()
    }

    /// Starts the period of each new lease, and forgets those that have ended.
    pub(super) fn track_leases(&mut self, now: Micros) {
        let leases = self.state.leases();
        self.last_seen.retain(|id, _| leases.iter().any(|lease| lease.id == *id));
        for lease in leases {
            self.last_seen.entry(lease.id).or_insert(now);
        }
    }

    /// Every deadline and lease expiry, with the command that it calls for.
    pub fn alarms(&self) -> Vec<(Micros, K::Command)> {
        if self.is_importing {
            return Vec::new();
        }
        let leases = self.state.leases().into_iter();
        let expiries = leases.filter_map(|lease| {
            Some((self.last_seen.get(&lease.id)? + lease.period_micros, lease.on_expiry))
        });
        self.state.timer().into_iter().chain(expiries).collect()
    }

    /// The effects to start once the present state is durable: per target, the oldest, once.
    pub fn take_effects(&mut self) -> Vec<Effect<K::Work>> {
        let mut effects = if self.is_importing { Vec::new() } else { self.state.effects() };
        let mut oldest = HashMap::new();
        effects.retain(|effect| {
            let is_oldest = *oldest.entry(effect.target.clone()).or_insert(effect.id) == effect.id;
            is_oldest && self.started_effects.get(&effect.target) != Some(&effect.id)
        });
        self.started_effects = oldest;
        effects
    }
}
