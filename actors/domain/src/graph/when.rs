//! Parsing and evaluating a node's `when` condition, such as `out.review.score > 3 and not out.tests.failed`.
//! Truth, equality and order are those of Python, because existing graphs were written for a Python engine.

use std::{cmp::Ordering, ops::Range};

use serde_json::Value;

use super::findings::quoted;

const TEXT_BYTES: usize = 4096;
const DEPTH: usize = 32;
const PATH_START: &str = "out.";
const COMPARISONS: [&str; 6] = ["==", "!=", "<=", ">=", "<", ">"];

/// A parsed condition.
pub enum Expr {
    Literal(Value),
    /// A reference, without `out.`.
    Path(String),
    Not(Box<Expr>),
    Any(Vec<Expr>),
    All(Vec<Expr>),
    Compare(&'static str, Box<[Expr; 2]>),
}

/// A recursive descent parser. From the loosest to the tightest, its levels are `or`, `and`, `not`,
/// comparisons and atoms.
struct Parser<'a> {
    text: &'a str,
    /// The byte offset of the next character to read.
    at: usize,
    depth: usize,
    /// Where each reference so far stands in the text.
    paths: Vec<Range<usize>>,
}

fn is_word_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '.'
}

pub fn parse(text: &str) -> Result<Expr, String> {
    parse_with_paths(text).map(|(expr, _)| expr)
}

/// The condition with each of its references replaced. One that cannot be parsed stays as it is.
pub fn map_paths(text: &str, mut change: impl FnMut(&str) -> String) -> String {
    let Ok((_, paths)) = parse_with_paths(text) else { return text.to_owned() };
    let mut mapped = String::new();
    let mut end = 0;
    for path in paths {
        mapped.push_str(&text[end..path.start]);
        end = path.end;
        mapped.push_str(&change(&text[path]));
    }
    mapped + &text[end..]
}

/// The references in a condition, without `out.`. One that cannot be parsed has none.
pub fn paths(text: &str) -> Vec<&str> {
    let Ok((_, paths)) = parse_with_paths(text) else { return Vec::new() };
    paths.into_iter().map(|path| &text[path]).collect()
}

fn parse_with_paths(text: &str) -> Result<(Expr, Vec<Range<usize>>), String> {
    if text.len() > TEXT_BYTES {
        return Err(format!("it is {} bytes, over the limit of {TEXT_BYTES}", text.len()));
    }
    let mut parser = Parser { text, at: 0, depth: 0, paths: Vec::new() };
    let expr = parser.disjunction()?;
    if parser.rest().is_empty() {
        Ok((expr, parser.paths))
    } else {
        Err(parser.syntax_error("`and`, `or` or the end"))
    }
}

