//! Recognising a repeated command, by its receipt: the stored reply that it got the first time.
//!
//! A unary command has a receipt of its own. A producer is a client that pipelines numbered commands. Its
//! receipts share a page per 16 counters, so that pipelining costs one small write per batch and no read. The
//! latest page is emptied when a command says that the producer has its replies. Effects from one source
//! stream arrive in order, so only the id of the latest is kept, as a mark that never expires.

use bytes::Bytes;
use prost::Message;
use runstead_domain::{EffectId, Kind};
use runstead_proto::{
    Result, StreamName,
    v1::{Error, Reason},
};

use super::{Answers, Host, Identity, Lookup, Producer, Reply};
use crate::error::corrupt;

/// The latest page is written again with each commit, so a long one would tax lone commands.
const COUNTERS_PER_PAGE: u64 = 16;
/// Producers whose latest page stays in memory.
const KNOWN_PRODUCERS: usize = 64;

#[derive(Message)]
struct Receipt {
    #[prost(uint64, tag = "1")]
    counter: u64,
    #[prost(fixed64, tag = "2")]
    fingerprint: u64,
    #[prost(uint64, tag = "3")]
    seq: u64,
    #[prost(bytes = "bytes", tag = "4")]
    body: Bytes,
    /// A refusal is stored only for a pipelined command. If that were decided again, it could be accepted
    /// after commands that were sent later.
    #[prost(message, optional, tag = "5")]
    refusal: Option<Error>,
}

/// A producer's latest page, stored under the producer's key.
pub struct LatestPage {
    key: Vec<u8>,
    last_counter: u64,
    receipts: Vec<u8>,
    is_unsaved: bool,
}

fn receipts(mut page: &[u8]) -> impl Iterator<Item = Receipt> {
    std::iter::from_fn(move || Receipt::decode_length_delimited(&mut page).ok())
}

fn earlier_page_key(producer_key: &[u8], counter: u64) -> Vec<u8> {
    [b"q", &(counter / COUNTERS_PER_PAGE).to_be_bytes()[..], producer_key].concat()
}

fn effect_key(source: &StreamName) -> Vec<u8> {
    [b"#e", source.as_str().as_bytes()].concat()
}

/// Big-endian, so that marks compare as their ids do.
fn effect_mark(id: EffectId) -> Vec<u8> {
    [&id.seq.to_be_bytes()[..], &id.index.to_be_bytes()].concat()
}

impl Receipt {
    fn replay(self, fingerprint: u64) -> Result<Reply> {
        if self.fingerprint != fingerprint {
            let message =
                "this command id or counter was already used for other content; give each command its own";
            return Err(Error::new(Reason::CommandIdReused, message));
        }
        match self.refusal {
            Some(refusal) => Err(refusal),
            None => Ok(Reply { seq: self.seq, repeat: true, body: self.body, position: 0 }),
        }
    }

    fn of(counter: u64, fingerprint: u64, outcome: &Result<Reply>) -> Self {
        match outcome {
            Ok(reply) => {
                Self { counter, fingerprint, seq: reply.seq, body: reply.body.clone(), refusal: None }
            }
            Err(refusal) => {
                Self { counter, fingerprint, seq: 0, body: Bytes::new(), refusal: Some(refusal.clone()) }
            }
        }
    }
}

impl<K: Kind> Host<K> {
    /// The earlier answer, if there is one. `Err` names what must be looked up to know.
    pub(super) fn recall(
        &mut self,
        identity: &Identity,
        producer: Option<&Producer>,
        answers: &Answers,
    ) -> Result<Option<Result<Reply>>, Lookup> {
        match (identity, producer) {
            (Identity::Unary { key, fingerprint }, _) => {
                let Some(stored) = self.looked_up(answers, Lookup::Receipt(key.clone()))? else {
                    return Ok(None);
                };
                match Receipt::decode_length_delimited(stored) {
                    Ok(receipt) => Ok(Some(receipt.replay(*fingerprint))),
                    Err(cause) => Ok(Some(Err(corrupt("the command's receipt", cause)))),
                }
            }
            (&Identity::Streamed { counter, fingerprint, .. }, Some(producer)) => {
                self.recall_streamed(producer, counter, fingerprint, answers)
            }
            (Identity::Effect { source, id }, _) => {
                let mark = self.looked_up(answers, Lookup::row(effect_key(source)))?;
                if mark.is_some_and(|mark| mark >= effect_mark(*id)) {
                    return Ok(Some(Ok(Reply { seq: self.seq, repeat: true, ..Reply::default() })));
                }
                Ok(None)
            }
            (Identity::None | Identity::After(_), _) | (Identity::Streamed { .. }, None) => Ok(None),
        }
    }

