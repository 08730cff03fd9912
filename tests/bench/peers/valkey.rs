//! Valkey as a peer in the benchmark. The client is a bare RESP connection, which has less overhead than a
//! client library.

use std::{
    collections::VecDeque,
    hint::black_box,
    io::Write,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use futures::future::{join_all, try_join_all};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::{Process, free_port, scratch, version_of};
use crate::{payload::payload, report::Sample, streams::IN_FLIGHT};

const PAGE: &str = "1000";

pub struct Valkey {
    pub version: String,
    port: u16,
    _server: Process,
    _folder: tempfile::TempDir,
}

fn fresh_key() -> String {
    jiff::Timestamp::now().as_nanosecond().to_string()
}

impl Valkey {
    pub fn start() -> Self {
        let version = version_of("valkey-server");
        let port = free_port();
        let folder = scratch();
        let mut command = Command::new("valkey-server");
        command
            .args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", "", "--dir"])
            .arg(folder.path());
        command.args(["--appendonly", "yes", "--appendfsync", "always"]);
        // A rewrite would fork and copy the data set in the middle of a trial, to the peer's cost.
        command.args(["--auto-aof-rewrite-percentage", "0"]).stdout(Stdio::null());
        Self { version, port, _server: Process::listening_on(port, &mut command), _folder: folder }
    }

    async fn connect(&self) -> Connection {
        let socket = TcpStream::connect(("127.0.0.1", self.port)).await.unwrap();
        socket.set_nodelay(true).unwrap();
        Connection { socket, input: Vec::with_capacity(1 << 20), output: Vec::new() }
    }

    pub async fn appends(&self, clients: usize, each: usize, in_flight: usize) -> Sample {
        let writers = join_all((0..clients).map(|_| self.connect())).await;
        let write = |(writer, number): (Connection, usize)| {
            writer.append(format!("{} {number}", fresh_key()), each, in_flight)
        };
        Sample::of_all(writers.into_iter().zip(0..).map(write)).await
    }

    pub async fn fan_out(&self, subscribers: usize, count: usize) -> Sample {
        let writer = self.connect().await;
        let key = fresh_key();
        let readers = join_all((0..subscribers).map(|_| self.connect())).await;
        let readers: Vec<_> =
            readers.into_iter().map(|reader| tokio::spawn(reader.read(key.clone(), count))).collect();
        let started = Instant::now();
        let latencies = writer.append(key, count, IN_FLIGHT).await;
        try_join_all(readers).await.unwrap();
        Sample::since(started, count * subscribers, latencies)
    }
}

struct Connection {
    socket: TcpStream,
    input: Vec<u8>,
    output: Vec<u8>,
}

impl Connection {
    fn queue(&mut self, words: &[&str]) {
        write!(self.output, "*{}\r\n", words.len()).unwrap();
        for word in words {
            write!(self.output, "${}\r\n{word}\r\n", word.len()).unwrap();
        }
    }

    /// Sends the queued commands, and reads at least one whole reply. It calls `on_string` with each string
    /// in the replies, and returns the number of replies.
    async fn exchange(&mut self, mut on_string: impl FnMut(&str)) -> usize {
        self.socket.write_all(&self.output).await.unwrap();
        self.output.clear();
        let mut reply_count = 0;
        let mut pending_elements = 0_usize;
        while reply_count == 0 || pending_elements > 0 || !self.input.is_empty() {
            assert!(self.socket.read_buf(&mut self.input).await.unwrap() > 0);
            let mut rest = &self.input[..];
            while let Some(children) = element(&mut rest, &mut on_string) {
                pending_elements = pending_elements.saturating_sub(1) + children;
                reply_count += usize::from(pending_elements == 0);
            }
            self.input.drain(..self.input.len() - rest.len());
        }
        reply_count
    }

    async fn append(mut self, key: String, count: usize, in_flight: usize) -> Vec<Duration> {
        let mut waiting = VecDeque::new();
        let mut latencies = Vec::with_capacity(count);
        while latencies.len() < count {
            while waiting.len() < in_flight && latencies.len() + waiting.len() < count {
                self.queue(&["XADD", &key, "*", "text", payload(latencies.len() + waiting.len())]);
                waiting.push_back(Instant::now());
            }
            let answered = self.exchange(|_| {}).await;
            latencies.extend(waiting.drain(..answered).map(|sent| sent.elapsed()));
        }
        latencies
    }

    async fn read(mut self, key: String, count: usize) {
        let mut last_id = "0".to_owned();
        let mut received = 0;
        while received < count {
            self.queue(&["XREAD", "COUNT", PAGE, "BLOCK", "0", "STREAMS", &key, &last_id]);
            // The key, then an id, a field name and a value for each entry.
            let mut place = 0;
            let take = |string: &str| {
                match place % 3 {
                    1 => string.clone_into(&mut last_id),
                    0 if place > 0 => {
                        // A client library hands its caller an owned value, so this reader pays for a copy
                        // too. `black_box` keeps the compiler from removing the copy.
                        let value = black_box(string.to_owned());
                        received += usize::from(!value.is_empty());
                    }
                    _ => {}
                }
                place += 1;
            };
            self.exchange(take).await;
        }
        assert_eq!(received, count);
    }
}

/// Takes one whole RESP element off `input`, and returns how many elements it holds.
fn element(input: &mut &[u8], on_string: &mut impl FnMut(&str)) -> Option<usize> {
    let end = input.iter().position(|byte| *byte == b'\n')?;
    let line = std::str::from_utf8(&input[..end - 1]).unwrap();
    let number: usize = line[1..].parse().unwrap_or_else(|_| panic!("the peer said {line}"));
    if line.starts_with('*') {
        *input = &input[end + 1..];
        return Some(number);
    }
    let (string, rest) = input[end + 1..].split_at_checked(number + 2)?;
    on_string(str::from_utf8(&string[..number]).unwrap());
    *input = rest;
    Some(0)
}
