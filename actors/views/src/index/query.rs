//! Running a query on the index, for the best match of each session.

use std::collections::{BTreeMap, HashMap};

use runstead_domain::{
    search::{Phrase, Query},
    session::view::Ids,
};
use runstead_proto::{time::Micros, v1::SearchSort};
use tantivy::{
    Score, Searcher, SegmentReader, Term,
    query::{
        BooleanQuery, ConstScoreQuery, EnableScoring, Occur, PhrasePrefixQuery, PhraseQuery, Query as _,
        TermQuery, Weight,
    },
    schema::{Field, IndexRecordOption},
};

use super::schema::{TITLE_ROLE, schema};

/// What to look for.
pub struct IndexQuery {
    pub query: Query,
    /// Empty means any. Titles always count.
    pub roles: Vec<String>,
    pub sort: SearchSort,
    /// Messages of one session that do not count. Nor does its title.
    pub skipped: Option<(String, Ids)>,
}

/// The best match in one session.
pub struct Match {
    pub session_id: String,
    /// 0 for the title.
    pub message_id: u64,
}

/// The greater is the better match. Its fields count in their order.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_title: bool,
    /// The bits of a score that is not negative order as the score does.
    score_bits: u32,
    time_order: Micros,
    id_order: i64,
    message_id: u64,
}

impl Rank {
    fn of(sort: SearchSort, message_id: u64, score: Score, time: Micros) -> Self {
        let newest = Self { time_order: time, id_order: message_id as i64, message_id, ..Self::default() };
        match sort {
            SearchSort::Unspecified => {
                Self { is_title: message_id == 0, score_bits: score.max(0.0).to_bits(), ..newest }
            }
            SearchSort::Newest => newest,
            SearchSort::Oldest => {
                Self { time_order: time.saturating_neg(), id_order: -newest.id_order, ..newest }
            }
        }
    }
}

/// Every session that matches, best first.
pub fn run(searcher: &Searcher, query: &IndexQuery) -> tantivy::Result<Vec<Match>> {
    let weight = compile(query).weight(EnableScoring::enabled_from_searcher(searcher))?;
    let mut best = HashMap::<String, Rank>::new();
    for segment in searcher.segment_readers() {
        for (session_id, rank) in best_in_segment(segment, &*weight, query)? {
            let held = best.entry(session_id).or_insert(rank);
            *held = rank.max(*held);
        }
    }
    let mut ranked = Vec::from_iter(best);
    ranked.sort_unstable_by(|(one_id, one), (other_id, other)| {
        other.cmp(one).then_with(|| one_id.cmp(other_id))
    });
    Ok(ranked
        .into_iter()
        .map(|(session_id, rank)| Match { session_id, message_id: rank.message_id })
        .collect())
}

/// Within a segment a session's id is a number, its ordinal, so ids are read only for those that match.
fn best_in_segment(
    segment: &SegmentReader,
    weight: &dyn Weight,
    query: &IndexQuery,
) -> tantivy::Result<Vec<(String, Rank)>> {
    let columns = segment.fast_fields();
    let Some(sessions) = columns.str("session")? else { return Ok(Vec::new()) };
    let message_ids = columns.u64("message_id")?;
    let times = columns.i64("time")?;
    let skipped = match &query.skipped {
        Some((id, ids)) => sessions.dictionary().term_ord(id)?.map(|ordinal| (ordinal, ids)),
        None => None,
    };
    let mut by_ordinal = BTreeMap::<u64, Rank>::new();
    weight.for_each(segment, &mut |document, score| {
        let Some(ordinal) = sessions.ords().first(document) else { return };
        let Some(id) = message_ids.first(document) else { return };
        let is_skipped =
            skipped.is_some_and(|(own, ids)| own == ordinal && (id == 0 || ids.position(id).is_some()));
        if segment.is_deleted(document) || is_skipped {
            return;
        }
        let rank = Rank::of(query.sort, id, score, times.first(document).unwrap_or(0));
        let held = by_ordinal.entry(ordinal).or_insert(rank);
        *held = rank.max(*held);
    })?;
    let ordinals: Vec<_> = by_ordinal.keys().copied().collect();
    let mut session_ids = Vec::new();
    sessions
        .dictionary()
        .sorted_ords_to_term_cb(&ordinals, |id| session_ids.push(String::from_utf8_lossy(id).into_owned()))?;
    Ok(session_ids.into_iter().zip(by_ordinal.into_values()).collect())
}

type Compiled = Box<dyn tantivy::query::Query>;

fn any_of(queries: impl Iterator<Item = Compiled>) -> Compiled {
    Box::new(BooleanQuery::union(queries.collect()))
}

fn compile(IndexQuery { query, roles, .. }: &IndexQuery) -> BooleanQuery {
    let (_, fields) = schema();
    let mut clauses = Vec::new();
    for alternatives in &query.required {
        clauses.push((Occur::Must, any_of(alternatives.iter().map(|wanted| phrase(fields.text, wanted)))));
    }
    for excluded in &query.excluded {
        clauses.push((Occur::MustNot, phrase(fields.text, excluded)));
    }
    if !roles.is_empty() {
        let has_role = |role| -> Compiled {
            Box::new(TermQuery::new(Term::from_field_text(fields.role, role), IndexRecordOption::Basic))
        };
        let has_any_role = any_of(roles.iter().map(String::as_str).chain([TITLE_ROLE]).map(has_role));
        clauses.push((Occur::Must, Box::new(ConstScoreQuery::new(has_any_role, 0.0))));
    }
    BooleanQuery::new(clauses)
}

fn phrase(field: Field, phrase: &Phrase) -> Compiled {
    let terms: Vec<_> = phrase.tokens.iter().map(|token| Term::from_field_text(field, token)).collect();
    match &terms[..] {
        _ if phrase.is_prefix => {
            let mut query = PhrasePrefixQuery::new(terms);
            // The default of 50 would silently miss the rest.
            query.set_max_expansions(u32::MAX);
            Box::new(query)
        }
        [only] => Box::new(TermQuery::new(only.clone(), IndexRecordOption::WithFreqs)),
        _ => Box::new(PhraseQuery::new(terms)),
    }
}
