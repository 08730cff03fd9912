//! The pages of the manual, built into the program and offered as MCP resources. A long page is split
//! into parts that are small enough for a model to read.

use runstead_proto::{limits::KIB, prefix};

const PART_BYTES: usize = 32 * KIB;

macro_rules! pages {
    ($($name:literal)*) => {
        &[$(($name, include_str!(concat!("../../../docs/", $name, ".md")))),*]
    };
}

const PAGES: &[(&str, &str)] = pages! {
    "agent" "api" "architecture" "boards" "compatibility" "connections" "glossary" "graphs" "http"
    "import-export" "limits" "mcp" "operations" "performance" "protocol" "python" "sandbox" "schedules"
    "search" "sessions" "surfaces" "tools" "workers" "workflows"
};

pub struct Part {
    pub uri: String,
    pub title: String,
    pub text: &'static str,
}

/// The start of `text` that fits in one part. If that is not all of it, it ends before a heading.
fn first_part(text: &str) -> &str {
    if text.len() <= PART_BYTES {
        return text;
    }
    let longest = prefix(text, PART_BYTES);
    match longest.rfind("\n#") {
        Some(line_break) => &longest[..=line_break],
        None => longest,
    }
}

fn split_page(name: &str, page: &'static str) -> Vec<Part> {
    let heading = page.lines().next().unwrap_or("").trim_start_matches("# ");
    let mut parts = Vec::new();
    let mut rest = page;
    while !rest.is_empty() {
        let text = first_part(rest);
        let mut part = Part { uri: format!("runstead://manual/{name}"), title: heading.to_owned(), text };
        let number = parts.len() + 1;
        if number > 1 {
            part.uri += &format!("/{number}");
            part.title += &format!(", part {number}");
        }
        parts.push(part);
        rest = &rest[text.len()..];
    }
    parts
}

pub fn parts() -> impl Iterator<Item = Part> {
    PAGES.iter().flat_map(|(name, page)| split_page(name, page))
}