impl<'a> Parser<'a> {
    /// Skips white space, and returns the text that is left.
    fn rest(&mut self) -> &'a str {
        self.at = self.text.len() - self.text[self.at..].trim_start().len();
        &self.text[self.at..]
    }

    /// The word that comes next, which is not consumed. It is empty if something else comes next.
    fn word(&mut self) -> &'a str {
        let rest = self.rest();
        &rest[..rest.find(|c| !is_word_character(c)).unwrap_or(rest.len())]
    }

    /// Consumes the token if it comes next, and returns whether it was there.
    fn take(&mut self, token: &str) -> bool {
        let is_word = token.starts_with(is_word_character);
        let is_next = if is_word { self.word() == token } else { self.rest().starts_with(token) };
        if is_next {
            self.at += token.len();
        }
        is_next
    }

    fn syntax_error(&mut self, expected: &str) -> String {
        let word = self.word();
        let rest = self.rest();
        let hint = match (word, rest.chars().next()) {
            ("null", _) => "; write None",
            ("in" | "is", _) => "; compare with == and join with `or`",
            ("", Some('-')) => "; there is no arithmetic, and an id with a hyphen cannot be named",
            ("", Some('&' | '|' | '!')) if !rest.starts_with("!=") => "; write `and`, `or` and `not`",
            ("", Some('=')) if !rest.starts_with("==") => "; compare with ==",
            ("", Some('=' | '!' | '<' | '>')) => "; comparisons cannot be chained",
            ("", _) => "",
            _ => "; a path begins with `out.`, and a string is quoted",
        };
        let column = self.text[..self.at].chars().count() + 1;
        let found = if rest.is_empty() { "the end".to_owned() } else { quoted(&rest.into()) };
        format!("expected {expected} at column {column}, and found {found}{hint}")
    }

    /// Parses one or more parts with `operator` between them.
    fn series(
        &mut self,
        operator: &str,
        part: fn(&mut Self) -> Result<Expr, String>,
        join: fn(Vec<Expr>) -> Expr,
    ) -> Result<Expr, String> {
        let mut parts = vec![part(self)?];
        while self.take(operator) {
            parts.push(part(self)?);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { join(parts) })
    }

    fn disjunction(&mut self) -> Result<Expr, String> {
        self.series("or", Self::conjunction, Expr::Any)
    }

    fn conjunction(&mut self) -> Result<Expr, String> {
        self.series("and", Self::negation, Expr::All)
    }

    fn nested(&mut self, inner: fn(&mut Self) -> Result<Expr, String>) -> Result<Expr, String> {
        self.depth += 1;
        if self.depth > DEPTH {
            return Err(format!("it nests deeper than the limit of {DEPTH}"));
        }
        let expr = inner(self)?;
        self.depth -= 1;
        Ok(expr)
    }

    fn negation(&mut self) -> Result<Expr, String> {
        if self.take("not") {
            return Ok(Expr::Not(Box::new(self.nested(Self::negation)?)));
        }
        let left = self.atom()?;
        match COMPARISONS.into_iter().find(|operator| self.take(operator)) {
            Some(operator) => Ok(Expr::Compare(operator, Box::new([left, self.atom()?]))),
            None => Ok(left),
        }
    }

    fn atom(&mut self) -> Result<Expr, String> {
        if self.take("(") {
            let inner = self.nested(Self::disjunction)?;
            return if self.take(")") { Ok(inner) } else { Err(self.syntax_error("`)`")) };
        }
        if let Some(quote) = ["'", "\""].into_iter().find(|quote| self.take(quote)) {
            return self.string(quote).map(|text| Expr::Literal(text.into()));
        }
        let start = self.at;
        let is_negative = self.take("-");
        let word = self.word();
        let is_number = word
            .splitn(2, '.')
            .all(|digits| !digits.is_empty() && digits.bytes().all(|b| b.is_ascii_digit()));
        let sign = if is_negative { "-" } else { "" };
        let atom = match word {
            _ if is_number => {
                let written = format!("{sign}{word}");
                match (written.parse::<i64>(), written.parse::<f64>()) {
                    (Ok(whole), _) => Expr::Literal(whole.into()),
                    (_, Ok(number)) => Expr::Literal(number.into()),
                    _ => return Err(self.syntax_error("a number")),
                }
            }
            _ if is_negative => {
                self.at = start;
                return Err(self.syntax_error("a value"));
            }
            "true" | "True" => Expr::Literal(true.into()),
            "false" | "False" => Expr::Literal(false.into()),
            "None" => Expr::Literal(Value::Null),
            _ => {
                let path = word.strip_prefix(PATH_START).filter(|path| !path.is_empty());
                let path = path.ok_or_else(|| self.syntax_error("a value"))?;
                self.paths.push(self.at + PATH_START.len()..self.at + word.len());
                Expr::Path(path.to_owned())
            }
        };
        self.at += word.len();
        Ok(atom)
    }

    /// Parses the rest of a string whose opening quote has been consumed.
    fn string(&mut self, quote: &str) -> Result<String, String> {
        let mut text = String::new();
        let mut characters = self.text[self.at..].char_indices();
        while let Some((offset, c)) = characters.next() {
            if quote.starts_with(c) {
                self.at += offset + 1;
                return Ok(text);
            }
            if c != '\\' {
                text.push(c);
            } else if let Some((_, escaped)) = characters.next() {
                text.push(match escaped {
                    'n' => '\n',
                    't' => '\t',
                    other => other,
                });
            }
        }
        Err(format!(
            "the string that begins at column {} is not closed",
            self.text[..self.at].chars().count()
        ))
    }
}

