//! PostgreSQL with its defaults, as an event table. Statements are prepared, and rows come in binary.

use std::{pin::pin, time::Instant};

use futures::{TryStreamExt, future::join_all};
use tokio_postgres::{Client, NoTls};

use crate::{
    payload::payload,
    postgres::{Postgres, sql},
    report::Sample,
};

/// A PostgreSQL server with a table of events.
pub struct Events {
    pub version: String,
    pub server: Postgres,
}

impl Events {
    pub fn start() -> Self {
        let mut server = Postgres::unstarted();
        server.start(&["max_connections=200"]);
        sql(
            &server.url,
            "CREATE TABLE events (stream text, seq bigint, body text NOT NULL, PRIMARY KEY (stream, seq))",
        );
        Self { version: format!("PostgreSQL {}", sql(&server.url, "SHOW server_version")), server }
    }

    async fn connect(&self) -> Client {
        let (client, connection) = tokio_postgres::connect(&self.server.url, NoTls).await.unwrap();
        tokio::spawn(connection);
        client
    }

    pub async fn inserts(&self, clients: usize, each: usize) -> Sample {
        let prepare = async |number| {
            let client = self.connect().await;
            let insert = client.prepare("INSERT INTO events VALUES ($1, $2, $3)").await.unwrap();
            (client, insert, format!("{} {number}", jiff::Timestamp::now()))
        };
        let writers = join_all((0..clients).map(prepare)).await;
        Sample::of_all(writers.into_iter().map(|(client, insert, stream)| async move {
            let mut latencies = Vec::with_capacity(each);
            for seq in 0..each {
                let sent = Instant::now();
                client.execute(&insert, &[&stream, &(seq as i64), &payload(seq)]).await.unwrap();
                latencies.push(sent.elapsed());
            }
            latencies
        }))
        .await
    }

    /// Stores an event for each of these streams, in this order.
    pub async fn load(&self, streams: &[&str]) {
        let client = self.connect().await;
        let seqs = Vec::from_iter(0..streams.len() as i64);
        let bodies: Vec<_> = (0..streams.len()).map(payload).collect();
        let insert = "INSERT INTO events SELECT unnest($1::text[]), unnest($2::bigint[]), unnest($3::text[])";
        client.execute(insert, &[&streams, &seqs, &bodies]).await.unwrap();
        sql(&self.server.url, "VACUUM ANALYZE events");
        sql(&self.server.url, "CHECKPOINT");
    }

    pub async fn replay(&self, stream: &str, count: usize) -> Sample {
        let client = self.connect().await;
        let select =
            client.prepare("SELECT seq, body FROM events WHERE stream = $1 ORDER BY seq").await.unwrap();
        let started = Instant::now();
        let mut received = 0;
        let mut rows = pin!(client.query_raw(&select, [stream]).await.unwrap());
        while let Some(row) = rows.try_next().await.unwrap() {
            std::hint::black_box((row.get::<_, i64>(0), row.get::<_, String>(1)));
            received += 1;
        }
        assert_eq!(received, count);
        Sample::since(started, count, vec![started.elapsed()])
    }
}
