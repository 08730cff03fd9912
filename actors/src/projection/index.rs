//! The search index on tantivy: a document per message and per title, holding no text.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use parking_lot::Mutex;
use runstead_domain::{
    search::{Phrase, Query, Tokens},
    session::view::Ids,
};
use runstead_proto::{
    Result,
    time::Micros,
    v1::{Error, Reason, SearchSort},
};
use runstead_store::{Log, Position};
use tantivy::{
    Searcher, Term,
    query::{BooleanQuery, ConstScoreQuery, EnableScoring, Occur, PhrasePrefixQuery, PhraseQuery, TermQuery},
    schema::{FAST, Field, IndexRecordOption, STRING, Schema, TextFieldIndexing, TextOptions},
    tokenizer::{Token, TokenStream, Tokenizer},
};

use super::{fresh::Fresh, indexer, progress::Progress, soundness::Soundness};
use crate::{Runtime, error::stopping};

pub const NAME: &str = "the search index";
/// For the indexer to finish its round, and begin to rebuild.
const NOTICED_WITHIN: std::time::Duration = std::time::Duration::from_secs(10);
pub const TOKENIZER: &str = "literal";
/// The role of a title's document. No message's role is empty.
pub const TITLE_ROLE: &str = "";

#[derive(Clone, Copy)]
pub struct Fields {
    pub session: Field,
    /// On a title's document only, so that it can be replaced.
    pub title_of: Field,
    pub role: Field,
    pub message_id: Field,
    pub time: Field,
    pub text: Field,
}

pub fn schema() -> (Schema, Fields) {
    let mut schema = Schema::builder();
    let words = TextFieldIndexing::default()
        .set_tokenizer(TOKENIZER)
        .set_index_option(IndexRecordOption::WithFreqsAndPositions);
    let fields = Fields {
        session: schema.add_text_field("session", STRING | FAST),
        title_of: schema.add_text_field("title_of", STRING),
        role: schema.add_text_field("role", STRING),
        message_id: schema.add_u64_field("message_id", FAST),
        time: schema.add_i64_field("time", FAST),
        text: schema.add_text_field("text", TextOptions::default().set_indexing_options(words)),
    };
    (schema.build(), fields)
}

pub fn failed(cause: impl std::fmt::Display) -> Error {
    Error::new(Reason::Internal, cause.to_string())
}

#[derive(Default)]
pub struct Index {
    pub(crate) fresh: Fresh,
    pub(super) progress: Progress,
    pub(super) soundness: Arc<Soundness>,
    pub(super) searcher: Mutex<Option<Searcher>>,
}

/// What to look for.
pub struct Search {
    pub query: Query,
    /// Empty means any. Titles always count.
    pub roles: Vec<String>,
    pub sort: SearchSort,
    /// Messages of one session that do not count. Nor does its title.
    pub skipped: Option<(String, Ids)>,
}

/// The best match in one session.
#[derive(Clone, Debug)]
pub struct Match {
    pub session_id: String,
    /// 0 for the title.
    pub message_id: u64,
    rank: Rank,
}

/// Higher is better: the title flag or nothing, the score's bits or nothing, then time, then id.
type Rank = (bool, u32, Micros, i64);

impl Index {
    pub fn start(runtime: &Runtime, folder: Option<PathBuf>) -> Result<()> {
        indexer::start(runtime.clone(), folder)
    }

    pub fn position(&self) -> Position {
        self.progress.position()
    }

    pub async fn catch_up(&self, log: &dyn Log, min_position: &str) -> Result<()> {
        self.progress.catch_up(NAME, log, min_position).await
    }

    /// Every session that matches, best first.
    pub async fn search(&self, log: &dyn Log, search: Search) -> Result<Vec<Match>> {
        let search = Arc::new(search);
        match self.search_if_sound(search.clone()).await {
            Err(_) if self.soundness.is_damaged() => {}
            outcome => return outcome,
        }
        tokio::time::timeout(NOTICED_WITHIN, self.soundness.until_reset()).await.ok();
        self.catch_up(log, "").await?;
        self.search_if_sound(search).await
    }

    async fn search_if_sound(&self, search: Arc<Search>) -> Result<Vec<Match>> {
        let searcher = self.searcher.lock().clone().ok_or_else(stopping)?;
        let soundness = self.soundness.clone();
        let run = move || {
            if !soundness.holds_for(searcher.index()) {
                return Err(Error::new(
                    Reason::Unavailable,
                    format!("{NAME} is being rebuilt; try again shortly"),
                ));
            }
            best_per_session(&searcher, &search)
                .map_err(|cause| failed(format_args!("{NAME} failed: {cause}")))
        };
        let mut matches = tokio::task::spawn_blocking(run).await.map_err(failed)??;
        matches.sort_unstable_by(|a, b| b.rank.cmp(&a.rank).then_with(|| a.session_id.cmp(&b.session_id)));
        Ok(matches)
    }
}

