//! `reconciler.nodeSelector`, written as after `kubectl -l` or as in a manifest.

use reconciler_model::Selector;
use reconciler_model::names::{check_key, quoted};
use serde_json::{Value as Json, json};
use strum::{EnumString, VariantNames};

use crate::read::problem::{Diagnostic, diagnostic};
use crate::read::yaml::{Value, Yaml};
use crate::read::{Reader, Shape, Word, section, whole};
use crate::settings::label_value;

section! {
    #[derive(Default)]
    struct Structured {
        /// Labels that the Node must have, with these values.
        "matchLabels" => labels: MatchLabels,
        /// Tests that the Node's labels must all pass.
        "matchExpressions" => requirements: Vec<Requirement>,
    }
}

section! {
    #[derive(Default)]
    struct Written {
        /// The label.
        "key" => key: String,
        /// The test.
        "operator" => operator: Option<Operator>,
        /// The values, for In and NotIn.
        "values" => values: Vec<String> where label_value,
    }
}

#[derive(EnumString, VariantNames)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl Word for Operator {}

/// Requirements, each as after `kubectl -l`.
#[derive(Default)]
struct MatchLabels(Vec<String>);

/// A requirement, as after `kubectl -l`.
struct Requirement(String);

impl Shape for Selector {
    fn read(key: &str, yaml: &Yaml, reader: &mut Reader) -> Option<Self> {
        let hint = "write text such as pool=edge, or matchLabels and matchExpressions";
        let text = match &yaml.value {
            Value::Text(text) => text.to_string(),
            _ => {
                let Structured { labels, requirements } = whole(key, yaml, reader)?;
                let requirements = requirements.into_iter().map(|Requirement(text)| text);
                labels.0.into_iter().chain(requirements).collect::<Vec<_>>().join(",")
            }
        };
        let selector =
            text.parse::<Self>().map_err(|why| diagnostic(why.to_string(), hint).about(key));
        let selector = reader.accept(yaml.line, selector)?;
        if let Some(label) = selector.contradicted_label() {
            let message = format!("{key} can never match, because of {}", quoted(label));
            let hint = "a Node must pass every test; for \"or\", write key in (a,b)";
            return reader.error(yaml.line, diagnostic(message, hint));
        }
        Some(selector)
    }

    fn schema() -> Json {
        json!({"anyOf": [{"type": "string"}, Structured::schema()]})
    }
}

impl Shape for MatchLabels {
    fn read(key: &str, yaml: &Yaml, reader: &mut Reader) -> Option<Self> {
        let labels = reader.entries(key, yaml)?.iter().filter_map(|entry| {
            reader.accept(entry.line, check_label(&entry.key))?;
            if entry.value.is_null() {
                return Some(format!("{}=", entry.key));
            }
            let value = String::read(key, &entry.value, reader)?;
            reader.check_each(key, &entry.value, label_value);
            Some(format!("{}={value}", entry.key))
        });
        Some(Self(labels.collect()))
    }

    fn schema() -> Json {
        json!({"type": ["object", "null"], "additionalProperties": String::schema()})
    }
}

impl Shape for Requirement {
    fn read(key: &str, yaml: &Yaml, reader: &mut Reader) -> Option<Self> {
        let Written { key, operator, values } = whole(key, yaml, reader)?;
        reader.accept(yaml.line, check_label(&key))?;
        let set = values.join(",");
        Some(Self(match (operator, values.is_empty()) {
            (Some(Operator::In), false) => format!("{key} in ({set})"),
            (Some(Operator::NotIn), false) => format!("{key} notin ({set})"),
            (Some(Operator::Exists), true) => key,
            (Some(Operator::DoesNotExist), true) => format!("!{key}"),
            _ => {
                let message = format!("the test of {key} has no operator that fits its values");
                let hint = "use In or NotIn with values, Exists or DoesNotExist without";
                return reader.error(yaml.line, diagnostic(message, hint));
            }
        }))
    }

    fn schema() -> Json {
        Written::schema()
    }
}

fn check_label(key: &str) -> Result<(), Diagnostic> {
    check_key(key).map_err(|why| diagnostic(format!("{} is not a label's key", quoted(key)), why))
}
