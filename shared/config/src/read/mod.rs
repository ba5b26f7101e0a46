//! Reading YAML into types, with one declaration for both the reader and the JSON Schema.
//!
//! serde stops at the first error, and has no way to warn. Here reading goes on, so that `check`
//! can list every problem with its line.

pub(crate) mod file;
pub(crate) mod problem;
pub(crate) mod values;
pub(crate) mod yaml;

use std::rc::Rc;
use std::str::FromStr;

use ipnet::IpNet;
use reconciler_model::names::quoted;
use serde_json::{Value as Json, json};
use strum::VariantNames;

use crate::pattern::Patterns;
use crate::read::problem::{Diagnostic, Problem, diagnostic, nearest, suggest};
use crate::read::yaml::{Entry, Value, Yaml};

type Check = fn(&str) -> Result<(), Diagnostic>;

/// The state of reading one file.
#[derive(Default)]
pub(crate) struct Reader {
    pub(crate) errors: Vec<Problem>,
    pub(crate) warnings: Vec<Problem>,
    /// The rule that is being read.
    pub(crate) rule: Option<String>,
    pub(crate) patterns: Patterns,
    /// The length of all templates so far.
    pub(crate) template_bytes: usize,
    /// Whether Helm parses what is being read, before we get it.
    is_helm: bool,
}

impl Reader {
    /// Notes an error. Gives `None`, for the caller to return.
    pub(crate) fn error<T>(&mut self, line: usize, diagnostic: Diagnostic) -> Option<T> {
        self.errors.push(self.place(line, diagnostic));
        None
    }

    pub(crate) fn warn(&mut self, line: usize, diagnostic: Diagnostic) {
        self.warnings.push(self.place(line, diagnostic));
    }

    /// The value, or else `None` with the error noted.
    pub(crate) fn accept<T>(&mut self, line: usize, result: Result<T, Diagnostic>) -> Option<T> {
        result.map_or_else(|diagnostic| self.error(line, diagnostic), Some)
    }

    fn place(&self, line: usize, Diagnostic { message, hint }: Diagnostic) -> Problem {
        Problem { line: Some(line), rule: self.rule.clone(), message, hint }
    }

    /// The entries of `yaml`, which must be a map.
    pub(crate) fn entries<'y>(&mut self, key: &str, yaml: &'y Yaml) -> Option<&'y [Entry]> {
        match &yaml.value {
            Value::Map(entries) => {
                for Entry { line, key, is_plain, .. } in entries.iter() {
                    let value = Value::Text(key.clone());
                    self.check_quoting(&Yaml { line: *line, value, is_plain: *is_plain });
                }
                Some(entries)
            }
            _ => self.mismatch(key, yaml, "a map", "write `key: value` lines, with no dash"),
        }
    }

    /// Checks the text in `yaml`, or each text in it if it is a list.
    pub(crate) fn check_each(&mut self, key: &str, yaml: &Yaml, check: Check) {
        for item in yaml.items().iter().chain([yaml]) {
            if let Some(text) = item.text() {
                self.accept(item.line, check(text).map_err(|why| why.about(key)));
            }
        }
    }

    fn check_quoting(&mut self, scalar: &Yaml) {
        if self.is_helm {
            self.accept(scalar.line, values::check_quoting(scalar));
        }
    }

    fn mismatch<T>(&mut self, key: &str, yaml: &Yaml, wanted: &str, hint: &str) -> Option<T> {
        let (found, hint) = match yaml.value {
            Value::Null => ("nothing", "fill it in, or remove it"),
            Value::Text(_) => ("text", hint),
            Value::List(_) => ("a list", hint),
            Value::Map(_) => ("a map", hint),
        };
        self.error(yaml.line, diagnostic(format!("{key}: expected {wanted}, found {found}"), hint))
    }

    /// Refuses a key that is misspelt, or that belongs at another depth.
    pub(crate) fn unknown(&mut self, entry: &Entry, known: &[&str]) {
        let paths = file::paths_of(&entry.key);
        let hint = if paths.is_empty() || nearest(&entry.key, known).is_some() {
            suggest(&entry.key, known)
        } else {
            format!("check its indentation: it belongs at {}", paths.join(" or "))
        };
        let message = format!("unknown key {}", quoted(&entry.key));
        self.error::<()>(entry.line, diagnostic(message, hint));
    }

    /// Reports a key that no field of a section takes. Upstream ignores its retired keys too.
    pub(crate) fn unused(&mut self, entry: &Entry, known: &[&str], retired: &[(&str, &str)]) {
        let Some((key, instead)) = retired.iter().find(|(key, _)| *key == &*entry.key) else {
            return self.unknown(entry, known);
        };
        let message = format!("the key {} is retired and ignored", quoted(key));
        self.warn(entry.line, diagnostic(message, *instead));
    }

    /// Refuses an entry that says again, in another spelling or place, what `subject` is.
    pub(crate) fn repeated(&mut self, line: usize, subject: &str) {
        self.error::<()>(line, diagnostic(format!("{subject} is given twice"), "remove one"));
    }
}