impl Expr {
    /// The references that it compares with a literal by `==`, each with that literal.
    pub fn equalities(&self) -> Vec<(&str, &Value)> {
        match self {
            Self::Any(parts) | Self::All(parts) => parts.iter().flat_map(Self::equalities).collect(),
            Self::Compare("==", sides) => match &**sides {
                [Self::Path(path), Self::Literal(value)] | [Self::Literal(value), Self::Path(path)] => {
                    vec![(path, value)]
                }
                _ => Vec::new(),
            },
            _ => Vec::new(),
        }
    }

    /// Whether the condition is true. `read` gives the value of a reference, or null if there is none.
    pub fn holds(&self, read: &dyn Fn(&str) -> Value) -> Result<bool, String> {
        self.value(read).map(|value| is_truthy(&value))
    }

    fn value(&self, read: &dyn Fn(&str) -> Value) -> Result<Value, String> {
        // Every part is evaluated, so that a comparison which cannot be decided is always reported.
        let each = |parts: &[Self]| parts.iter().map(|part| part.holds(read)).collect::<Result<Vec<_>, _>>();
        Ok(match self {
            Self::Literal(value) => value.clone(),
            Self::Path(path) => read(path),
            Self::Not(inner) => (!inner.holds(read)?).into(),
            Self::Any(parts) => each(parts)?.contains(&true).into(),
            Self::All(parts) => (!each(parts)?.contains(&false)).into(),
            Self::Compare(operator, sides) => {
                let [left, right] = &**sides;
                compare(operator, &left.value(read)?, &right.value(read)?)?.into()
            }
        })
    }
}

fn compare(operator: &str, left: &Value, right: &Value) -> Result<bool, String> {
    let ordering = || {
        let shown = |value: &Value| if value.is_null() { "None".to_owned() } else { quoted(value) };
        order(left, right)
            .ok_or_else(|| format!("{} {operator} {} cannot be decided", shown(left), shown(right)))
    };
    Ok(match operator {
        "==" => are_equal(left, right),
        "!=" => !are_equal(left, right),
        "<" => ordering()?.is_lt(),
        "<=" => ordering()?.is_le(),
        ">" => ordering()?.is_gt(),
        _ => ordering()?.is_ge(),
    })
}

pub fn is_truthy(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty(),
        Value::Array(list) => !list.is_empty(),
        Value::Object(object) => !object.is_empty(),
    }
}

fn are_equal(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len() && left.iter().zip(right).all(|(left, right)| are_equal(left, right))
        }
        (Value::Object(left), Value::Object(right)) => {
            left.len() == right.len()
                && left.iter().all(|(key, left)| right.get(key).is_some_and(|right| are_equal(left, right)))
        }
        _ => order(left, right).map_or(left == right, Ordering::is_eq),
    }
}

/// `None` for values that Python cannot order, such as a string and a number. A boolean counts as 0 or 1.
fn order(left: &Value, right: &Value) -> Option<Ordering> {
    let number = |value: &Value| value.as_f64().or_else(|| value.as_bool().map(f64::from));
    match (left, right) {
        (Value::String(left), Value::String(right)) => Some(left.cmp(right)),
        (Value::Array(left), Value::Array(right)) => {
            let difference = left.iter().zip(right).find(|(left, right)| !are_equal(left, right));
            difference.map_or(Some(left.len().cmp(&right.len())), |(left, right)| order(left, right))
        }
        _ if left.is_i64() && right.is_i64() => Some(left.as_i64().cmp(&right.as_i64())),
        _ => number(left)?.partial_cmp(&number(right)?),
    }
}
