//! What the index holds: a document for each message and each title, with its words and not its text.

use runstead_domain::search::Tokens;
use tantivy::{
    schema::{FAST, Field, IndexRecordOption, STRING, Schema, TextFieldIndexing, TextOptions},
    tokenizer::{Token, TokenStream, Tokenizer},
};

pub const NAME: &str = "the search index";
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

/// The domain's tokens, as tantivy takes them.
#[derive(Clone, Default)]
pub struct DomainTokenizer {
    token: Token,
}

pub struct DomainTokens<'a> {
    rest: Tokens<'a>,
    current: &'a mut Token,
}

impl Tokenizer for DomainTokenizer {
    type TokenStream<'a> = DomainTokens<'a>;

    fn token_stream<'a>(&'a mut self, text: &'a str) -> DomainTokens<'a> {
        self.token.reset();
        DomainTokens { rest: Tokens::new(text), current: &mut self.token }
    }
}

impl TokenStream for DomainTokens<'_> {
    fn advance(&mut self) -> bool {
        self.current.position = self.current.position.wrapping_add(1);
        self.rest.next_into(&mut self.current.text).is_some()
    }

    fn token(&self) -> &Token {
        self.current
    }

    fn token_mut(&mut self) -> &mut Token {
        self.current
    }
}
