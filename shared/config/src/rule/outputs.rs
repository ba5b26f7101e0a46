//! What a rule sets, and which keys and values it may set.

use reconciler_model::names::{check_key, check_value, quoted};
use reconciler_model::{OptionalFact, keys, parse_delete_after};
use strum::{EnumString, VariantNames};

use crate::Facts;
use crate::read::problem::{Diagnostic, diagnostic, suggest};
use crate::read::yaml::{Entry, Value};
use crate::read::{Reader, Shape};
use crate::rule::RuleError;
use crate::settings::label_value;
use crate::template::{EmptyFacts, Template};

/// Taints that Kubernetes sets and removes itself.
const RESERVED_TAINTS: [&str; 8] = [
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/memory-pressure",
    "node.kubernetes.io/disk-pressure",
    "node.kubernetes.io/network-unavailable",
    "node.kubernetes.io/pid-pressure",
    "node.cloudprovider.kubernetes.io/shutdown",
    keys::UNINITIALIZED,
];
/// Taints that keep pods off a new Node until another controller removes them. A `*` at either end
/// matches any rest.
const STARTUP_TAINTS: [&str; 9] = [
    // Cilium, and the CSI drivers that followed it.
    "*/agent-not-ready",
    "cni.istio.io/not-ready",
    "karpenter.sh/unregistered",
    "node.cluster.x-k8s.io/uninitialized",
    "node.gardener.cloud/critical-components-not-ready",
    "ignore-taint.cluster-autoscaler.kubernetes.io/*",
    "startup-taint.cluster-autoscaler.kubernetes.io/*",
    "nidhogg.uswitch.com/*",
    "readiness.k8s.io/*",
];
/// The first two are ours. The kubelet restores the others with every update of its Node's status.
const RESERVED_LABELS: [&str; 4] =
    [keys::RECORD_DIGEST, keys::WAKE, "kubernetes.io/os", "kubernetes.io/arch"];
const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];

/// One value that a rule sets.
#[derive(Debug)]
pub struct Output {
    pub target: OutputTarget,
    pub line: usize,
    /// Whether this is a taint that is set at the Node's release and never again.
    pub startup: bool,
    template: Template,
}

impl Output {
    /// The value for a machine, valid for its target, or why there is none.
    ///
    /// A taint is always returned as `value:Effect`. A providerID is not checked here, because it
    /// matters only if no later rule replaces it and the Node has none.
    pub fn evaluate(&self, facts: &Facts) -> Result<Rendered, RuleError> {
        let target = &self.target;
        let rendered = self.template.render(facts);
        let (text, empty_facts) = rendered.map_err(|why| RuleError(format!("{target}: {why}")))?;
        let value = target.accept(&text).map_err(|why| RuleError(why.to_string()))?;
        Ok(Rendered { value, empty_facts })
    }

    pub(super) fn uses(&self, fact: OptionalFact) -> bool {
        matches!(&self.template, Template::Program(.., facts) if facts.contains(&fact))
    }
}

/// An output's value for one machine.
#[derive(Debug)]
pub struct Rendered {
    pub value: String,
    pub empty_facts: EmptyFacts,
}

/// What a rule can set: a key of the Node, or a fact under `platformMetadata`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum OutputTarget {
    #[strum(to_string = "label {0}")]
    Label(String),
    #[strum(to_string = "annotation {0}")]
    Annotation(String),
    #[strum(to_string = "taint {0}")]
    Taint(String),
    #[strum(to_string = "platformMetadata {0:?}")]
    Override(Override),
}

/// The facts that `platformMetadata` can replace. No other would change a Node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumString, VariantNames)]
#[strum(ascii_case_insensitive)]
pub enum Override {
    Region,
    Zone,
    InstanceType,
    ProviderID,
    Spot,
}

impl OutputTarget {
    /// `text` as this target's value.
    fn accept(&self, text: &str) -> Result<String, Diagnostic> {
        if matches!(self, Self::Label(key) if key == keys::DELETE_AFTER) {
            parse_delete_after(text).map_err(|why| self.invalid(text, why))?;
        }
        self.accept_syntax(text)
    }

    fn invalid(&self, text: &str, hint: &str) -> Diagnostic {
        diagnostic(format!("{} is not valid for the {self}", quoted(text)), hint)
    }

    /// The part of [`Self::accept`] that Kubernetes asks of every value.
    fn accept_syntax(&self, text: &str) -> Result<String, Diagnostic> {
        let invalid = |hint: &str| self.invalid(text, hint);
        match self {
            Self::Label(_) => check_value(text).map(|()| text.to_owned()).map_err(invalid),
            Self::Annotation(_) => Ok(text.to_owned()),
            Self::Override(_) => Ok(text.trim().to_owned()),
            Self::Taint(_) => {
                let (value, effect) = text.split_once(':').unwrap_or(("", text));
                if !EFFECTS.contains(&effect) {
                    let hint = suggest(effect, &EFFECTS);
                    return Err(invalid(&format!(
                        "write Effect or value:Effect, and for the effect {hint}"
                    )));
                }
                check_value(value).map(|()| format!("{value}:{effect}")).map_err(invalid)
            }
        }
    }

