//! A session's view: which messages the model sees, and in what order.
//!
//! A `View` has the spans of ids that the model sees first, then every id after `tail_after`, and apart
//! from those the spans that were rewound. Any other id was compacted. Message ids have no gaps, so this
//! is all arithmetic on spans, and neither a rewind nor a compaction has to read a message.

use borsh::{BorshDeserialize, BorshSerialize};
use runstead_proto::v1::{MessageStatus, Span, View};

/// Message ids in a given order.
#[derive(Clone, Default, PartialEq, Debug, BorshSerialize, BorshDeserialize)]
pub struct Ids(Vec<Span>);

impl Ids {
    /// Empty when `last` is below `first`.
    pub fn range(first: u64, last: u64) -> Self {
        [Span { first, last }].into_iter().collect()
    }

    pub fn spans(&self) -> &[Span] {
        &self.0
    }

    pub fn count(&self) -> u64 {
        self.0.iter().fold(0, |count, span| count.saturating_add(length(span)))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How many ids come before this one.
    pub fn position(&self, id: u64) -> Option<u64> {
        let index = self.0.iter().position(|span| (span.first..=span.last).contains(&id))?;
        let within_span = id - self.0[index].first;
        Some(self.0[..index].iter().map(length).fold(within_span, u64::saturating_add))
    }

    /// Up to `take` ids, after the first `skip`.
    #[must_use]
    pub fn slice(&self, mut skip: u64, mut take: u64) -> Self {
        let mut pieces = Vec::new();
        for span in &self.0 {
            let skipped = skip.min(length(span));
            let taken = take.min(length(span) - skipped);
            skip -= skipped;
            take -= taken;
            if taken > 0 {
                let first = span.first + skipped;
                pieces.push(Span { first, last: first + (taken - 1) });
            }
        }
        pieces.into_iter().collect()
    }

    /// These ids, less those of `other`.
    #[must_use]
    pub fn without(&self, other: &Self) -> Self {
        other.0.iter().fold(self.clone(), |ids, cut| ids.without_span(cut))
    }

    fn without_span(&self, cut: &Span) -> Self {
        // Each span leaves a piece on either side of the cut. Collecting drops the pieces that are empty.
        let mut pieces = Vec::new();
        for span in &self.0 {
            pieces.push(Span { first: span.first, last: span.last.min(cut.first - 1) });
            if let Some(next) = cut.last.checked_add(1) {
                pieces.push(Span { first: span.first.max(next), last: span.last });
            }
        }
        pieces.into_iter().collect()
    }

    /// These ids, followed by those of `rest`.
    #[must_use]
    pub fn then(self, rest: Self) -> Self {
        self.0.into_iter().chain(rest.0).collect()
    }

    fn up_to(&self, last: u64) -> Self {
        self.0.iter().map(|span| Span { first: span.first, last: span.last.min(last) }).collect()
    }

    fn sorted(mut self) -> Self {
        self.0.sort_unstable_by_key(|span| span.first);
        self.0.into_iter().collect()
    }
}

fn length(span: &Span) -> u64 {
    span.last - span.first + 1
}

/// Drops empty spans and joins neighbours.
impl FromIterator<Span> for Ids {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        let mut ids: Vec<Span> = Vec::new();
        for span in spans.into_iter().filter(|span| (1..=span.last).contains(&span.first)) {
            match ids.last_mut() {
                Some(previous) if previous.last == span.first - 1 => previous.last = span.last,
                _ => ids.push(span),
            }
        }
        Self(ids)
    }
}

/// A view, with the number of messages that there are.
#[derive(Clone, Copy)]
pub struct Viewed<'a> {
    pub(super) view: &'a View,
    pub(super) message_count: u64,
}

impl Viewed<'_> {
    pub fn all(self) -> Ids {
        Ids::range(1, self.message_count)
    }

    /// The messages that the model sees, in the order in which it sees them.
    pub fn active(self) -> Ids {
        let tail = Span { first: self.view.tail_after.saturating_add(1), last: self.message_count };
        self.view.spans.iter().copied().chain([tail]).collect::<Ids>().up_to(self.message_count)
    }

    pub fn rewound(self) -> Ids {
        self.view.rewound.iter().copied().collect::<Ids>().up_to(self.message_count)
    }

    pub fn status(self, id: u64) -> MessageStatus {
        let holds = |spans: &[Span]| spans.iter().any(|span| (span.first..=span.last).contains(&id));
        if id > self.view.tail_after || holds(&self.view.spans) {
            MessageStatus::Active
        } else if holds(&self.view.rewound) {
            MessageStatus::Rewound
        } else {
            MessageStatus::Compacted
        }
    }

    pub(super) fn span_count(self) -> usize {
        self.view.spans.len() + self.view.rewound.len()
    }

    /// The same view, with nothing in it beyond the messages that there are.
    pub(super) fn trimmed(self) -> View {
        build(self.active(), self.rewound(), self.message_count)
    }

    /// The view once these messages have been compacted or rewound, as `status` says.
    pub(super) fn hiding(self, ids: &Ids, status: MessageStatus) -> View {
        let newly_rewound =
            if status == MessageStatus::Rewound { ids.without(&self.rewound()) } else { Ids::default() };
        build(self.active().without(ids), self.rewound().then(newly_rewound), self.message_count)
    }

    /// This message and all that the model sees after it, which is what rewinding to it hides.
    pub(super) fn active_from(self, id: u64) -> Option<Ids> {
        let active = self.active();
        Some(active.slice(active.position(id)?, u64::MAX))
    }

    /// The view once the last message, a summary, has taken the place of `first` to `last`.
    pub(super) fn compacting(self, first: u64, last: u64) -> Option<View> {
        let summary = Ids::range(self.message_count, self.message_count);
        let active = self.active().without(&summary);
        let before = active.slice(0, active.position(first)?);
        let after = active.slice(active.position(last)? + 1, u64::MAX);
        Some(build(before.then(summary).then(after), self.rewound(), self.message_count))
    }

    /// The view of a fork whose last message is `last`. If a summary comes after `last`, the fork does not
    /// have it, and sees the messages that it replaced. If `last` was rewound, the fork sees it again, with
    /// the messages that were rewound just before it.
    pub(super) fn forked_at(self, last: u64) -> View {
        let active = self.active();
        let mut rewound = self.rewound().up_to(last);
        let lead_up = active.position(last).map(|position| active.slice(0, position));
        if lead_up.is_some_and(|ids| ids.up_to(last) == ids) {
            return build(active.up_to(last), rewound, last);
        }
        rewound.0.retain(|span| span.last != last);
        build(Ids::range(1, last).without(&rewound), rewound, last)
    }
}

/// The view in which the model sees these spans. A last span that reaches the newest message becomes the
/// open-ended tail, so that adding a message does not change the view.
fn build(Ids(mut spans): Ids, rewound: Ids, message_count: u64) -> View {
    let tail = spans.pop_if(|span| span.last == message_count);
    View { spans, tail_after: tail.map_or(message_count, |span| span.first - 1), rewound: rewound.sorted().0 }
}
