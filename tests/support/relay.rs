//! A TCP proxy between a process and its server, which stalls or cuts connections on demand.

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

/// The first time that a request contains this text, the relay breaks its connection just before the answer.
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
    /// Starts a relay in front of the server at `url`, and gives the URL that leads through it.
    pub fn before(url: &str) -> (Arc<Self>, String) {
        let relay = Arc::new(Self::default());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let target = url.split('/').nth(2).unwrap().rsplit('@').next().unwrap().to_owned();
        let shared = relay.clone();
        let relayed_url = url.replace(&target, &listener.local_addr().unwrap().to_string());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(&target) else { continue };
                let loses_answer = Arc::new(AtomicBool::new(false));
                for (from, to, is_answer) in [(&client, &server, false), (&server, &client, true)] {
                    let relay = shared.clone();
                    let loses_answer = loses_answer.clone();
                    let ends = [from, to].map(|end| end.try_clone().unwrap());
                    thread::spawn(move || relay.forward(ends, is_answer, &loses_answer));
                }
            }
        });
        (relay, relayed_url)
    }

    fn forward(&self, [mut from, mut to]: [TcpStream; 2], is_answer: bool, loses_answer: &AtomicBool) {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            while self.is_silent.load(SeqCst) {
                thread::sleep(Duration::from_millis(10));
            }
            if holds(&buffer[..count], UNANSWERED) && !self.has_broken.swap(true, SeqCst) {
                loses_answer.store(true, SeqCst);
            }
            let is_lost = self.is_cut.load(SeqCst) || (is_answer && loses_answer.load(SeqCst));
            if is_lost || to.write_all(&buffer[..count]).is_err() {
                break;
            }
        }
        // The other side may have closed it already.
        to.shutdown(Shutdown::Both).ok();
    }
}
