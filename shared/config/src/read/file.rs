//! The file as a whole: its size, its encoding, its syntax, and whether it is a config at all.

use reconciler_model::text;
use reconciler_yaml::{Value, Yaml};
use serde_json::Value as Json;

use crate::Config;
use crate::read::problem::{ConfigError, Diagnostic, Problem, diagnostic};
use crate::read::values::{Embedded, embedded};
use crate::read::{Reader, Shape, section};
use crate::rule::{self, Rules};
use crate::settings::{Global, Settings, Version};

/// The most that a ConfigMap can hold.
const MAX_BYTES: usize = 1 << 20;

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
    schema
}

/// What kind of file is read.
#[derive(Clone, Copy)]
pub(crate) enum Form {
    Config,
    Values,
}

pub(crate) fn parse(bytes: &[u8], form: Form) -> Result<Config, ConfigError> {
    let text = decode(bytes).map_err(|Diagnostic { message, hint }| ConfigError {
        errors: vec![Problem { line: None, rule: None, message, hint }],
        warnings: Vec::new(),
    })?;
    let mut reader = Reader::default();
    let file = read(&text, form, &mut reader);
    let Reader { mut errors, mut warnings, has_optional_facts, needs_version_2, .. } = reader;
    // No earlier release could load a template that names an optional fact, so such a file has no
    // old meaning to preserve. We reject it, because a selector that never matches could leave a
    // Node without its taint.
    let severity = if has_optional_facts { &mut errors } else { &mut warnings };
    severity.extend(needs_version_2);
    for problems in [&mut errors, &mut warnings] {
        problems.sort();
        problems.dedup();
    }
    match file.filter(|_| errors.is_empty()) {
        Some(None) => Ok(Config::default()),
        Some(Some(File { global, rules, reconciler })) => {
            Ok(Config { is_given: true, global, rules: rules.0, reconciler, warnings })
        }
        None => Err(ConfigError { errors, warnings }),
    }
}

fn decode(bytes: &[u8]) -> Result<String, Diagnostic> {
    if bytes.len() > MAX_BYTES {
        return Err(diagnostic(
            "it is larger than the limit of 1 MiB",
            "check that it is the right file",
        ));
    }
    text::decode(bytes).map_err(|why| diagnostic(why, "save it as UTF-8"))
}

/// Gives `Some(None)` for a file with no content.
fn read(text: &str, form: Form, reader: &mut Reader) -> Option<Option<File>> {
    let documents = match reconciler_yaml::documents(text) {
        Ok(documents) => documents,
        // Upstream never looks beyond the first document.
        Err(mut error) if !error.before.is_empty() && is_marked_off(text, error.line) => {
            error.before.push(Yaml { line: error.line, value: Value::Null });
            error.before
        }
        Err(error) => {
            reader.rule = error.partial.as_ref().and_then(last_rule);
            let hint = syntax_hint(&error, text);
            return reader
                .error(error.line, diagnostic(format!("bad YAML: {}", error.message), hint));
        }
    };
    let [first, rest @ ..] = &documents[..] else { return Some(None) };
    let first = &match form {
        Form::Config => first.clone(),
        Form::Values => match embedded(first) {
            Ok(Embedded::Keys(config)) => config,
            Ok(Embedded::File(text)) => return read(&text, Form::Config, reader),
            Err(diagnostic) => return reader.error(first.line, diagnostic),
        },
    };
    if let Some(diagnostic) = mistaken_for_config(first, rest) {
        return reader.error(first.line, diagnostic);
    }
    // The version comes first, because it decides how the rest is read.
    if let Some(version) = first.get("reconciler").and_then(|settings| settings.get("version")) {
        Version::read("version", version, reader)?;
    }
    if let Some(second) = rest.first() {
        let message = "only the first YAML document is read, and this is another";
        reader.warn(second.line, diagnostic(message, "remove the --- above it"));
    }
    File::read("the file", first, reader).map(Some)
}

/// Whether a document marker separates `line` from earlier content. If not, the error is in the
/// first document.
fn is_marked_off(text: &str, line: usize) -> bool {
    let is_marker = |line: &str| line.starts_with("---") || line.starts_with("...");
    let is_prefix = |line: &&str| {
        is_marker(line) || line.trim().is_empty() || line.trim().starts_with(['#', '%'])
    };
    text.lines().take(line).skip_while(is_prefix).any(is_marker)
}

/// The last rule in a document that could be parsed only in part.
fn last_rule(partial: &Yaml) -> Option<String> {
    let last = partial.entries().last().filter(|entry| &*entry.key == "transformations")?;
    let rules: Vec<_> = last.value.items().iter().filter(|rule| !rule.is_null()).collect();
    Some(rule::title(rules.len(), rules.last()?))
}

fn syntax_hint(error: &reconciler_yaml::Error, text: &str) -> &'static str {
    let line = text.lines().nth(error.line.saturating_sub(1)).unwrap_or_default();
    if line.contains(": {{") || line.contains("- {{") {
        "put the template in single quotes: '{{ .Zone }}'"
    } else if error.is_quoting || (line.contains("{{") && line.matches('"').count() > 2) {
        "a value with double quotes or backslashes inside needs single quotes around it: \
         '{{ index .Tags \"team\" }}'"
    } else if line.starts_with('\t') || line.contains(" \t") {
        "indent with spaces, not tabs"
    } else if text.contains('\u{a0}') {
        "the file has no-break spaces, as from a web page: replace them with plain ones"
    } else if error.message.contains("alias") {
        "check the anchors (&name) and aliases (*name)"
    } else {
        "check the keys, the indentation and the quotes here and just above"
    }
}

/// Recognizes a manifest. It would load as a config without rules, and Nodes would then be released
/// without their labels and taints.
fn mistaken_for_config(first: &Yaml, rest: &[Yaml]) -> Option<Diagnostic> {
    if ["global", "transformations", "reconciler"].iter().any(|key| first.get(key).is_some()) {
        return None;
    }
    let mut objects =
        [first].into_iter().chain(rest).chain(first.get("items").map_or(&[][..], Yaml::items));
    let data = first.get("data").unwrap_or(first);
    if objects.any(|object| object.text_of("kind") == Some("ConfigMap"))
        || data.get("ccm-config.yaml").is_some()
    {
        let hint = r"give only its content: kubectl get configmap NAME -o jsonpath='{.data.ccm-config\.yaml}'";
        Some(diagnostic("this is a whole ConfigMap, not the config inside it", hint))
    } else if first.get("kind").is_some() || first.get("contexts").is_some() {
        Some(diagnostic(
            "this is a manifest or a file of credentials, not a config",
            "give ccm-config.yaml",
        ))
    } else {
        None
    }
}
