//! Reads the file of `--env-file`: `NAME=VALUE` lines with the values for a server's setup fields.
//!
//! The values are secrets, so nothing in one is expanded, and no error repeats one. That is why no crate
//! does this job. `dotenvy` always replaces `$NAME` from the environment, and quotes a faulty line in its
//! error. `env-file-reader` takes no `#` or `=` in an unquoted value, and does not say which line is
//! faulty.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Result, anyhow};
use runstead_client::v1::Connection;
use runstead_domain::graph::nearest;

use crate::{input::text_file, output::print_diagnostic};

pub type Values = BTreeMap<String, String>;

pub fn read(file: Option<&Path>) -> Result<Values> {
    let Some(file) = file else { return Ok(Values::new()) };
    parse(&text_file(file)?).map_err(|(line, fault)| anyhow!("line {line} of {} {fault}", file.display()))
}

/// Warns of names that look like a misspelt field. Other names pass, since the file may serve other
/// programs too.
pub fn warn_of_misspellings(values: &Values, connection: &Connection) {
    let fields =
        || connection.targets.iter().flat_map(|target| &target.fields).map(|field| field.name.as_str());
    for field in fields().filter(|field| !values.contains_key(*field)) {
        let spare = values.keys().map(String::as_str).filter(|name| fields().all(|field| field != *name));
        if let Some(name) = nearest(field, spare) {
            print_diagnostic("warning", &format!("{name} is not a field; did you mean {field}?"));
        }
    }
}

/// Given the text after an opening quote, returns the value and what follows the closing quote. The value
/// can span lines.
fn quoted(text: &str, quote: char) -> Option<(String, &str)> {
    let mut value = String::new();
    let mut characters = text.chars();
    loop {
        match characters.next()? {
            c if c == quote => return Some((value, characters.as_str())),
            '\\' if quote == '"' => match characters.next()? {
                'n' => value.push('\n'),
                c @ ('"' | '\\' | '$') => value.push(c),
                c => value.extend(['\\', c]),
            },
            c => value.push(c),
        }
    }
}

fn first_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

/// An unquoted value ends where a `#` follows a space or a tab.
fn without_comment(text: &str) -> &str {
    let comment_start = [" #", "\t#"].iter().filter_map(|mark| text.find(mark)).min();
    text[..comment_start.unwrap_or(text.len())].trim()
}

/// An error has the number of the line, and what is wrong with it.
fn parse(text: &str) -> Result<Values, (usize, &'static str)> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut values = Values::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let start = text.len() - rest.len();
        let (line, later) = first_line(rest);
        let fault = |what| (text[..start].matches('\n').count() + 1, what);
        if line.starts_with('#') {
            rest = later.trim_start();
            continue;
        }
        let (head, written) = line.split_once('=').ok_or_else(|| fault("is not NAME=VALUE"))?;
        let name = head.strip_prefix("export ").unwrap_or(head).trim();
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c)) {
            return Err(fault("is not NAME=VALUE"));
        }
        let (value, later) = match written.trim_start().chars().next() {
            Some(quote @ ('"' | '\'')) => {
                let opened = &rest[line.len() - written.trim_start().len() + 1..];
                let (value, after) =
                    quoted(opened, quote).ok_or_else(|| fault("has a quote that is never closed"))?;
                let (tail, later) = first_line(after);
                if !tail.trim().is_empty() && !tail.trim().starts_with('#') {
                    return Err(fault("has more after its closing quote"));
                }
                (value, later)
            }
            _ => (without_comment(written).to_owned(), later),
        };
        values.insert(name.to_owned(), value);
        rest = later.trim_start();
    }
    Ok(values)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_taken_as_written_and_errors_give_only_the_line() {
        let text = "# note\r\nexport A = a#$HOME # why\r\n\r\nB=\"x \\\"y\\\"\\n\" # why\nC='one\r\n\\n two'\nD=\nE==é=";
        let expected = [("A", "a#$HOME"), ("B", "x \"y\"\n"), ("C", "one\n\\n two"), ("D", ""), ("E", "=é=")];
        assert_eq!(parse(text), Ok(expected.map(|(name, value)| (name.to_owned(), value.to_owned())).into()));
        assert_eq!(parse("A=1\nhunter2"), Err((2, "is not NAME=VALUE")));
        assert_eq!(parse("\n\nA=\"hunter2"), Err((3, "has a quote that is never closed")));
        assert_eq!(parse("A='hunter'2"), Err((1, "has more after its closing quote")));
    }
}