/// A type that can be read from the config.
pub(crate) trait Shape: Sized {
    /// Reads the value of `key`, or notes why it cannot.
    fn read(key: &str, yaml: &Yaml, reader: &mut Reader) -> Option<Self>;

    /// What an editor should accept.
    fn schema() -> Json;
}

/// Declares a struct that is read from a map. A field's comment is also its help in editors, and a
/// key that is absent or null leaves the struct's default. `where` names a [`Check`] for its texts.
macro_rules! section {
    (
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident {
            $(
                $(#[doc = $doc:literal])+
                $key:literal $(| $alias:literal)* => $field_visibility:vis $field:ident: $type:ty
                    $(where $check:ident)?,
            )*
        }
        $(retired: $retired:expr)?
    ) => {
        $(#[$attribute])*
        $visibility struct $name {
            $($(#[doc = $doc])+ $field_visibility $field: $type,)*
        }

        impl $crate::read::Shape for $name {
            fn read(
                key: &str,
                yaml: &$crate::read::yaml::Yaml,
                reader: &mut $crate::read::Reader,
            ) -> Option<Self> {
                let mut section = Self::default();
                let retired: &[&[(&str, &str)]] = &[$($retired)?];
                let mut seen = std::collections::HashSet::new();
                for entry in reader.entries(key, yaml)? {
                    match &*entry.key {
                        $($key $(| $alias)* => {
                            if !seen.insert($key) {
                                reader.repeated(entry.line, $key);
                            }
                            if !entry.value.is_null()
                                && let Some(value) = <$type>::read($key, &entry.value, reader)
                            {
                                $(reader.check_each($key, &entry.value, $check);)?
                                section.$field = value;
                            }
                        })*
                        _ => reader.unused(entry, &[$($key),*], &retired.concat()),
                    }
                }
                Some(section)
            }

            fn schema() -> serde_json::Value {
                let retired: &[&[(&str, &str)]] = &[$($retired)?];
                $crate::read::object(
                    &[$((&[$key $(, $alias)*], concat!($($doc),+), <$type>::schema())),*],
                    &retired.concat(),
                )
            }
        }
    };
}
pub(crate) use section;

/// An enum that is read from the name of a variant.
pub(crate) trait Word: FromStr + VariantNames {}

impl<T: Word> Shape for T {
    fn read(key: &str, yaml: &Yaml, reader: &mut Reader) -> Option<Self> {
        let word = String::read(key, yaml, reader)?;
        word.parse().ok().or_else(|| {
            let message = format!("{key}: {} is not known", quoted(&word));
            reader.error(yaml.line, diagnostic(message, suggest(&word, T::VARIANTS)))
        })
    }

    fn schema() -> Json {
        json!({"enum": Vec::from_iter(T::VARIANTS.iter().map(Some).chain([None]))})
    }
}

/// The schema of a section, from each field's keys, comment and schema.
pub(crate) fn object(fields: &[(&[&str], &str, Json)], retired: &[(&str, &str)]) -> Json {
    let mut properties = json!({});
    for (keys, comment, schema) in fields {
        for key in *keys {
            properties[key] = schema.clone();
            properties[key]["description"] = comment.trim().into();
        }
    }
    for (key, instead) in retired {
        properties[key] =
            json!({"deprecated": true, "description": format!("Retired: {instead}.")});
    }
    json!({"type": ["object", "null"], "properties": properties, "additionalProperties": false})
}

impl Shape for String {
    fn read(key: &str, yaml: &Yaml, reader: &mut Reader) -> Option<Self> {
        reader.check_quoting(yaml);
        let text = yaml.text().map(str::to_owned);
        text.or_else(|| reader.mismatch(key, yaml, "text", "give one value, in quotes if need be"))
    }

    fn schema() -> Json {
        json!({"type": ["string", "number", "boolean", "null"]})
    }
}

impl Shape for bool {
    fn read(key: &str, yaml: &Yaml, reader: &mut Reader) -> Option<Self> {
        yaml.switch().or_else(|| reader.mismatch(key, yaml, "a switch", "write true or false"))
    }

    fn schema() -> Json {
        json!({"type": ["boolean", "null"]})
    }
}

/// A map of texts with any keys, which its user goes on to read.
impl Shape for Rc<[Entry]> {
    fn read(key: &str, yaml: &Yaml, reader: &mut Reader) -> Option<Self> {
        reader.entries(key, yaml).map(Self::from)
    }

    fn schema() -> Json {
        json!({"type": ["object", "null"], "additionalProperties": String::schema()})
    }
}

impl Shape for IpNet {
    fn read(key: &str, yaml: &Yaml, reader: &mut Reader) -> Option<Self> {
        let text = String::read(key, yaml, reader)?;
        let range = text.trim().parse().map_err(|_| {
            let hint = "write ADDRESS/LENGTH, such as 192.0.2.0/24 or 192.0.2.1/32";
            diagnostic(format!("{key}: {} is not a range", quoted(&text)), hint)
        });
        reader.accept(yaml.line, range)
    }

    fn schema() -> Json {
        json!({"type": "string", "pattern": "^[0-9A-Fa-f:.]+/[0-9]+$"})
    }
}

impl<T: Shape> Shape for Option<T> {
    fn read(key: &str, yaml: &Yaml, reader: &mut Reader) -> Option<Self> {
        T::read(key, yaml, reader).map(Some)
    }

    fn schema() -> Json {
        T::schema()
    }
}

/// The items of `yaml`, which must be a list.
pub(crate) fn items<'y>(key: &str, yaml: &'y Yaml, reader: &mut Reader) -> Option<&'y [Yaml]> {
    match &yaml.value {
        Value::List(items) => Some(items),
        _ => reader.mismatch(key, yaml, "a list", "start each item with a dash, or write [a, b]"),
    }
}

impl<T: Shape> Shape for Vec<T> {
    fn read(key: &str, yaml: &Yaml, reader: &mut Reader) -> Option<Self> {
        let items = items(key, yaml, reader)?;
        Some(items.iter().filter_map(|item| T::read(key, item, reader)).collect())
    }

    fn schema() -> Json {
        json!({"type": ["array", "null"], "items": T::schema()})
    }
}

/// Reads a `T`, and returns it only if it had no error. Further checks of a partial value would
/// only repeat the error.
pub(crate) fn whole<T: Shape>(key: &str, yaml: &Yaml, reader: &mut Reader) -> Option<T> {
    let errors = reader.errors.len();
    T::read(key, yaml, reader).filter(|_| reader.errors.len() == errors)
}
