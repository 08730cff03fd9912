//! The conditions of `when`. Truth and equality are Python's, since graphs are written against that.

use std::{cmp::Ordering, ops::Range};

use serde_json::Value;

use super::findings::quoted;

const TEXT_BYTES: usize = 4096;
const DEPTH: usize = 32;
const PATH_START: &str = "out.";
const COMPARISONS: [&str; 6] = ["==", "!=", "<=", ">=", "<", ">"];

pub enum Expr {
    Literal(Value),
    /// A reference, without `out.`.
    Path(String),
    Not(Box<Expr>),
    Any(Vec<Expr>),
    All(Vec<Expr>),
    Compare(&'static str, Box<[Expr; 2]>),
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
    paths: Vec<Range<usize>>,
}

fn is_word_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '.'
}

pub fn parse(text: &str) -> Result<Expr, String> {
    parse_with_paths(text).map(|(expr, _)| expr)
}

/// The condition with each of its references replaced.
pub fn map_paths(text: &str, mut change: impl FnMut(&str) -> String) -> String {
    let (mut mapped, mut end) = (String::new(), 0);
    for path in parse_with_paths(text).map(|(_, paths)| paths).unwrap_or_default() {
        mapped.push_str(&text[end..path.start]);
        end = path.end;
        mapped.push_str(&change(&text[path]));
    }
    mapped + &text[end..]
}

pub fn paths(text: &str) -> Vec<&str> {
    parse_with_paths(text).into_iter().flat_map(|(_, paths)| paths).map(|path| &text[path]).collect()
}

fn parse_with_paths(text: &str) -> Result<(Expr, Vec<Range<usize>>), String> {
    if text.len() > TEXT_BYTES {
        return Err(format!("it is {} bytes, over the limit of {TEXT_BYTES}", text.len()));
    }
    let mut parser = Parser { text, at: 0, depth: 0, paths: Vec::new() };
    let expr = parser.either()?;
    if parser.rest().is_empty() {
        Ok((expr, parser.paths))
    } else {
        Err(parser.stuck("`and`, `or` or the end"))
    }
}

impl<'a> Parser<'a> {
    fn rest(&mut self) -> &'a str {
        self.at = self.text.len() - self.text[self.at..].trim_start().len();
        &self.text[self.at..]
    }

    fn word(&mut self) -> &'a str {
        let rest = self.rest();
        &rest[..rest.find(|c| !is_word_character(c)).unwrap_or(rest.len())]
    }

    fn take(&mut self, token: &str) -> bool {
        let is_word = token.starts_with(is_word_character);
        let is_next = if is_word { self.word() == token } else { self.rest().starts_with(token) };
        self.at += if is_next { token.len() } else { 0 };
        is_next
    }

    fn stuck(&mut self, expected: &str) -> String {
        let (word, rest) = (self.word(), self.rest());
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

    fn series(
        &mut self,
        joint: &str,
        part: fn(&mut Self) -> Result<Expr, String>,
        join: fn(Vec<Expr>) -> Expr,
    ) -> Result<Expr, String> {
        let mut parts = vec![part(self)?];
        while self.take(joint) {
            parts.push(part(self)?);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { join(parts) })
    }

    fn either(&mut self) -> Result<Expr, String> {
        self.series("or", |parser| parser.series("and", Self::negation, Expr::All), Expr::Any)
    }

    fn nested(&mut self, inner: fn(&mut Self) -> Result<Expr, String>) -> Result<Expr, String> {
        self.depth += 1;
        if self.depth > DEPTH {
            return Err(format!("it nests deeper than the limit of {DEPTH}"));
        }
        inner(self).inspect(|_| self.depth -= 1)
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
            let inner = self.nested(Self::either)?;
            return if self.take(")") { Ok(inner) } else { Err(self.stuck("`)`")) };
        }
        if let Some(quote) = ["'", "\""].into_iter().find(|quote| self.take(quote)) {
            return self.string(quote).map(|text| Expr::Literal(text.into()));
        }
        let start = self.at;
        let (is_negative, word) = (self.take("-"), self.word());
        let is_number = word
            .splitn(2, '.')
            .all(|digits| !digits.is_empty() && digits.bytes().all(|b| b.is_ascii_digit()));
        let sign = if is_negative { "-" } else { "" };
        let atom = match word {
            _ if is_number => {
                let written = format!("{sign}{word}");
                let whole = written.parse::<i64>().map(Value::from);
                Expr::Literal(whole.unwrap_or_else(|_| written.parse::<f64>().unwrap_or_default().into()))
            }
            _ if is_negative => {
                self.at = start;
                return Err(self.stuck("a value"));
            }
            "true" | "True" => Expr::Literal(true.into()),
            "false" | "False" => Expr::Literal(false.into()),
            "None" => Expr::Literal(Value::Null),
            _ => {
                let path = word.strip_prefix(PATH_START).filter(|path| !path.is_empty());
                let path = path.ok_or_else(|| self.stuck("a value"))?;
                self.paths.push(self.at + PATH_START.len()..self.at + word.len());
                Expr::Path(path.to_owned())
            }
        };
        self.at += word.len();
        Ok(atom)
    }

    fn string(&mut self, quote: &str) -> Result<String, String> {
        let (mut text, mut characters) = (String::new(), self.text[self.at..].char_indices());
        while let Some((offset, c)) = characters.next() {
            if quote.starts_with(c) {
                self.at += offset + 1;
                return Ok(text);
            }
            text.extend(match c {
                '\\' => characters.next().map(|(_, escaped)| match escaped {
                    'n' => '\n',
                    't' => '\t',
                    other => other,
                }),
                c => Some(c),
            });
        }
        Err(format!(
            "the string that begins at column {} is not closed",
            self.text[..self.at].chars().count()
        ))
    }
}

impl Expr {
    /// The references that it holds to be equal to something, each with that value.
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

    /// `read` gives null for a path that is missing.
    pub fn holds(&self, read: &dyn Fn(&str) -> Value) -> Result<bool, String> {
        self.value(read).map(|value| is_truthy(&value))
    }

    fn value(&self, read: &dyn Fn(&str) -> Value) -> Result<Value, String> {
        let each = |parts: &[Self]| parts.iter().map(|part| part.holds(read)).collect::<Result<Vec<_>, _>>();
        Ok(match self {
            Self::Literal(value) => value.clone(),
            Self::Path(path) => read(path),
            Self::Not(inner) => (!inner.holds(read)?).into(),
            Self::Any(parts) => each(parts)?.contains(&true).into(),
            Self::All(parts) => (!each(parts)?.contains(&false)).into(),
            Self::Compare(operator, sides) => {
                let (left, right) = (sides[0].value(read)?, sides[1].value(read)?);
                let shown = |value: &Value| if value.is_null() { "None".to_owned() } else { quoted(value) };
                let unlike = || format!("{} {operator} {} cannot be decided", shown(&left), shown(&right));
                match *operator {
                    "==" => are_equal(&left, &right),
                    "!=" => !are_equal(&left, &right),
                    "<" => order(&left, &right).ok_or_else(unlike)?.is_lt(),
                    "<=" => order(&left, &right).ok_or_else(unlike)?.is_le(),
                    ">" => order(&left, &right).ok_or_else(unlike)?.is_gt(),
                    _ => order(&left, &right).ok_or_else(unlike)?.is_ge(),
                }
                .into()
            }
        })
    }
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
