//! The config that the chart makes of a Helm values file.

use reconciler_model::names::quoted;

use super::problem::{Diagnostic, diagnostic, nearest};
use super::{Reader, file};
use crate::read::yaml::{Entry, Value, Yaml};
use crate::{Config, Settings};

/// The values that make up the config. The chart's own schema checks the others.
const KEYS: [&str; 3] = ["config", "configFile", "transformations"];

/// Follows `reconciler.config` in the chart's templates.
pub(crate) fn config(values: &Yaml, reader: &mut Reader) -> Option<Config> {
    reader.accept(values.line, check_layout(values))?;
    for entry in values.entries().iter().filter(|entry| !KEYS.contains(&&*entry.key)) {
        if nearest(&entry.key, &KEYS).is_some() {
            reader.unknown(entry, &KEYS);
        }
    }
    let settings = values.get("config").map_or(&[][..], Yaml::entries);
    let entries = settings.iter().chain(values.entries().iter().filter(|entry| is_rules(entry)));
    let document = Yaml { value: Value::Map(entries.cloned().collect()), ..values.clone() };
    reader.is_helm = true;
    let config = file::config(&document, reader)?;
    reader.is_helm = false;

    let Some(text) = values.text_of("configFile").filter(|text| !text.is_empty()) else {
        return Some(config);
    };
    if !config.rules.is_empty() {
        return reader.error(values.line, replaced("transformations", "rules"));
    }
    // A copy of the chart's own values has every default, and loses nothing.
    let has_name = config.global.cluster_name.is_some_and(|name| !name.is_empty());
    if has_name || config.global.prefer_ipv6 || config.reconciler != Settings::default() {
        return reader.error(values.line, replaced("config", "settings"));
    }
    file::read(text, file::config, reader)
}

fn is_rules(entry: &Entry) -> bool {
    &*entry.key == "transformations"
}

fn replaced(key: &str, content: &str) -> Diagnostic {
    let hint = format!("move the {content} into that file, or leave it out");
    diagnostic(format!("configFile replaces {key}"), hint)
}

fn check_layout(values: &Yaml) -> Result<(), Diagnostic> {
    let is_map = |yaml: &Yaml| matches!(yaml.value, Value::Map(_));
    let config = values.get("config");
    let error = if !is_map(values) || values.get("kind").is_some() {
        let hint = "of a HelmRelease or an Application, give only the values";
        diagnostic("this is not a Helm values file", hint)
    } else if values.get("reconciler").is_some() {
        let hint = "in a values file, `reconciler` goes under `config`";
        diagnostic("this is a config, not a Helm values file", hint)
    } else if config.is_some_and(|config| !is_map(config)) {
        diagnostic("config is not a map", "give a whole file as configFile")
    } else if config.is_some_and(|config| config.entries().iter().any(is_rules)) {
        diagnostic("config has transformations", "move them to the top level")
    } else {
        return Ok(());
    };
    Err(error)
}

/// Refuses a scalar that Helm would not pass on as text. Helm reads YAML 1.1 and prints the values
/// again, so `1.10` arrives as `1.1`, `007` as `7` and `yes` as `true`. The chart cannot tell those
/// from a `7` or a `true` that was written so, and refuses all of them.
pub(super) fn check_quoting(scalar: &Yaml) -> Result<(), Diagnostic> {
    let Some(text) = scalar.text().filter(|_| scalar.is_plain) else { return Ok(()) };
    let kind = if is_number(text) {
        "number"
    } else if scalar.switch().is_some() {
        "boolean"
    } else {
        return Ok(());
    };
    Err(diagnostic(format!("Helm reads {text} as a {kind}"), format!("quote it: {}", quoted(text))))
}

fn is_number(text: &str) -> bool {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let digits = unsigned.replace('_', "").to_ascii_lowercase();
    let has_radix = |(prefix, radix)| {
        digits.strip_prefix(prefix).is_some_and(|rest| u64::from_str_radix(rest, radix).is_ok())
    };
    unsigned.starts_with(|first: char| first.is_ascii_digit() || first == '.')
        && (digits.parse().is_ok_and(f64::is_finite)
            || [("0x", 16), ("0o", 8), ("0b", 2)].into_iter().any(has_radix)
            || [".inf", ".nan"].contains(&&*digits))
}
