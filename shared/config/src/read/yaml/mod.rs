//! A YAML reader that records the line of every key and value. It reads scalars as Go's YAML
//! library does when it decodes them into strings.
//!
//! A scalar keeps its text, so `007` and `1.10` stay what they are. Aliases and merge keys are
//! resolved. Start with [`documents`].

mod build;

use std::rc::Rc;

pub use build::{Cause, Error, documents};

/// A value and its line. Cloning is cheap.
#[derive(Clone, Debug)]
pub struct Yaml {
    /// The line on which it starts, from 1.
    pub line: usize,
    pub value: Value,
    /// Whether it is a scalar without quotes or a tag, whose type other readers infer.
    pub is_plain: bool,
}

#[derive(Clone, Debug)]
pub enum Value {
    /// Nothing, `~` or `null`.
    Null,
    /// Any other scalar.
    Text(Rc<str>),
    List(Rc<[Yaml]>),
    /// The keys are unique.
    Map(Rc<[Entry]>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    /// The key's line.
    pub line: usize,
    pub key: Rc<str>,
    /// As [`Yaml::is_plain`], for the key.
    pub is_plain: bool,
    pub value: Yaml,
}

impl Yaml {
    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The value as a YAML 1.1 boolean, such as `true`, `yes` or `off`.
    pub fn switch(&self) -> Option<bool> {
        match self.text()?.to_lowercase().as_str() {
            "true" | "yes" | "y" | "on" => Some(true),
            "false" | "no" | "n" | "off" => Some(false),
            _ => None,
        }
    }

    /// The items. Only a list has any.
    pub fn items(&self) -> &[Self] {
        match &self.value {
            Value::List(items) => items,
            _ => &[],
        }
    }

    /// The entries. Only a map has any.
    pub fn entries(&self) -> &[Entry] {
        match &self.value {
            Value::Map(entries) => entries,
            _ => &[],
        }
    }

    /// The value of `key`, unless it is absent or null.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let entry = self.entries().iter().find(|entry| &*entry.key == key)?;
        Some(&entry.value).filter(|value| !value.is_null())
    }

    pub fn text_of(&self, key: &str) -> Option<&str> {
        self.get(key)?.text()
    }
}
