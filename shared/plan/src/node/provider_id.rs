//! The providerID, which can be set only once.

use std::net::IpAddr;

use reconciler_config::{Config, EmptyFacts, Facts};
use reconciler_model::names::quoted;
use reconciler_model::{Change, Failure, Machine, Node, Platform, Step};

use crate::identity::has_placeholder_uuid;
use crate::node::rules::{self, Setting};

/// The platforms on which Talos always has a providerID once it has read the cloud's metadata.
const ALWAYS_HAVE_ONE: [&str; 15] = [
    "akamai",
    "alibabacloud",
    "aws",
    "azure",
    "cloudstack",
    "digital-ocean",
    "equinixMetal",
    "exoscale",
    "gcp",
    "hcloud",
    "openstack",
    "oracle",
    "scaleway",
    "upcloud",
    "vultr",
];
const FIELD: &str = "spec.providerID";
/// The scheme of the ID that is made from an address where the platform has none.
const FALLBACK_SCHEME: &str = "talos";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum IdSource {
    /// A cloud, which gives no ID twice.
    #[default]
    Cloud,
    /// The machine's address.
    Fallback,
    /// A rule, or metadata that an operator wrote.
    Other,
}

/// What to do about a Node's providerID.
#[derive(Default)]
pub(crate) struct IdDecision {
    /// The ID for a Node that has none.
    pub(crate) new: Option<String>,
    pub(crate) source: IdSource,
    /// The machine's ID, if the Node's is that of an earlier machine.
    pub(crate) replacement: Option<String>,
    /// The difference between the Node's permanent ID and its machine's.
    pub(crate) drift: Option<Change>,
    pub(crate) warning: Option<String>,
}

/// Whether Talos has yet to read the metadata of a cloud that always supplies a providerID.
pub(crate) fn is_stub(platform: &Platform) -> bool {
    platform.provider_id.is_empty() && ALWAYS_HAVE_ONE.contains(&platform.platform.as_str())
}

/// The platform's providerID, or else one made from the preferred address.
pub(crate) fn of_platform(config: &Config, platform: &Platform, preferred: IpAddr) -> String {
    let gives_up = !config.reconciler.wait_for_metadata && reported_problem(platform).is_some();
    match (platform.platform.as_str(), platform.provider_id.as_str()) {
        (name, id) if id.is_empty() || gives_up => {
            format!("{FALLBACK_SCHEME}://{name}/{preferred}")
        }
        ("azure", id) => lower_resource_group(id),
        (_, id) => id.to_owned(),
    }
}

/// Decides between the Node's own ID, the last rule's, and the one in `platform`, in that order.
pub(crate) fn decide(
    node: &Node,
    platform: &Platform,
    machine: &Machine,
    ruled: Option<&Setting<'_>>,
) -> Result<IdDecision, Failure> {
    let wanted = match ruled {
        Some(setting) => from_rule(setting, node, platform, machine),
        None => from_platform(platform).map(|id| (id, None)),
    };
    let held = &node.spec.provider_id;
    if held.is_empty() {
        let (id, warning) = wanted?;
        let is_reported = id.eq_ignore_ascii_case(&machine.platform.provider_id);
        let source = match (is_reported, ruled) {
            (true, _) if ALWAYS_HAVE_ONE.contains(&platform.platform.as_str()) => IdSource::Cloud,
            (false, None) => IdSource::Fallback,
            _ => IdSource::Other,
        };
        return Ok(IdDecision { new: Some(id), source, warning, ..IdDecision::default() });
    }
    // The Node has an ID already, so a bad one must not stop its other fields from being updated.
    let Ok((wanted, _)) = wanted else { return Ok(IdDecision::default()) };
    let replacement = is_replaced(held, &wanted).then(|| wanted.clone());
    let differs = if ruled.is_some() { *held != wanted } else { replacement.is_some() };
    let drift =
        differs.then(|| Change { field: FIELD.into(), from: Some(held.clone()), to: Some(wanted) });
    Ok(IdDecision { drift, replacement, ..IdDecision::default() })
}

fn from_platform(platform: &Platform) -> Result<String, Failure> {
    let Some(problem) = reported_problem(platform) else { return Ok(platform.provider_id.clone()) };
    Err(Failure::transient(
        Step::Plan,
        format!("the platform's providerID {} {problem}", quoted(&platform.provider_id)),
        "check what the cloud's metadata service tells the machine, and reboot it; or give the \
         providerID in a rule",
    ))
}

