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
        let has_live_work = self.leases.next_expiry().is_some() || !self.state.effects().is_empty();
        if has_live_work { Some(0) } else { self.state.timer().map(|(time, _)| time) }
    }

    /// Whether the actor must stay loaded. Deadlines alone do not keep it: the due index wakes it.
    pub fn has_live_work(&self) -> bool {
        self.stored_due == Some(0) || self.has_commits_in_flight()
    }

    pub(super) fn renew(&mut self, lease_ids: Vec<u64>, now: Micros) {
        for id in lease_ids {
            if let Some(lease) = self.state.lease(id) {
                self.leases.set(id, now + lease.period_micros);
            }
        }
    }

    pub fn renew_every_lease(&mut self, now: Micros) {
        self.renew(self.state.lease_ids(), now);
    }

    /// The next deadline or lease expiry.
    pub fn next_alarm(&self) -> Option<Micros> {
        if self.is_importing {
            return None;
        }
        let timer = self.state.timer().map(|(time, _)| time);
        timer.into_iter().chain(self.leases.next_expiry()).min()
    }

    /// The commands that the deadlines and leases which have passed call for.
    pub fn alarms(&self, now: Micros) -> Vec<K::Command> {
        if self.is_importing {
            return Vec::new();
        }
        let timer = self.state.timer().filter(|(time, _)| *time <= now).map(|(_, command)| command);
        let expiries = self.leases.expired(now).filter_map(|id| Some(self.state.lease(id)?.on_expiry));
        timer.into_iter().chain(expiries).collect()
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