fn best_per_session(searcher: &Searcher, search: &Search) -> tantivy::Result<Vec<Match>> {
    let weight =
        tantivy::query::Query::weight(&compile(search), EnableScoring::enabled_from_searcher(searcher))?;
    let mut best = HashMap::<String, (Rank, u64)>::new();
    for segment in searcher.segment_readers() {
        let columns = segment.fast_fields();
        let Some(sessions) = columns.str("session")? else { continue };
        let (message_ids, times) = (columns.u64("message_id")?, columns.i64("time")?);
        let skipped = match &search.skipped {
            Some((id, ids)) => sessions.dictionary().term_ord(id)?.map(|ordinal| (ordinal, ids)),
            None => None,
        };
        let mut in_segment = std::collections::BTreeMap::<u64, (Rank, u64)>::new();
        weight.for_each(segment, &mut |doc, score| {
            let (Some(ordinal), Some(id)) = (sessions.ords().first(doc), message_ids.first(doc)) else {
                return;
            };
            let is_skipped =
                skipped.is_some_and(|(own, ids)| own == ordinal && (id == 0 || ids.position(id).is_some()));
            if segment.is_deleted(doc) || is_skipped {
                return;
            }
            let time = times.first(doc).unwrap_or(0);
            // The bits of a score that is not negative order as the score does.
            let rank = match search.sort {
                SearchSort::Unspecified => (id == 0, score.max(0.0).to_bits(), time, id as i64),
                SearchSort::Newest => (false, 0, time, id as i64),
                SearchSort::Oldest => (false, 0, time.saturating_neg(), -(id as i64)),
            };
            in_segment.entry(ordinal).and_modify(|held| *held = (rank, id).max(*held)).or_insert((rank, id));
        })?;
        let mut found = in_segment.values();
        sessions.dictionary().sorted_ords_to_term_cb(
            &in_segment.keys().copied().collect::<Vec<_>>(),
            |id| {
                if let Some(&found) = found.next() {
                    best.entry(String::from_utf8_lossy(id).into_owned())
                        .and_modify(|held| *held = found.max(*held))
                        .or_insert(found);
                }
            },
        )?;
    }
    Ok(best
        .into_iter()
        .map(|(session_id, (rank, message_id))| Match { session_id, message_id, rank })
        .collect())
}

type Compiled = Box<dyn tantivy::query::Query>;

fn compile(search: &Search) -> BooleanQuery {
    let fields = schema().1;
    let any = |queries: Vec<Compiled>| Box::new(BooleanQuery::union(queries)) as Compiled;
    let required =
        search.query.required.iter().map(|group| any(group.iter().map(|p| phrase(fields.text, p)).collect()));
    let mut clauses: Vec<_> = required.map(|query| (Occur::Must, query)).collect();
    clauses
        .extend(search.query.excluded.iter().map(|excluded| (Occur::MustNot, phrase(fields.text, excluded))));
    if !search.roles.is_empty() {
        let role = |role| {
            Box::new(TermQuery::new(Term::from_field_text(fields.role, role), IndexRecordOption::Basic))
                as Compiled
        };
        let roles = search.roles.iter().map(String::as_str).chain([TITLE_ROLE]).map(role).collect();
        clauses.push((Occur::Must, Box::new(ConstScoreQuery::new(any(roles), 0.0))));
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

/// The domain's tokens, as tantivy takes them.
#[derive(Clone, Default)]
pub struct Literal(Token);

pub struct LiteralStream<'a>(Tokens<'a>, &'a mut Token);

impl Tokenizer for Literal {
    type TokenStream<'a> = LiteralStream<'a>;

    fn token_stream<'a>(&'a mut self, text: &'a str) -> LiteralStream<'a> {
        self.0.reset();
        LiteralStream(Tokens::new(text), &mut self.0)
    }
}

impl TokenStream for LiteralStream<'_> {
    fn advance(&mut self) -> bool {
        self.1.position = self.1.position.wrapping_add(1);
        self.0.next_into(&mut self.1.text).is_some()
    }

    fn token(&self) -> &Token {
        self.1
    }

    fn token_mut(&mut self) -> &mut Token {
        self.1
    }
}