/// The rule's ID, and a warning if part of it is missing.
fn from_rule(
    setting: &Setting<'_>,
    node: &Node,
    platform: &Platform,
    machine: &Machine,
) -> Result<(String, Option<String>), Failure> {
    // An ID that is built on the platform's must not carry a bad one past the checks.
    let provider_id = from_platform(platform).unwrap_or_default();
    let platform = Platform { provider_id, ..platform.clone() };
    let facts = Facts::new(node.name(), &platform, &machine.system, &machine.optional);
    let rendered = setting.evaluate(&facts)?;
    let id = rendered.value;
    let cause = |problem| setting.blame(&format!("the providerID {} {problem}", quoted(&id)));
    // The last part names the machine. An empty region before it is right on some clouds.
    let last = id.rsplit('/').next().unwrap_or_default();
    let has_gap = last.trim_matches(|c: char| !c.is_alphanumeric()) != last;
    let lacks_fact = match rendered.empty_facts {
        EmptyFacts::None => false,
        EmptyFacts::Some => has_gap,
        EmptyFacts::All => true,
    };
    if lacks_fact || is_incomplete(&id) {
        return Err(Failure::transient(
            Step::Transform,
            cause("is incomplete"),
            "wait for the facts that the rule reads, or keep it from matching this machine; \
             `talos-reconciler explain` shows them",
        ));
    }
    if let Some(problem) = malformed(&id) {
        return Err(rules::failure(cause(problem)));
    }
    let warning = (rendered.empty_facts == EmptyFacts::Some)
        .then(|| cause("is made from facts of which some are empty"));
    Ok((id, warning))
}

/// If the metadata service does not answer, Talos uses empty text or the number 0, and still
/// formats an ID.
fn reported_problem(platform: &Platform) -> Option<&'static str> {
    let id = platform.provider_id.as_str();
    let (scheme, path) = split(id);
    let lacks_a_part = match platform.platform.as_str() {
        "alibabacloud" => id.split('.').any(str::is_empty),
        name if ALWAYS_HAVE_ONE.contains(&name) => {
            // These three have an empty host by design.
            let has_no_host = matches!(scheme, "aws" | "azure" | "openstack");
            let path = path.strip_prefix('/').filter(|_| has_no_host).unwrap_or(path);
            path == "0" || path.split('/').any(str::is_empty)
        }
        _ => false,
    };
    if lacks_a_part || is_incomplete(id) { Some("is incomplete") } else { malformed(id) }
}

fn is_incomplete(id: &str) -> bool {
    id.is_empty()
        || id.ends_with('/')
        // An IPv6 address may end in two colons.
        || (id.ends_with(':') && !id.ends_with("::"))
        || has_placeholder_uuid(id)
}

/// Why `id` is malformed, if it is. The API server accepts any text, and never lets it change.
fn malformed(id: &str) -> Option<&'static str> {
    if id.contains(|c: char| c.is_whitespace() || c.is_control()) {
        Some("has a space or a control character")
    } else if id.contains(char::REPLACEMENT_CHARACTER) {
        Some("is made from firmware text that is not UTF-8")
    } else if id.contains("%!") || id.contains("<nil>") {
        Some("holds printf's mark for a bad argument")
    } else {
        (id.len() > 1024).then_some("is longer than 1024 bytes")
    }
}

/// Whether the platform's ID names a different instance than the Node's ID does, as after a machine
/// is recreated under its old name. If the schemes differ, we assume that somebody chose the Node's
/// ID on purpose.
fn is_replaced(held: &str, reported: &str) -> bool {
    let (held_scheme, held) = split(held);
    let (scheme, reported) = split(reported);
    held_scheme == scheme
        && match scheme {
            // This ID contains an address, which can change while the machine stays the same.
            FALLBACK_SCHEME => false,
            // Compare only the last part, which is the instance. The parts before it vary between
            // releases and controllers.
            "aws" | "openstack" | "scaleway" => {
                held.rsplit('/').next() != reported.rsplit('/').next()
            }
            _ => !held.eq_ignore_ascii_case(reported),
        }
}

/// The scheme, which Alibaba Cloud's IDs lack, and the rest.
fn split(id: &str) -> (&str, &str) {
    id.split_once("://").unwrap_or(("", id))
}

