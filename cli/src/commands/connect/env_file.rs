//! `NAME=VALUE` lines. Nothing in a value is expanded, and no error repeats one.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Result, anyhow};
use runstead_client::v1::Connection;
use runstead_domain::graph::nearest;

use crate::{input::text_file, output::complain};

pub type Values = BTreeMap<String, String>;

pub fn read(file: Option<&Path>) -> Result<Values> {
    let Some(file) = file else { return Ok(Values::new()) };
    parse(&text_file(file)?).map_err(|(line, fault)| anyhow!("line {line} of {} {fault}", file.display()))
}

/// A file may serve other programs too, so only a name that is close to a field's is worth a word.
pub fn warn_of_slips(values: &Values, connection: &Connection) {
    let fields =
        || connection.targets.iter().flat_map(|target| &target.fields).map(|field| field.name.as_str());
    for field in fields().filter(|field| !values.contains_key(*field)) {
        let spare = values.keys().map(String::as_str).filter(|name| fields().all(|field| field != *name));
        if let Some(name) = nearest(field, spare) {
            complain("warning", &format!("{name} is not a field; did you mean {field}?"));
        }
    }
}

/// The value, and what follows its closing quote. It can span lines.
fn quoted(text: &str, quote: char) -> Option<(String, &str)> {
    let (mut value, mut characters) = (String::new(), text.chars());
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

fn parse(text: &str) -> Result<Values, (usize, &'static str)> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let (mut values, mut rest) = (Values::new(), text.trim_start());
    while !rest.is_empty() {
        let (start, (line, later)) = (text.len() - rest.len(), first_line(rest));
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
            _ => (
                written[..[" #", "\t#"]
                    .iter()
                    .filter_map(|mark| written.find(mark))
                    .min()
                    .unwrap_or(written.len())]
                    .trim()
                    .to_owned(),
                later,
            ),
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
