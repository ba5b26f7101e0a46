//! Builds trees from the parser's events.

use std::collections::{HashMap, HashSet};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use granit_parser::{ErrorKind, Event, Parser, ScalarStyle, Tag};
use reconciler_model::names::quoted;

use super::{Entry, Value, Yaml};

/// The most bytes that all aliases together may expand to. Copies share memory, but a reader of the
/// tree still visits each one.
const MAX_EXPANSION: usize = 4 << 20;
/// The bytes that each value counts for, in addition to its text.
const VALUE_WEIGHT: usize = 16;
/// Trees are read and dropped recursively, so their depth must be limited.
const MAX_DEPTH: usize = 64;

/// Why a text is not YAML that we can read.
#[derive(Debug)]
pub struct Error {
    /// The line number, starting at 1.
    pub line: usize,
    /// What is wrong. It quotes no value, since a file given by mistake may hold a secret.
    pub message: String,
    pub cause: Cause,
    /// The document up to the error.
    pub partial: Option<Yaml>,
}

/// The kinds of error that have a remedy of their own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// Text after a closing quote, or an escape that YAML does not have.
    Quoting,
    Alias,
    Other,
}

/// The documents in `text`, without the empty ones.
pub fn documents(text: &str) -> Result<Vec<Yaml>, Error> {
    let mut builder = Builder::default();
    let options = granit_parser::options! { emit_comments: false };
    for next in Parser::new_from_str_with_options(text, options) {
        let is_alias = matches!(next, Ok((Event::Alias(_), _)));
        let (line, message, cause) = match next {
            Ok((event, span)) => match builder.take(event, span.start.line()) {
                Ok(()) => continue,
                Err((line, message)) if is_alias => (line, message, Cause::Alias),
                Err((line, message)) => (line, message, Cause::Other),
            },
            Err(error) => (error.marker().line(), error.info(), cause(error.kind())),
        };
        builder.documents.clear();
        return Err(Error { line, message, cause, partial: builder.partial() });
    }
    Ok(builder.documents)
}

fn cause(kind: &ErrorKind) -> Cause {
    match kind {
        ErrorKind::InvalidTrailingDoubleQuotedScalar
        | ErrorKind::InvalidTrailingSingleQuotedScalar
        | ErrorKind::UnknownQuotedScalarEscape => Cause::Quoting,
        ErrorKind::UnknownAnchor | ErrorKind::MissingAnchorOrAliasName => Cause::Alias,
        _ => Cause::Other,
    }
}

/// A line, and what is wrong on it.
type LineError = (usize, String);

/// A finished value, with its size once aliases are expanded.
#[derive(Clone)]
struct Measured {
    yaml: Yaml,
    weight: usize,
    depth: usize,
}

/// A list or a map that has not ended yet. A map's keys and values alternate.
struct Open {
    is_map: bool,
    line: usize,
    anchor: usize,
    children: Vec<Measured>,
}

#[derive(Default)]
struct Builder {
    documents: Vec<Yaml>,
    open: Vec<Open>,
    anchors: HashMap<usize, Measured>,
    expansion: usize,
}

impl Builder {
    fn take(&mut self, event: Event<'_>, line: usize) -> Result<(), LineError> {
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                let value =
                    scalar(&text, style, tag.as_deref()).map_err(|why| (line, why.into()))?;
                let weight = VALUE_WEIGHT + text.len();
                let is_plain = style == ScalarStyle::Plain && tag.is_none();
                let yaml = Yaml { line, value, is_plain };
                self.add(Measured { yaml, weight, depth: 0 }, anchor);
            }
            Event::Alias(anchor) => {
                let Some(target) = self.anchors.get(&anchor).cloned() else {
                    return Err((line, "an alias is used inside its own anchor".into()));
                };
                self.expansion += target.weight;
                if self.expansion > MAX_EXPANSION {
                    let limit = MAX_EXPANSION >> 20;
                    return Err((line, format!("aliases expand to more than {limit} MiB")));
                }
                self.add(target, 0);
            }
            Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                let is_map = matches!(event, Event::MappingStart(..));
                self.open.push(Open { is_map, line, anchor, children: Vec::new() });
            }
            Event::SequenceEnd | Event::MappingEnd => self.close()?,
            _ => {}
        }
        Ok(())
    }

    fn add(&mut self, value: Measured, anchor: usize) {
        if anchor != 0 {
            self.anchors.insert(anchor, value.clone());
        }
        match self.open.last_mut() {
            Some(parent) => parent.children.push(value),
            None if value.yaml.is_null() => {}
            None => self.documents.push(value.yaml),
        }
    }

    fn close(&mut self) -> Result<(), LineError> {
        let Some(Open { is_map, line, anchor, children }) = self.open.pop() else { return Ok(()) };
        let weight = VALUE_WEIGHT + children.iter().map(|child| child.weight).sum::<usize>();
        let depth = 1 + children.iter().map(|child| child.depth).max().unwrap_or(0);
        if depth > MAX_DEPTH {
            return Err((line, format!("values are nested more than {MAX_DEPTH} deep")));
        }
        let children: Vec<_> = children.into_iter().map(|child| child.yaml).collect();
        let value = if is_map {
            Value::Map(entries(&children)?.into())
        } else {
            Value::List(children.into())
        };
        self.add(Measured { yaml: Yaml { line, value, is_plain: false }, weight, depth }, anchor);
        Ok(())
    }

    /// The document that was being read, as if it ended here.
    fn partial(mut self) -> Option<Yaml> {
        while !self.open.is_empty() {
            // A collection that is itself at fault is left out.
            _ = self.close();
        }
        self.documents.pop()
    }
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value, &'static str> {
    let looks_null =
        style == ScalarStyle::Plain && matches!(text, "" | "~" | "null" | "Null" | "NULL");
    Ok(match tag.and_then(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:")).as_deref() {
        Some("binary") => {
            let bytes = BASE64_STANDARD.decode(text.split_whitespace().collect::<String>()).ok();
            let text = bytes.and_then(|bytes| String::from_utf8(bytes).ok());
            Value::Text(text.ok_or("a !!binary value is not text in base64")?.into())
        }
        Some("null") => Value::Null,
        None if looks_null => Value::Null,
        _ => Value::Text(text.into()),
    })
}

