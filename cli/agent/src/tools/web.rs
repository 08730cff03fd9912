//! The tool `web_extract`, which fetches public web pages and gives their text.

use encoding_rs::{Encoding, UTF_8};
use futures::future::join_all;
use runstead_client::{Result, v1::Error};
use runstead_proto::{limits::MIB, prefix, secrets::pattern};
use runstead_tools::kit::{fetch, merged, refusal};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Tool, blocking, wrong_state};
use crate::{agent::Agent, calls::Call};

const MAX_URLS: usize = 5;
const PAGE_BYTES: usize = 5 * MIB;
/// The time limit on converting a page to text, which can be very slow for deeply nested HTML.
const READ_WITHIN: std::time::Duration = std::time::Duration::from_secs(20);
/// Wide enough that no paragraph is wrapped.
const COLUMNS: usize = 10_000;
/// How much of the start of a page is searched for the encoding that it declares.
const HEAD_BYTES: usize = 1024;

/// Reads public web pages as text.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Extract {
    /// Up to five.
    urls: Vec<String>,
    /// The `next_offset` of an earlier result, to read on from there.
    #[serde(default)]
    offset: usize,
}

/// Unlike a file, a page names its encoding in a header or a `meta` tag, so `runstead_proto::text::decode`
/// cannot serve. As in a browser, a byte that does not fit is replaced.
fn page_text(data: &[u8], media_type: &str, charset: Option<String>) -> Result<String> {
    let head = String::from_utf8_lossy(&data[..data.len().min(HEAD_BYTES)]).to_lowercase();
    let declared = || Some(pattern(r#"<meta[^>]*charset=["']?([\w-]+)"#).captures(&head)?[1].to_owned());
    let encoding =
        charset.or_else(declared).and_then(|label| Encoding::for_label(label.as_bytes())).unwrap_or(UTF_8);
    let text = encoding.decode(data).0;
    if text.contains('\0') || media_type.ends_with("pdf") {
        return Err(wrong_state(format!("it is {media_type}, and not text")));
    }
    if !media_type.contains("html") {
        return Ok(text.into_owned());
    }
    let reader = html2text::config::plain().raw_mode(true).allow_width_overflow().link_footnotes(true);
    reader
        .string_from_read(text.as_bytes(), COLUMNS)
        .map_err(|cause| wrong_state(format!("the page cannot be read: {cause}")))
}

impl Tool for Extract {
    const NAME: &'static str = "web_extract";

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, agent: &Agent<'_>, _: &mut Call) -> Result<Value> {
        if !(1..=MAX_URLS).contains(&self.urls.len()) {
            return Err(Error::invalid(format!("`urls` takes 1 to {MAX_URLS} addresses")));
        }
        let ranges = agent.run.allowed_ranges();
        let share_bytes = agent.context.result_bytes() * 3 / 4 / self.urls.len();
        let extract = async |url: &String| {
            let page = fetch(url, PAGE_BYTES, &ranges).await?;
            let reading = blocking(move || {
                page_text(&page.data, &page.media_type.unwrap_or_default().to_lowercase(), page.charset)
            });
            let read = tokio::time::timeout(READ_WITHIN, reading)
                .await
                .map_err(|_| wrong_state("converting the page to text took too long"))?;
            let whole = agent.run.secrets.mask(&read?);
            let start = whole.floor_char_boundary(self.offset);
            let content = prefix(&whole[start..], share_bytes);
            let end = start + content.len();
            let mut result = json!({"url": url, "content": content});
            if end < whole.len() {
                result["next_offset"] = end.into();
            }
            Ok::<_, Error>(result)
        };
        let outcomes = join_all(self.urls.iter().map(extract)).await;
        if let [Err(only)] = &outcomes[..] {
            return Err(only.clone());
        }
        let results = outcomes.into_iter().zip(&self.urls).map(|(outcome, url)| {
            outcome.unwrap_or_else(|error| merged(json!({"url": url}), refusal(&error)))
        });
        Ok(json!({"results": results.collect::<Value>()}))
    }
}
