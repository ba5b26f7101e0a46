//! The file as a whole: its size, its encoding, its syntax, and whether it is a config at all.

use std::sync::LazyLock;

use reconciler_model::decode;
use serde_json::{Value as Json, json};

use super::problem::{ConfigError, Diagnostic, Problem, diagnostic};
use super::{Reader, Shape, section};
use crate::Config;
use crate::read::yaml::{self, Cause, Entry, Value, Yaml};
use crate::rule::{self, Rules};
use crate::settings::{Global, Settings, Version};

/// The most that a ConfigMap can hold.
const MAX_BYTES: usize = 1 << 20;
/// A top-level key that starts so is not read, and can hold anchors.
const ANCHOR_PREFIXES: [&str; 2] = ["x-", "."];

section! {
    #[derive(Default)]
    struct File {
        /// Settings that upstream has too.
        "global" => global: Global,
        /// The rules. Every one that matches a machine applies, in order.
        "transformations" => rules: Rules,
        /// Settings that upstream ignores.
        "reconciler" => reconciler: Settings,
    }
}

/// The JSON Schema of the config, for editors.
pub fn schema() -> Json {
    let mut schema = File::schema();
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "ccm-config.yaml for talos-reconciler".into();
    schema["patternProperties"] = json!({r"^(x-|\.)": {}});
    schema
}

/// The paths at which a config can have `key`, such as `reconciler.enforce`.
pub(super) fn paths_of(key: &str) -> Vec<String> {
    static SCHEMA: LazyLock<Json> = LazyLock::new(File::schema);
    paths_in(&SCHEMA, key)
}

fn paths_in(schema: &Json, key: &str) -> Vec<String> {
    let mut paths = Vec::new();
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        paths.extend((name == key).then(|| name.clone()));
        paths.extend(paths_in(field, key).iter().map(|path| format!("{name}.{path}")));
        paths.extend(paths_in(&field["items"], key).iter().map(|path| format!("{name}[].{path}")));
    }
    paths
}

/// Makes a config of a file's one document.
type ReadDocument = fn(&Yaml, &mut Reader) -> Option<Config>;

pub(crate) fn parse(bytes: &[u8], document: ReadDocument) -> Result<Config, ConfigError> {
    let text = decode(bytes).map_err(|Diagnostic { message, hint }| ConfigError {
        errors: vec![Problem { line: None, rule: None, message, hint }],
        warnings: Vec::new(),
    })?;
    let mut reader = Reader::default();
    let config = read(&text, document, &mut reader);
    let Reader { mut errors, mut warnings, .. } = reader;
    for problems in [&mut errors, &mut warnings] {
        problems.sort();
        problems.dedup();
    }
    match config {
        Some(config) if errors.is_empty() => Ok(Config { warnings, ..config }),
        _ => Err(ConfigError { errors, warnings }),
    }
}

fn decode(bytes: &[u8]) -> Result<String, Diagnostic> {
    if bytes.len() > MAX_BYTES {
        return Err(diagnostic(
            "it is larger than the limit of 1 MiB",
            "check that it is the right file",
        ));
    }
    decode::text(bytes).map_err(|why| diagnostic(why.to_string(), "save it as UTF-8"))
}

pub(super) fn read(text: &str, document: ReadDocument, reader: &mut Reader) -> Option<Config> {
    let documents = match yaml::documents(text) {
        Ok(documents) => documents,
        Err(error) => {
            reader.rule = error.partial.as_ref().and_then(last_rule);
            let message = format!("bad YAML: {}", error.message);
            return reader.error(error.line, diagnostic(message, syntax_hint(&error, text)));
        }
    };
    match &documents[..] {
        [] => Some(Config::default()),
        [only] => document(only, reader),
        [first, second, ..] => {
            reader.accept(first.line, documents.iter().try_for_each(refuse_config_map))?;
            let message = "the file must be one YAML document, and this is another";
            reader.error::<()>(second.line, diagnostic(message, "remove the --- above it"));
            document(first, reader)
        }
    }
}

pub(crate) fn config(document: &Yaml, reader: &mut Reader) -> Option<Config> {
    reader.accept(document.line, refuse_config_map(document))?;
    if document.get("kind").is_some() || document.get("contexts").is_some() {
        let message = "this is a manifest or a file of credentials, not a config";
        return reader.error(document.line, diagnostic(message, "give ccm-config.yaml"));
    }
    // In a file of a newer version, every other error would mislead.
    if let Some(version) = document.get("reconciler").and_then(|settings| settings.get("version")) {
        Version::read("version", version, reader)?;
    }
    let is_read =
        |entry: &&Entry| !ANCHOR_PREFIXES.iter().any(|start| entry.key.starts_with(start));
    let entries = reader.entries("the file", document)?.iter().filter(is_read).cloned().collect();
    let document = Yaml { value: Value::Map(entries), ..document.clone() };
    let File { global, rules, reconciler } = File::read("the file", &document, reader)?;
    Some(Config { is_given: true, global, rules: rules.0, reconciler, warnings: Vec::new() })
}

/// The last rule in a document that could be parsed only in part.
fn last_rule(partial: &Yaml) -> Option<String> {
    let last = partial.entries().last().filter(|entry| &*entry.key == "transformations")?;
    let rules = last.value.items();
    Some(rule::title(rules.len(), rules.last()?))
}

fn syntax_hint(error: &yaml::Error, text: &str) -> &'static str {
    let line = text.lines().nth(error.line.saturating_sub(1)).unwrap_or_default();
    if line.contains(": {{") || line.contains("- {{") {
        "put the template in single quotes: '{{ .Zone }}'"
    } else if error.cause == Cause::Quoting
        || (line.contains("{{") && line.matches('"').count() > 2)
    {
        "a value with double quotes or backslashes inside needs single quotes around it: \
         '{{ index .Tags \"team\" }}'"
    } else if line.starts_with("```") {
        "remove the Markdown code fence"
    } else if line.starts_with('\t') || line.contains(" \t") {
        "indent with spaces, not tabs"
    } else if text.contains('\u{a0}') {
        "the file has no-break spaces, as from a web page: replace them with plain ones"
    } else if error.cause == Cause::Alias {
        "check the anchors (&name) and aliases (*name)"
    } else {
        "check the keys, the indentation and the quotes here and just above"
    }
}

/// `kubectl get configmap` prints the config inside an object, or inside a list of objects.
fn refuse_config_map(document: &Yaml) -> Result<(), Diagnostic> {
    let items = document.get("items").map_or(&[][..], Yaml::items);
    let data = document.get("data").unwrap_or(document);
    if items.iter().chain([document]).any(|object| object.text_of("kind") == Some("ConfigMap"))
        || data.get("ccm-config.yaml").is_some()
    {
        let hint = r"give only its content: kubectl get configmap NAME -o jsonpath='{.data.ccm-config\.yaml}'";
        return Err(diagnostic("this is a whole ConfigMap, not the config inside it", hint));
    }
    Ok(())
}