    /// Checks a value that is the same for every machine.
    fn check_constant(&self, text: &str) -> Result<(), Diagnostic> {
        let value = self.accept(text)?;
        match self {
            Self::Override(Override::Region | Override::Zone | Override::InstanceType) => {
                label_value(&value).map_err(|why| why.about(&self.to_string()))
            }
            Self::Override(Override::Spot) if value.parse::<bool>().is_err() => {
                Err(self.invalid(text, "write true or false"))
            }
            Self::Override(Override::ProviderID) if value.is_empty() => Err(diagnostic(
                "an empty providerID makes every new Node that the rule matches wait",
                "give one, or remove the key",
            )),
            // An IPv6 address may end in two colons.
            Self::Override(Override::ProviderID)
                if value.ends_with(['/', ':']) && !value.ends_with("::") =>
            {
                let message = format!("the providerID {} is incomplete", quoted(&value));
                Err(diagnostic(message, "end it with what names the machine, such as {{ .UUID }}"))
            }
            _ => Ok(()),
        }
    }

    /// Checks the text after a template's last action, in which every value ends.
    fn check_ending(&self, source: &str) -> Result<(), Diagnostic> {
        let (actions, ending) = source.rsplit_once("}}").unwrap_or_default();
        let ending = if actions.ends_with('-') { ending.trim_start() } else { ending };
        if matches!(self, Self::Taint(_)) && !ending.contains(':') {
            return Ok(());
        }
        let start = if ending.starts_with(char::is_alphanumeric) { "" } else { "a" };
        self.accept_syntax(&format!("{start}{ending}")).map(drop).map_err(|why| {
            let message =
                format!("nothing that ends in {} is valid for the {self}", quoted(ending));
            diagnostic(message, why.hint)
        })
    }
}

/// Reads one of a rule's maps, whose keys `target` reads.
pub(super) fn read(
    entries: &[Entry],
    target: fn(&Entry, &mut Reader) -> Option<OutputTarget>,
    reader: &mut Reader,
) -> Vec<Output> {
    entries.iter().filter_map(|entry| output(target(entry, reader)?, entry, reader)).collect()
}

fn output(target: OutputTarget, entry: &Entry, reader: &mut Reader) -> Option<Output> {
    let line = entry.line;
    let subject = target.to_string();
    let source = match (&entry.value.value, &target) {
        // As in upstream, null is the empty value here. Role labels are often written that way.
        (Value::Null, _) => String::new(),
        // A boolean needs no quotes here, even in Helm values.
        (Value::Text(text), OutputTarget::Override(Override::Spot)) => text.to_string(),
        _ => String::read(&subject, &entry.value, reader)?,
    };
    let compiled = Template::compile(&source, reader).map_err(|why| why.about(&subject));
    let (template, warnings) = reader.accept(line, compiled)?;
    warnings.into_iter().for_each(|warning| reader.warn(line, warning.about(&subject)));
    let checked = match template {
        Template::Constant(_) => target.check_constant(&source),
        Template::Program(..) => target.check_ending(&source),
    };
    reader.accept(line, checked)?;
    let startup = matches!(&target, OutputTarget::Taint(key) if is_startup_taint(key));
    Some(Output { target, line, startup, template })
}

fn is_startup_taint(key: &str) -> bool {
    STARTUP_TAINTS.iter().any(|known| {
        key == *known
            || known.strip_prefix('*').is_some_and(|end| key.ends_with(end))
            || known.strip_suffix('*').is_some_and(|start| key.starts_with(start))
    })
}

pub(super) fn label(entry: &Entry, reader: &mut Reader) -> Option<OutputTarget> {
    let key = key("label", &RESERVED_LABELS, entry, reader)?;
    if keys::KUBELET_LABELS.contains(&&*key) {
        let message = format!("the label {key} belongs to the kubelet, which may undo the rule");
        let hint = "choose another key; without the rule, the label stays as it is";
        reader.warn(entry.line, diagnostic(message, hint));
    }
    Some(OutputTarget::Label(key))
}

pub(super) fn annotation(entry: &Entry, reader: &mut Reader) -> Option<OutputTarget> {
    key("annotation", &[keys::RECORD, keys::PROVIDED_NODE_IP], entry, reader)
        .map(OutputTarget::Annotation)
}

pub(super) fn taint(entry: &Entry, reader: &mut Reader) -> Option<OutputTarget> {
    key("taint", &RESERVED_TAINTS, entry, reader).map(OutputTarget::Taint)
}

fn key(kind: &str, reserved: &[&str], entry: &Entry, reader: &mut Reader) -> Option<String> {
    let key = &*entry.key;
    let (problem, hint) = match check_key(key) {
        Ok(()) if !reserved.contains(&key) => return Some(key.to_owned()),
        Ok(()) => ("is reserved", "no rule may set it, so choose another key"),
        Err(_) if key.contains("{{") => ("is not valid", "only values can be templates"),
        Err(why) => ("is not valid", why),
    };
    reader.error(entry.line, diagnostic(format!("the {kind} key {} {problem}", quoted(key)), hint))
}

pub(super) fn fact(entry: &Entry, reader: &mut Reader) -> Option<OutputTarget> {
    entry.key.parse().map(OutputTarget::Override).ok().or_else(|| {
        let message = format!("platformMetadata cannot set {}", quoted(&entry.key));
        reader.error(entry.line, diagnostic(message, suggest(&entry.key, Override::VARIANTS)))
    })
}