/// Azure's autoscaler looks for the group in lower case, which Talos does itself only from 1.8.
fn lower_resource_group(id: &str) -> String {
    let mut parts: Vec<String> = id.split('/').map(str::to_owned).collect();
    let marker = parts.iter().position(|part| part.eq_ignore_ascii_case("resourceGroups"));
    if let Some(group) = marker.and_then(|marker| parts.get_mut(marker + 1)) {
        *group = group.to_lowercase();
    }
    parts.join("/")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Plan;
    use crate::fixtures::{machine, node, planned};

    fn reporting(platform: &str, id: &str) -> Machine {
        let mut machine = machine(platform, &[]);
        machine.platform.provider_id = id.into();
        machine
    }

    fn under_rule(template: &str, machine: &Machine) -> Result<Plan, Failure> {
        let yaml = format!("transformations: [platformMetadata: {{providerID: '{template}'}}]");
        planned(&yaml, &node("10.0.0.1"), machine)
    }

    #[test]
    fn a_platforms_id_that_lacks_a_part_is_waited_for() {
        for (platform, id) in [
            ("hcloud", "hcloud://"),
            ("hcloud", "hcloud://1\n"),
            ("hcloud", "hcloud://<h1>Not Found</h1>"),
            ("openstack", "openstack:///"),
            ("aws", "aws:///eu-west-1a/"),
            ("aws", "aws:////i-1"),
            ("gcp", "gce:///zone/name"),
            ("gcp", "gce://project//name"),
            ("akamai", "linode://0"),
            ("alibabacloud", "cn-beijing."),
            ("nocloud", "proxmox://site/"),
            ("nocloud", "a://b\u{1b}[0m"),
        ] {
            let machine = reporting(platform, id);
            let failure = planned("", &node("10.0.0.1"), &machine).unwrap_err();
            assert!(failure.is_retryable() && failure.cause.contains(&quoted(id)), "{failure}");
            for template in ["{{ .ProviderID }}", "{{ .ProviderID }}-a"] {
                assert!(under_rule(template, &machine).unwrap_err().is_retryable(), "{id}");
            }
        }
    }

    #[test]
    fn a_bad_id_from_the_platform_stops_no_node_that_has_another() {
        let mut node = node("10.0.0.1");
        let machine = reporting("hcloud", "hcloud://");
        assert_eq!(under_rule("x://1", &machine).unwrap().edit.provider_id.unwrap(), "x://1");
        let impatient = planned("reconciler: {waitForMetadata: false}", &node, &machine);
        assert_eq!(impatient.unwrap().edit.provider_id.unwrap(), "talos://hcloud/10.0.0.1");
        node.spec.provider_id = "hcloud://1".into();
        assert_eq!(planned("", &node, &machine).unwrap().drift, []);
    }

    #[test]
    fn a_rules_id_waits_if_all_its_facts_are_empty_and_warns_if_some_are() {
        let mut machine = machine("metal", &[]);
        machine.system.serial_number = "h=a".into();
        machine.system.version = "03000200-0400-0500-0006-000700080009".into();
        machine.platform.tags.insert("team".into(), "a".into());
        for template in [
            "vm:///vm-{{ .UUID }}",
            "vm://{{ .Zone }}/{{ .UUID | lower }}.vm",
            r#"{{ printf "vm:///vm-%s" $.UUID }}"#,
            r#"{{ printf "vm:///vm-%s" (index .Tags "id" | lower) }}"#,
            "vm:///vm-{{ with .UUID }}{{ . }}{{ end }}",
            "vm:///vm-{{ .Tags.id }}",
            r#"vm:///vm-{{ getValue .SerialNumber "i" }}"#,
            "{{ if .Hostname }}vm:///vm-{{ .UUID }}{{ end }}",
            "vm:///{{ .Version }}",
            "vm://{{ .Hostname }}/vm-{{ .UUID }}",
            r#"vm:///{{ .Version | replace "-" "" }}/disk"#,
        ] {
            assert!(under_rule(template, &machine).unwrap_err().is_retryable(), "{template}");
        }
        for (template, id, warns) in [
            ("openstack://{{ .Region }}/{{ .Hostname }}", "openstack:///node-1", true),
            ("vm:///{{ .Hostname }}", "vm:///node-1", false),
            (r#"vm:///{{ if eq .Hostname "a" }}1{{ else }}2{{ end }}"#, "vm:///2", false),
            ("vm:///{{ range .Tags }}{{ . }}{{ end }}", "vm:///a", false),
        ] {
            let plan = under_rule(template, &machine).unwrap();
            assert_eq!((&*plan.edit.provider_id.unwrap(), plan.warnings.len() == 1), (id, warns));
        }
    }

    #[test]
    fn another_instance_of_the_same_scheme_is_drift() {
        for (platform, held, reported, drifts) in [
            ("hcloud", "hcloud://1", "hcloud://2", true),
            ("hcloud", "hcloud://", "hcloud://2", true),
            ("aws", "aws:///a/i-1", "aws:///a/i-2", true),
            ("gcp", "gce://p/a/n", "gce://p/b/n", true),
            ("alibabacloud", "r.i-1", "r.i-2", true),
            ("hcloud", "own://1", "hcloud://2", false),
            ("aws", "aws://a/i-1", "aws:///a/i-1", false),
            ("openstack", "openstack://region/1", "openstack:///1", false),
            ("azure", "azure:///resourceGroups/G/m", "azure:///resourceGroups/G/m", false),
            ("metal", "talos://metal/10.0.0.2", "", false),
        ] {
            let mut node = node("10.0.0.1");
            node.spec.provider_id = held.into();
            let plan = planned("", &node, &reporting(platform, reported)).unwrap();
            let to = plan.drift.first().and_then(|drift| drift.to.as_deref());
            assert_eq!((plan.edit.provider_id, to), (None, drifts.then_some(reported)), "{held}");
        }
    }

    #[test]
    fn only_the_resource_group_is_lowered_even_when_the_machine_shares_its_name() {
        assert_eq!(
            lower_resource_group(
                "azure:///subscriptions/A/resourceGroups/A/providers/M/virtualMachines/A"
            ),
            "azure:///subscriptions/A/resourceGroups/a/providers/M/virtualMachines/A"
        );
    }

    #[test]
    fn firmware_text_that_could_not_be_decoded_makes_no_id() {
        let mut machine = machine("metal", &[]);
        machine.system.serial_number = "\u{fffd}\u{fffd}1".into();
        let failure = under_rule("x://{{ .SerialNumber }}", &machine).unwrap_err();
        assert!(failure.cause.contains("not UTF-8"), "{failure}");
    }
}
