//! When each lease runs out. Only memory knows, since renewals are not logged.

use std::collections::{BTreeSet, HashMap};

use runstead_proto::time::Micros;

#[derive(Default)]
pub struct Leases {
    expiries: HashMap<u64, Micros>,
    by_expiry: BTreeSet<(Micros, u64)>,
}

impl Leases {
    pub fn set(&mut self, id: u64, expiry: Micros) {
        if let Some(earlier) = self.expiries.insert(id, expiry) {
            self.by_expiry.remove(&(earlier, id));
        }
        self.by_expiry.insert((expiry, id));
    }

    /// Removes ended leases from the front of the expiry order. It stops at the first live lease, so that a
    /// commit never has to visit all of them.
    pub fn drop_ended(&mut self, is_live: impl Fn(u64) -> bool) {
        while let Some(&(_, id)) = self.by_expiry.first().filter(|(_, id)| !is_live(*id)) {
            self.by_expiry.pop_first();
            self.expiries.remove(&id);
        }
    }

    pub fn next_expiry(&self) -> Option<Micros> {
        self.by_expiry.first().map(|(expiry, _)| *expiry)
    }

    /// The ids of the leases whose time has run out. The state may have ended some of those leases already.
    pub fn expired(&self, now: Micros) -> impl Iterator<Item = u64> {
        self.by_expiry.range(..=(now, u64::MAX)).map(|(_, id)| *id)
    }
}
