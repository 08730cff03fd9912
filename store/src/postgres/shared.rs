//! What a node's readers, writer and keeper share.

use std::{sync::Arc, time::Instant};

use tokio::sync::{Notify, watch};

use super::{PostgresUrl, database::Database, loose::Loose};
use crate::{
    LogId, Owner, Position, Result, StoreError,
    shards::{SHARD_COUNT, View},
};

pub struct Shared {
    pub id: LogId,
    /// Marks this node's entries in the journal.
    pub started_micros: i64,
    pub database: Database,
    pub loose: Loose,
    pub position: watch::Sender<Position>,
    pub view: watch::Sender<View>,
    pub problem: watch::Sender<Option<StoreError>>,
    pub dismissal: watch::Sender<Option<StoreError>>,
    pub shards_moved: Notify,
    pub has_written: Notify,
    pub others_have_written: Notify,
}

impl Shared {
    pub fn new(url: &PostgresUrl, id: LogId, started_micros: i64, connections: usize) -> Result<Arc<Self>> {
        let problem = watch::Sender::new(None);
        let view =
            View { nodes: Vec::new(), owners: vec![Owner::Nobody; SHARD_COUNT], renewed_at: Instant::now() };
        Ok(Arc::new(Self {
            id,
            started_micros,
            database: Database::new(url, "runstead reader", connections.max(1), problem.subscribe())?,
            loose: Loose::default(),
            position: watch::Sender::new(0),
            view: watch::Sender::new(view),
            problem,
            dismissal: watch::Sender::new(None),
            shards_moved: Notify::new(),
            has_written: Notify::new(),
            others_have_written: Notify::new(),
        }))
    }

    pub fn advance(&self, position: Position) {
        self.position.send_if_modified(|known| std::mem::replace(known, position.max(*known)) < position);
    }

    /// Ends the tenures that the new view lacks.
    pub fn show(&self, view: View) {
        self.view.send_modify(|shown| {
            for (old, new) in shown.owners.iter().zip(&view.owners) {
                match old {
                    Owner::Here(tenure) if old != new => tenure.ended.cancel(),
                    _ => {}
                }
            }
            *shown = view;
        });
    }

    /// The keeper then takes the shards anew, if they are still this node's.
    pub fn end_tenures(&self) {
        self.view.send_modify(|view| {
            for owner in &mut view.owners {
                if let Owner::Here(tenure) = owner {
                    tenure.ended.cancel();
                    *owner = Owner::Nobody;
                }
            }
        });
        self.shards_moved.notify_one();
    }

    pub fn go_away(&self, problem: StoreError) {
        if self.problem.send_replace(Some(problem.clone())).is_none() {
            tracing::error!("{problem}");
            self.show(View { owners: vec![Owner::Nobody; SHARD_COUNT], ..self.view() });
        }
    }

    fn view(&self) -> View {
        self.view.borrow().clone()
    }

    pub fn come_back(&self) {
        if self.problem.borrow().is_some() {
            self.database.forget_connections();
            self.problem.send_replace(None);
            tracing::info!("the database is available again");
        }
    }

    /// Why this node cannot write a stream.
    pub fn fenced(&self, stream: &str) -> StoreError {
        self.problem.borrow().clone().unwrap_or_else(|| StoreError::Fenced(stream.to_owned()))
    }
}
