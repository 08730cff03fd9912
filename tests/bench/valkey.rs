//! The peer's side. The client is a bare RESP connection, which costs it less than a library would.

use std::{
    collections::VecDeque,
    io::Write,
    path::Path,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use futures::future::join_all;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{IN_FLIGHT, SUBSCRIBERS, Work, payload, report::Sample};

const PAGE: &str = "1000";

pub struct Valkey {
    pub version: String,
    port: u16,
    child: Child,
}

impl Valkey {
    pub async fn start(folder: &Path) -> Self {
        let version = |program| {
            Some((
                program,
                String::from_utf8(Command::new(program).arg("--version").output().ok()?.stdout).ok()?,
            ))
        };
        let (program, version) = ["valkey-server", "redis-server"]
            .into_iter()
            .find_map(version)
            .expect("valkey-server or redis-server is on PATH");
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut command = Command::new(program);
        command.args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", "", "--dir"]).arg(folder);
        // A rewrite would fork and copy the data set in the middle of a trial, to the peer's cost.
        command.args([
            "--appendonly",
            "yes",
            "--appendfsync",
            "always",
            "--auto-aof-rewrite-percentage",
            "0",
        ]);
        let valkey = Self {
            version: version.split(" sha=").next().unwrap().to_owned(),
            port,
            child: command.stdout(Stdio::null()).spawn().unwrap(),
        };
        let deadline = Instant::now() + Duration::from_secs(10);
        while TcpStream::connect(("127.0.0.1", port)).await.is_err() {
            assert!(Instant::now() < deadline, "{program} did not start");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        valkey
    }

    async fn connect(&self) -> Connection {
        let socket = TcpStream::connect(("127.0.0.1", self.port)).await.unwrap();
        socket.set_nodelay(true).unwrap();
        Connection { socket, input: Vec::with_capacity(1 << 20), output: Vec::new() }
    }

    pub async fn run(&self, work: Work, key: &str) -> Sample {
        let (writer, key) = (self.connect().await, key.to_owned());
        match work {
            Work::Appends { clients, each, .. } => {
                let writers = join_all((0..clients).map(|_| self.connect())).await;
                let started = Instant::now();
                let write = |(index, writer): (usize, Connection)| {
                    tokio::spawn(writer.append(format!("{key} {index}"), each, 1))
                };
                let latencies = join_all(writers.into_iter().enumerate().map(write)).await;
                Sample::since(
                    started,
                    clients * each,
                    latencies.into_iter().flat_map(|each| each.unwrap()).collect(),
                )
            }
            Work::Pipelined { count } => {
                Sample::since(Instant::now(), count, writer.append(key, count, IN_FLIGHT).await)
            }
            Work::FanOut { count } => {
                let readers = join_all((0..SUBSCRIBERS).map(|_| self.connect())).await;
                let readers: Vec<_> =
                    readers.into_iter().map(|reader| tokio::spawn(reader.read(key.clone(), count))).collect();
                let started = Instant::now();
                writer.append(key, count, IN_FLIGHT).await;
                join_all(readers).await.into_iter().for_each(|read| read.unwrap());
                Sample::since(started, count * SUBSCRIBERS, Vec::new())
            }
            Work::Replay { count } => {
                writer.append(key.clone(), count, IN_FLIGHT).await;
                let (reader, started) = (self.connect().await, Instant::now());
                reader.read(key, count).await;
                Sample::since(started, count, Vec::new())
            }
        }
    }
}

impl Drop for Valkey {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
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
        words.iter().for_each(|word| write!(self.output, "${}\r\n{word}\r\n", word.len()).unwrap());
    }

    /// Sends what is queued, and gives at least one reply, each as its strings in order.
    async fn exchange(&mut self) -> Vec<Vec<String>> {
        self.socket.write_all(&self.output).await.unwrap();
        self.output.clear();
        let (mut replies, mut strings, mut owed) = (Vec::new(), Vec::new(), 1);
        while replies.is_empty() || owed != 1 || !strings.is_empty() || !self.input.is_empty() {
            assert!(self.socket.read_buf(&mut self.input).await.unwrap() > 0);
            let mut rest = &self.input[..];
            while let Some(children) = element(&mut rest, &mut strings) {
                owed = owed + children - 1;
                if owed == 0 {
                    replies.push(std::mem::take(&mut strings));
                    owed = 1;
                }
            }
            self.input.drain(..self.input.len() - rest.len());
        }
        replies
    }

    async fn append(mut self, key: String, count: usize, in_flight: usize) -> Vec<Duration> {
        let (mut waiting, mut latencies) = (VecDeque::new(), Vec::with_capacity(count));
        while latencies.len() < count {
            while waiting.len() < in_flight && latencies.len() + waiting.len() < count {
                self.queue(&["XADD", &key, "*", "text", payload(latencies.len() + waiting.len())]);
                waiting.push_back(Instant::now());
            }
            let answered = self.exchange().await.len();
            latencies.extend(waiting.drain(..answered).map(|sent| sent.elapsed()));
        }
        latencies
    }

    async fn read(mut self, key: String, count: usize) {
        let (mut last_id, mut received) = ("0".to_owned(), 0);
        while received < count {
            self.queue(&["XREAD", "COUNT", PAGE, "BLOCK", "0", "STREAMS", &key, &last_id]);
            // The key, then an id, a field name and a value for each entry.
            let mut strings = self.exchange().await.remove(0);
            received += strings.len() / 3;
            last_id = strings.swap_remove(strings.len() - 3);
        }
        assert_eq!(received, count);
    }
}

/// Takes one whole RESP element off `input`, and gives how many elements it holds.
fn element(input: &mut &[u8], strings: &mut Vec<String>) -> Option<usize> {
    let end = input.iter().position(|byte| *byte == b'\n')?;
    let line = std::str::from_utf8(&input[..end - 1]).unwrap();
    let number: usize = line[1..].parse().unwrap_or_else(|_| panic!("the peer said {line}"));
    if line.starts_with('*') {
        *input = &input[end + 1..];
        return Some(number);
    }
    let (string, rest) = input[end + 1..].split_at_checked(number + 2)?;
    strings.push(String::from_utf8(string[..number].to_vec()).unwrap());
    *input = rest;
    Some(0)
}
