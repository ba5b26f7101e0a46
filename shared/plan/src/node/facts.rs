//! The one place that checks facts, whether the platform reports them or a rule replaces them.
//!
//! Planning uses only [`Checked`]. What a bad value causes depends on who can correct it:
//!
//! | Value | From the platform | From a rule |
//! |---|---|---|
//! | A providerID that is incomplete | The Node waits | The Node waits |
//! | A providerID that is malformed | The Node waits | The Node fails |
//! | An invalid label value | Sanitized, with a warning | The Node fails |
//! | A name that gets no certificate | Left out, with a warning | Cannot be set |

use std::net::IpAddr;

use reconciler_config::{Config, Facts, Override};
use reconciler_model::names::{check_value, quoted, sanitize_value};
use reconciler_model::{Failure, Machine, Node, Platform, Step, keys};

use crate::net::dns;
use crate::node::provider_id::{self, IdDecision};
use crate::node::rules::{self, Effects};
use crate::scope::{machine_addresses, provided_ips};

/// The platform's facts as every rule sees them: there is always a hostname and a providerID.
pub(crate) fn for_rules(
    config: &Config,
    node: &Node,
    machine: &Machine,
) -> Result<Platform, Failure> {
    let mut platform = machine.platform.clone();
    platform.provider_id =
        provider_id::of_platform(config, &platform, machine_addresses(config, node)?[0]);
    if platform.hostname.is_empty() {
        platform.hostname = node.name().to_owned();
    }
    Ok(platform)
}

/// Facts that are safe to write, after the rules. An empty value is unknown.
pub(crate) struct Checked<'a> {
    pub(crate) effects: Effects<'a>,
    pub(crate) provider_id: IdDecision,
    pub(crate) platform: String,
    pub(crate) cluster_name: String,
    /// Region, zone and instance type.
    pub(crate) topology: Vec<Topology>,
    /// `None` while the metadata is a stub and no rule says.
    pub(crate) spot: Option<bool>,
    /// For the address of type `Hostname`.
    pub(crate) hostname: String,
    /// For the address of type `InternalDNS`.
    pub(crate) internal_dns: String,
    pub(crate) warnings: Vec<String>,
}

/// A fact by which volumes and pods are placed.
pub(crate) struct Topology {
    /// Its stable and its beta label.
    pub(crate) keys: [&'static str; 2],
    pub(crate) value: String,
    pub(crate) is_from_rule: bool,
}

/// Applies the rules to the facts of `machine`, and checks the result.
pub(crate) fn check<'a>(
    config: &'a Config,
    node: &Node,
    machine: &Machine,
    context_cluster: &str,
) -> Result<Checked<'a>, Failure> {
    check_metadata(config, &machine.platform)?;
    let internal = provided_ips(node)?;
    let platform = for_rules(config, node, machine)?;
    let facts = Facts::new(node.name(), &platform, &machine.system, &machine.optional);
    let effects = Effects::of(&config.rules, &facts, &machine.optional)?;

    let ruled_id = effects.fact(Override::ProviderID);
    let mut provider_id = provider_id::decide(node, &platform, machine, ruled_id)?;
    let mut warnings = Warnings(provider_id.warning.take().into_iter().collect());

    let mut topology = Vec::new();
    for (keys, name, reported) in [
        (keys::REGION, Override::Region, &platform.region),
        (keys::ZONE, Override::Zone, &platform.zone),
        (keys::INSTANCE_TYPE, Override::InstanceType, &platform.instance_type),
    ] {
        let setting = effects.fact(name);
        let value = match setting {
            Some(setting) => ruled_label_value(keys[0], setting)?,
            None => warnings.label_value(keys[0], reported),
        };
        topology.push(Topology { keys, value, is_from_rule: setting.is_some() });
    }

    let cluster_name = config.global.cluster_name.as_deref().filter(|name| !name.is_empty());
    let ruled_spot = effects.fact(Override::Spot).map(|spot| spot.value == "true");
    let is_known = platform.spot || !provider_id::is_stub(&machine.platform);
    let fqdn = Some(dns::first_word(&platform.hostname)).filter(|name| name.contains('.'));
    Ok(Checked {
        platform: warnings.label_value(keys::PLATFORM, &platform.platform),
        cluster_name: warnings
            .label_value(keys::CLUSTER_NAME, cluster_name.unwrap_or(context_cluster)),
        spot: ruled_spot.or(is_known.then_some(platform.spot)),
        hostname: warnings.name("Hostname", node.name(), &internal),
        internal_dns: fqdn
            .filter(|name| !name.starts_with('.'))
            .map(|name| warnings.name("InternalDNS", name, &internal))
            .unwrap_or_default(),
        warnings: warnings.0,
        effects,
        provider_id,
        topology,
    })
}