    fn recall_streamed(
        &mut self,
        producer: &Producer,
        counter: u64,
        fingerprint: u64,
        answers: &Answers,
    ) -> Result<Option<Result<Reply>>, Lookup> {
        let latest = self.latest_page(producer, answers)?;
        if counter > latest.last_counter {
            return Ok(None);
        }
        let page = if counter / COUNTERS_PER_PAGE == latest.last_counter / COUNTERS_PER_PAGE {
            latest.receipts.clone().into()
        } else {
            let key = earlier_page_key(&producer.key, counter);
            self.looked_up(answers, Lookup::Receipt(key))?.unwrap_or_default()
        };
        if let Some(receipt) = receipts(&page).find(|receipt| receipt.counter == counter) {
            return Ok(Some(receipt.replay(fingerprint)));
        }
        let message =
            format!("counter {counter} comes after higher ones from this producer; counters must rise");
        Ok(Some(Err(Error::new(Reason::CommandIdReused, message).with_value(counter))))
    }

    /// Adds to the open commit what lets [`Self::recall`] know the command again.
    pub(super) fn remember(
        &mut self,
        identity: Identity,
        producer: Option<&Producer>,
        outcome: &Result<Reply>,
    ) {
        match (identity, producer) {
            (Identity::Unary { key, fingerprint }, _) if outcome.is_ok() => {
                self.write_receipt(
                    key,
                    Receipt::of(0, fingerprint, outcome).encode_length_delimited_to_vec(),
                );
            }
            (Identity::Effect { source, id }, _) if outcome.is_ok() => {
                self.write_row(effect_key(&source), Some(effect_mark(id).into()));
            }
            (Identity::Streamed { counter, fingerprint, answered_through }, Some(producer)) => {
                self.remember_streamed(
                    producer,
                    Receipt::of(counter, fingerprint, outcome),
                    answered_through,
                );
            }
            _ => {}
        }
    }

    fn remember_streamed(&mut self, producer: &Producer, receipt: Receipt, answered_through: u64) {
        let Some(latest) = self.producers.iter_mut().find(|page| page.key == producer.key) else { return };
        let previous = latest.last_counter;
        latest.last_counter = receipt.counter;
        if previous <= answered_through {
            latest.receipts.clear();
        }
        let mut finished_page = Vec::new();
        if receipt.counter / COUNTERS_PER_PAGE != previous / COUNTERS_PER_PAGE {
            finished_page = std::mem::take(&mut latest.receipts);
        }
        receipt.encode_length_delimited(&mut latest.receipts).expect("a Vec has room");
        latest.is_unsaved = true;
        if !finished_page.is_empty() {
            self.write_receipt(earlier_page_key(&producer.key, previous), finished_page);
        }
    }

    /// Adds the producers' changed pages to the open commit.
    pub(super) fn save_producers(&mut self) {
        let mut producers = std::mem::take(&mut self.producers);
        for page in producers.iter_mut().filter(|page| page.is_unsaved) {
            page.is_unsaved = false;
            self.write_receipt(page.key.clone(), page.receipts.clone());
        }
        producers.drain(..producers.len().saturating_sub(KNOWN_PRODUCERS));
        self.producers = producers;
    }

    fn latest_page(&mut self, producer: &Producer, answers: &Answers) -> Result<&LatestPage, Lookup> {
        if let Some(index) = self.producers.iter().position(|page| page.key == producer.key) {
            return Ok(&self.producers[index]);
        }
        let page = self.looked_up(answers, Lookup::Receipt(producer.key.clone()))?.unwrap_or_default();
        let last_counter = receipts(&page).last().map_or(0, |receipt| receipt.counter);
        Ok(self.producers.push_mut(LatestPage {
            key: producer.key.clone(),
            last_counter,
            receipts: page.into(),
            is_unsaved: false,
        }))
    }

    fn looked_up(&self, answers: &Answers, lookup: Lookup) -> Result<Option<Bytes>, Lookup> {
        self.pending_writes.get(answers, &lookup).map(Option::<&Bytes>::cloned).ok_or(lookup)
    }

    fn write_receipt(&mut self, key: Vec<u8>, value: Vec<u8>) {
        let value = Bytes::from(value);
        self.pending_writes.insert(Lookup::Receipt(key.clone()), Some(value.clone()), self.sealed_count + 1);
        self.open.receipts.push((key, value));
    }
}
