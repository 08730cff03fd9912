//! A network between a process and its server, which fails on demand.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use crate::helpers::holds;

/// The connection that carries this breaks just before its answer, once.
pub const UNANSWERED: &str = "the answer to this is lost";

#[derive(Default)]
pub struct Relay {
    /// Nothing passes, and nothing is closed.
    pub is_silent: AtomicBool,
    /// Every connection is closed as soon as it carries anything.
    pub is_cut: AtomicBool,
    has_broken: AtomicBool,
}

impl Relay {
    /// Gives the URL that leads through it.
    pub fn before(url: &str) -> (Arc<Self>, String) {
        let (relay, listener) = (Arc::new(Self::default()), TcpListener::bind("127.0.0.1:0").unwrap());
        let target = url.split('/').nth(2).unwrap().rsplit('@').next().unwrap().to_owned();
        let (own, own_url) =
            (relay.clone(), url.replace(&target, &listener.local_addr().unwrap().to_string()));
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(&target) else { continue };
                let is_doomed = Arc::new(AtomicBool::new(false));
                for (from, to, is_answer) in [(&client, &server, false), (&server, &client, true)] {
                    let (relay, is_doomed, ends) =
                        (own.clone(), is_doomed.clone(), [from, to].map(|end| end.try_clone().unwrap()));
                    thread::spawn(move || relay.carry(ends, is_answer, &is_doomed));
                }
            }
        });
        (relay, own_url)
    }

    fn carry(&self, [mut from, mut to]: [TcpStream; 2], is_answer: bool, is_doomed: &AtomicBool) {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            while self.is_silent.load(SeqCst) {
                thread::sleep(Duration::from_millis(10));
            }
            if holds(&buffer[..count], UNANSWERED) && !self.has_broken.swap(true, SeqCst) {
                is_doomed.store(true, SeqCst);
            }
            let is_lost = self.is_cut.load(SeqCst) || (is_answer && is_doomed.load(SeqCst));
            if is_lost || to.write_all(&buffer[..count]).is_err() {
                break;
            }
        }
        drop(to.shutdown(Shutdown::Both));
    }
}