/// A map's own entries, followed by the entries merged in with `<<` whose keys it does not have.
fn entries(children: &[Yaml]) -> Result<Vec<Entry>, LineError> {
    let mut entries = Vec::new();
    let mut merged = Vec::new();
    let mut seen = HashSet::new();
    for [key, value] in children.as_chunks().0 {
        let Value::Text(name) = &key.value else {
            return Err((key.line, "a key must be text".into()));
        };
        if !seen.insert(name.clone()) {
            return Err((key.line, format!("the key {} is given twice", quoted(name))));
        }
        match (&**name, &value.value) {
            ("<<", Value::Map(_)) => merged.push(value),
            ("<<", Value::List(maps))
                if maps.iter().all(|map| matches!(map.value, Value::Map(_))) =>
            {
                merged.extend(maps.iter());
            }
            ("<<", _) => return Err((key.line, "<< takes a map, or a list of maps".into())),
            _ => entries.push(Entry {
                line: key.line,
                key: name.clone(),
                is_plain: key.is_plain,
                value: value.clone(),
            }),
        }
    }
    let merged = merged.into_iter().flat_map(Yaml::entries);
    entries.extend(merged.filter(|entry| seen.insert(entry.key.clone())).cloned());
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Yaml {
        documents(text).unwrap().remove(0)
    }

    #[test]
    fn a_scalar_keeps_its_text_unless_it_is_a_bare_null() {
        let yaml = read("[007, 1.10, true, 'null', !!str ~, !!binary aGk=, ~, null]");
        let texts: Vec<_> = yaml.items().iter().map(|item| item.text().unwrap_or("-")).collect();
        assert_eq!(texts, ["007", "1.10", "true", "null", "~", "hi", "-", "-"]);
    }

    #[test]
    fn an_own_key_beats_a_merged_one_and_an_earlier_map_a_later() {
        let yaml = read("a: &a {x: a, y: a}\nb: &b {y: b, z: b}\nc: {<<: [*a, *b], x: c}");
        let merged = ["x", "y", "z"].map(|key| yaml.get("c").unwrap().text_of(key).unwrap());
        assert_eq!(merged, ["c", "a", "b"]);
    }

    #[test]
    fn what_has_no_meaning_or_no_end_is_refused_with_its_line() {
        let bomb = (1..10).fold("a0: &a0 [x]\n".to_owned(), |text, n| {
            format!("{text}a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(10))
        });
        let deep = (1..99).fold("a0: &a0 []\n".to_owned(), |text, n| {
            format!("{text}a{n}: &a{n} [*a{}]\n", n - 1)
        });
        for (text, line, words) in [
            ("a: 1\r\nb: 2\r\na: 3", 3, "given twice"),
            ("a: &a\n  b: *a", 2, "its own anchor"),
            ("a:\n  <<: text", 2, "takes a map"),
            (&bomb, 7, "more than 4 MiB"),
            (&deep, 65, "nested"),
        ] {
            let error = documents(text).unwrap_err();
            assert!(
                error.line == line && error.message.contains(words),
                "{}: {}",
                error.line,
                error.message
            );
        }
    }
}
