//! The config that the chart makes of a Helm values file.

use std::rc::Rc;

use reconciler_yaml::{Entry, Value, Yaml};

use crate::read::problem::{Diagnostic, diagnostic};

/// Where the values keep the config.
pub(crate) enum Embedded {
    /// In `config` and `transformations`. This is the two as one document, with their own lines.
    Keys(Yaml),
    /// In `configFile`, as text.
    File(Rc<str>),
}

/// Follows `reconciler.config` in the chart's templates.
pub(crate) fn embedded(values: &Yaml) -> Result<Embedded, Diagnostic> {
    let is_map = |yaml: &Yaml| matches!(yaml.value, Value::Map(_) | Value::Null);
    if !is_map(values) || values.get("kind").is_some() {
        let hint = "of a HelmRelease or an Application, give only the values";
        return Err(diagnostic("this is not a Helm values file", hint));
    }
    if values.get("reconciler").is_some() {
        let hint = "in a values file, `reconciler` goes under `config`";
        return Err(diagnostic("this is a config, not a Helm values file", hint));
    }
    if let Some(file) = values.text_of("configFile").filter(|text| !text.is_empty()) {
        if values.get("transformations").is_some_and(|rules| !rules.items().is_empty()) {
            let hint = "move the rules into that file, or leave it out";
            return Err(diagnostic("configFile replaces transformations", hint));
        }
        return Ok(Embedded::File(file.into()));
    }
    let config = values.get("config");
    if config.is_some_and(|config| !is_map(config)) {
        return Err(diagnostic("config is not a map", "give a whole file as configFile"));
    }
    let is_rules = |entry: &&Entry| &*entry.key == "transformations";
    let settings = config.map_or(&[][..], Yaml::entries);
    if settings.iter().any(|entry| is_rules(&entry)) {
        return Err(diagnostic("config has transformations", "move them to the top level"));
    }
    let entries = settings.iter().chain(values.entries().iter().filter(is_rules));
    Ok(Embedded::Keys(Yaml { line: values.line, value: Value::Map(entries.cloned().collect()) }))
}
