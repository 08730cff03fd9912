//! Finding the actor of a stream, and starting it if it is not loaded.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
};

use actix::{Actor, Addr};
use parking_lot::Mutex;
use runstead_domain::Kind;
use runstead_proto::StreamName;

use super::{
    Actors,
    actor::{Mail, StreamActor},
};

/// The loaded actors of one kind, by stream.
#[derive(Default)]
pub struct Registry<K: Kind> {
    loaded: Mutex<HashMap<StreamName, Entry<K>>>,
    /// It picks a stream's thread.
    hasher: RandomState,
}

struct Entry<K: Kind> {
    address: Addr<StreamActor<K>>,
    sent_count: u64,
}

impl<K: Kind> Entry<K> {
    fn send(&mut self, mail: Mail<K>) {
        self.sent_count += 1;
        self.address.do_send(mail);
    }
}

impl<K: Kind> Actors<K> {
    /// Starts the stream's actor if need be.
    pub(super) fn send(&self, stream: &StreamName, mail: Mail<K>) {
        let registry = &self.0.registry;
        let mut loaded = registry.loaded.lock();
        // A panic in a rule is caught, but one elsewhere kills the actor. A dead actor is replaced below.
        if let Some(entry) = loaded.get_mut(stream)
            && entry.address.connected()
        {
            return entry.send(mail);
        }
        let Some(hooks) = self.hooks() else { return };
        let arbiters = &self.engine().arbiters;
        let arbiter = &arbiters[registry.hasher.hash_one(stream) as usize % arbiters.len()];
        let actors = self.clone();
        let name = stream.clone();
        let address = StreamActor::start_in_arbiter(arbiter, |_| StreamActor::new(actors, hooks, name));
        let mut entry = Entry { address, sent_count: 0 };
        entry.send(mail);
        loaded.insert(stream.clone(), entry);
    }
}

impl<K: Kind> Registry<K> {
    /// Drops the mail if the actor is not loaded.
    pub fn send_if_loaded(&self, stream: &StreamName, mail: Mail<K>) {
        if let Some(entry) = self.loaded.lock().get_mut(stream) {
            entry.send(mail);
        }
    }

    pub fn wake_all(&self) {
        for entry in self.loaded.lock().values_mut() {
            entry.send(Mail::Wake);
        }
    }

    pub fn is_loaded(&self, stream: &StreamName) -> bool {
        self.loaded.lock().get(stream).is_some_and(|entry| entry.address.connected())
    }

    /// Unregisters an actor, unless mail is still on its way to it. Returns whether the actor may stop.
    pub fn retire(&self, stream: &StreamName, received_count: u64) -> bool {
        let mut loaded = self.loaded.lock();
        let has_had_all_mail = loaded.get(stream).is_some_and(|entry| entry.sent_count == received_count);
        if has_had_all_mail {
            loaded.remove(stream);
        }
        has_had_all_mail
    }
}