/// Fails while Talos has only a stub of the metadata, because a plan from a stub would be wrong.
fn check_metadata(config: &Config, platform: &Platform) -> Result<(), Failure> {
    if platform.platform.is_empty() {
        return Err(Failure::transient(
            Step::Plan,
            "the machine has no platform metadata yet",
            "wait for it to finish booting, and see `talosctl get platformmetadata`",
        ));
    }
    if provider_id::is_stub(platform) && config.reconciler.wait_for_metadata {
        return Err(Failure::transient(
            Step::Plan,
            format!("platform {} has not supplied a providerID yet", platform.platform),
            "check that the machine reaches its cloud's metadata service; to go on without it, set \
             reconciler.waitForMetadata: false",
        ));
    }
    Ok(())
}

fn ruled_label_value(key: &str, setting: &rules::Setting<'_>) -> Result<String, Failure> {
    check_value(&setting.value).map(|()| setting.value.clone()).map_err(|why| {
        let value = quoted(&setting.value);
        rules::failure(
            setting.blame(&format!("{value} is not a valid value for the label {key}: {why}")),
        )
    })
}

/// Notes each value that was changed or left out. A value that the operator cannot correct must not
/// keep a Node tainted.
struct Warnings(Vec<String>);

impl Warnings {
    /// `reported`, or the nearest text that the label `key` can hold.
    fn label_value(&mut self, key: &str, reported: &str) -> String {
        let value = sanitize_value(reported);
        if value != reported {
            let result = match value.as_str() {
                "" => "it is ignored".to_owned(),
                value => format!("{value:?} is used"),
            };
            let reported = quoted(reported);
            self.0
                .push(format!("{reported} is not a valid value for the label {key}, so {result}"));
        }
        value
    }

    /// `name`, unless our approver would refuse it. A kubelet asks for a certificate with all the
    /// addresses of its Node, so one bad name would cost it the whole certificate.
    fn name(&mut self, kind: &str, name: &str, internal: &[IpAddr]) -> String {
        let normal = dns::normalize(name);
        let is_foreign_ip = normal.parse().is_ok_and(|ip| !internal.contains(&ip));
        let problem = dns::forbidden(&normal)
            .or(dns::is_localhost(&normal).then_some("is every machine's"))
            .or(is_foreign_ip.then_some("is an IP address"));
        let Some(problem) = problem else { return name.to_owned() };
        self.0
            .push(format!("the name {} {problem}, so it is not published as {kind}", quoted(name)));
        String::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{applied, machine, node, planned};

    #[test]
    fn a_reported_fact_becomes_the_nearest_label_value() {
        let long = "a".repeat(62) + " b";
        let cut = "a".repeat(62);
        for (reported, value) in [
            ("2 vCPU 4GB", Some("2-vCPU-4GB")),
            (" Zone  (1)\n", Some("Zone-1")),
            ("Zürich/a_b.c", Some("Z-rich-a_b.c")),
            ("_a-", Some("a")),
            (&long, Some(&cut)),
            ("東京", None),
        ] {
            let node = node("10.0.0.1");
            let mut machine = machine("nocloud", &[]);
            machine.platform.zone = reported.into();
            let plan = planned("", &node, &machine).unwrap();
            let node = applied(&node, &plan.edit);
            assert_eq!(node.metadata.labels.get(keys::ZONE[0]).map(String::as_str), value);
            assert!(plan.warnings[0].contains(&quoted(reported)) && !node.is_uninitialized());

            let again = planned("", &node, &machine).unwrap();
            assert!(again.edit.is_empty() && again.drift.is_empty(), "{again:?}");
        }
    }

    #[test]
    fn a_fact_that_a_rule_replaces_is_not_warned_of() {
        let mut machine = machine("nocloud", &[]);
        machine.platform.zone = "Zone 1".into();
        let yaml = "transformations: [platformMetadata: {zone: one}]";
        assert_eq!(planned(yaml, &node("10.0.0.1"), &machine).unwrap().warnings, [""; 0]);
    }

    #[test]
    fn only_names_that_can_get_a_certificate_are_published() {
        for (name, hostname, published, warns) in [
            ("a", "a.corp.example b.example", "Hostname=a InternalDNS=a.corp.example", false),
            ("a", "a b.example", "Hostname=a", false),
            ("a", "A_1.Example.COM", "Hostname=a InternalDNS=A_1.Example.COM", false),
            ("a", "a.example,b.example", "Hostname=a", true),
            ("a", "Kubernetes.example", "Hostname=a", true),
            ("a", "localhost.localdomain", "Hostname=a", true),
            ("a", "*.example", "Hostname=a", true),
            ("a", "192.0.2.1", "Hostname=a", true),
            ("kubernetes", "", "", true),
        ] {
            let mut node = node("10.0.0.1");
            let mut machine = machine("nocloud", &[]);
            node.metadata.name = name.into();
            machine.platform.hostname = hostname.into();
            let plan = planned("", &node, &machine).unwrap();
            let addresses = plan.edit.addresses.unwrap();
            let names = Vec::from_iter(addresses[1..].iter().map(ToString::to_string)).join(" ");
            assert_eq!((&*names, plan.warnings.len() == 1), (published, warns), "{hostname}");
        }
    }
}
