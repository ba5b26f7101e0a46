//! Property tests over random histories of configs, machines and other people's edits. A failure
//! prints its seed.

use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;
use rcgen::{CertificateParams, DnType, KeyPair};
use reconciler_config::Config;
use reconciler_model::{CsrSpec, LinkAddress, Machine, Network, Node, Taint, keys};
use serde_json::json;

use crate::csr::{Evidence, inspect};
use crate::fixtures::{applied, config, machine, node};
use crate::{PlanOptions, explain, plan};

const LABELS: [&str; 6] = ["a", "b", keys::ZONE[0], keys::ZONE[1], keys::PLATFORM, keys::LIFECYCLE];
const VALUES: [&str; 4] = ["", "x", "{{ .Zone }}", "{{ .Region | default \"y\" }}"];
const TAINTS: [&str; 3] = ["NoSchedule", "x:NoSchedule", "{{ .Zone }}:NoExecute"];

fn pick<T: Copy>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())]
}

fn any_config(rng: &mut Rng) -> Config {
    let rules: Vec<_> = (0..rng.usize(..4))
        .map(|_| {
            let mut some = |keys: &[&str], values: &[&str]| {
                rng.bool().then(|| json!({pick(rng, keys): pick(rng, values)}))
            };
            let mut rule = json!({
                "labels": some(&LABELS, &VALUES),
                "annotations": some(&["a", "b"], &VALUES),
                "taints": some(&["a", "b"], &TAINTS),
                "platformMetadata": some(&["zone", "zone", "spot", "providerID"], &["true", "{{ .Spot }}", "{{ .Region }}"]),
                "features": some(&["publicIPDiscovery"], &["true"]),
            });
            if ["labels", "annotations", "taints", "platformMetadata", "features"].iter().all(|key| rule[key].is_null()) {
                rule["labels"] = json!({"a": "x"});
            }
            if rng.bool() {
                rule["nodeSelector"] = json!([{"matchExpressions": [{"key": "zone", "operator": "Exists"}]}]);
            }
            rule
        })
        .collect();
    let enforce: Vec<_> = ["taints", "topology"].into_iter().filter(|_| rng.bool()).collect();
    config(&json!({"transformations": rules, "reconciler": {"enforce": enforce}}).to_string())
}

fn any_machine(rng: &mut Rng) -> Machine {
    let mut machine = machine("vmware", &["eth0 192.0.2.1/24"]);
    machine.platform.zone = pick(rng, &["", "x", "z"]).into();
    machine.platform.region = pick(rng, &["", "r"]).into();
    machine.platform.spot = rng.bool();
    machine
}

/// What an administrator or a kubelet may do between two passes.
fn meddle(rng: &mut Rng, node: &mut Node) {
    let forged = r#"{"version":1,"labels":["theirs"],"annotations":["theirs"],"taints":["theirs:NoExecute"]}"#;
    match rng.u8(..10) {
        0 => _ = node.metadata.labels.insert(pick(rng, &LABELS).into(), "hand".into()),
        1 => _ = node.metadata.labels.remove(pick(rng, &LABELS)),
        2 => _ = node.metadata.annotations.insert(keys::RECORD.into(), forged.into()),
        3 => node.spec.taints.retain(|taint| taint.key != "a"),
        4 => node.status.addresses.clear(),
        _ => {}
    }
}

#[test]
fn a_plan_applied_and_planned_again_is_empty_and_takes_nothing_of_others() {
    let theirs = Taint { key: "theirs".into(), effect: "NoExecute".into(), ..Taint::default() };
    let mut passes = 0;
    for seed in 0..500 {
        let rng = &mut Rng::with_seed(seed);
        let mut node = node("10.0.0.1");
        node.metadata.labels.insert("theirs".into(), String::new());
        node.metadata.annotations.insert("theirs".into(), String::new());
        node.spec.taints.push(theirs.clone());
        for _ in 0..8 {
            let config = any_config(rng);
            let machine = any_machine(rng);
            let options = PlanOptions { prune: rng.bool(), ..PlanOptions::default() };
            let Ok(first) = plan(&config, &node, &machine, options) else { continue };
            let whole = applied(&node, &first.edit);
            let second = plan(&config, &whole, &machine, options).unwrap();
            assert!(second.edit.is_empty(), "seed {seed}: {second:?}");

            // If a run stops after its first write, the next run finishes the work.
            let [status, last] = &first.edit.into_writes();
            if !status.is_empty() && !last.is_empty() {
                let half = applied(&node, status);
                let rest = plan(&config, &half, &machine, options).unwrap();
                assert_eq!(applied(&half, &rest.edit), whole, "seed {seed}");
            }
            node = whole;
            let Node { metadata, spec, .. } = &node;
            let kept =
                [&metadata.labels, &metadata.annotations].map(|map| map.contains_key("theirs"));
            assert!(kept == [true; 2] && spec.taints.contains(&theirs), "seed {seed}");
            meddle(rng, &mut node);
            passes += 1;
        }
    }
    assert!(passes > 3000, "{passes}");
}

#[test]
fn no_fact_causes_a_panic_or_is_run_as_a_template() {
    let pieces = [
        "",
        "{{ .Zone }}",
        "{{",
        "é",
        "\0",
        "=",
        ";",
        "i",
        "%9d",
        "$1",
        "(",
        "\\",
        "-1",
        "/",
        "aGk=",
        " ",
    ];
    let templates = [
        "{{ getValue .Version \"i\" }}",
        "{{ regexReplaceAll .Version .Zone .UUID }}",
        "{{ regexFindString .Zone .UUID 1 }}",
        "{{ printf .Version .Zone 7 }}",
        "{{ slice .Version 1 }}{{ index .Zone 2 }}",
        "{{ b64dec .UUID | upper }}{{ replace .Zone .UUID .Version }}",
    ];
    for seed in 0..2000 {
        let rng = &mut Rng::with_seed(seed);
        let mut machine = machine("metal", &[]);
        let mut text = || (0..rng.usize(..4)).map(|_| pick(rng, &pieces)).collect::<String>();
        machine.system.version = text();
        machine.system.uuid = text();
        machine.platform.zone = text();
        let target = pick(rng, &["labels", "annotations", "taints", "platformMetadata"]);
        let rules = json!([{"annotations": {"a": "{{ .Version }}"}}, {target: {"zone": pick(rng, &templates)}}]);
        let config = config(&json!({"transformations": rules}).to_string());
        let node = node("10.0.0.1");
        let plan = plan(&config, &node, &machine, PlanOptions::default());
        let explanation = explain(&config, &node, Some(&machine), plan);
        assert_eq!(
            explanation.rules[0].sets["annotation a"], machine.system.version,
            "seed {seed}"
        );
        assert_eq!(explanation.error.is_some(), explanation.changes.is_empty(), "seed {seed}");
    }
}

/// A machine with few distinct addresses, so that they meet on several links and in each other's
/// networks. Its first address is the kubelet's.
fn any_networked_machine(rng: &mut Rng, ranges: &Network) -> Machine {
    let platform = pick(rng, &["metal", "openstack", "aws", "vmware"]);
    let own = pick(rng, &["10.0.0.1/24", "192.0.2.1/24", "192.0.2.1/32", "2001:db8::1/64"]);
    let mut machine = machine(platform, &[&format!("eth0 {own} permanent")]);
    machine.node_ips.push(machine.addresses[0].ip());
    machine.platform.provider_id = "cloud://1".into();
    machine.excluded_ranges = [&ranges.pods[..], &ranges.services].concat();
    let links = ["eth0", "eth0", "eth1", "external", "lo", "cni0", "flannel.1", "tun0", "kubespan"];
    let networks = [
        "10.0.0.",
        "192.0.2.",
        "198.51.100.",
        "169.254.0.",
        "2001:db8::",
        "2001:db8:42::",
        "fd00::",
    ];
    for _ in 0..rng.usize(..9) {
        let link = pick(rng, &links);
        let network = pick(rng, &networks);
        let lengths = if network.contains(':') { [128, 64] } else { [32, 24] };
        let length = if link == "external" { lengths[0] } else { pick(rng, &lengths) };
        let prefix = format!("{network}{}/{length}", rng.u8(1..4)).parse().unwrap();
        let flags = [LinkAddress::TEMPORARY, LinkAddress::DEPRECATED, LinkAddress::TENTATIVE, 0, 0];
        let flags = pick(rng, &flags) | pick(rng, &[LinkAddress::PERMANENT, 0]);
        let flags = if link == "external" { 0 } else { flags };
        machine.addresses.push(LinkAddress { link: link.into(), prefix, flags });
    }
    if rng.bool() {
        machine.vips.push(pick(rng, &["192.0.2.2", "2001:db8::2"]).parse().unwrap());
    }
    let words = [
        "node-1",
        "A_b",
        ".example",
        ".",
        " ",
        ",",
        "*",
        "é",
        "kubernetes",
        "localhost",
        "10.0.0.9",
    ];
    machine.platform.hostname = (0..rng.usize(..5)).map(|_| pick(rng, &words)).collect();
    machine
}

/// The request of a kubelet whose Node is `node`: it has every address.
fn serving_request(node: &Node, key: &KeyPair) -> CsrSpec {
    let names = Vec::from_iter(node.status.addresses.iter().map(|entry| entry.address.clone()));
    let mut params = CertificateParams::new(names).unwrap();
    params.distinguished_name.push(DnType::CommonName, format!("system:node:{}", node.name()));
    params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
    CsrSpec {
        request: BASE64_STANDARD.encode(params.serialize_request(key).unwrap().pem().unwrap()),
        usages: vec!["digital signature".into(), "server auth".into()],
        ..CsrSpec::default()
    }
}

#[test]
fn whatever_we_publish_our_approver_approves() {
    let network = Network {
        pods: vec!["10.244.0.0/16".parse().unwrap(), "2001:db8:42::/56".parse().unwrap()],
        services: vec!["198.51.100.0/31".parse().unwrap()],
        endpoint_hosts: vec!["api.example".into()],
        ..Network::default()
    };
    let configs = [
        "",
        "transformations: [features: {publicIPDiscovery: true}]",
        "reconciler: {externalIP: {includeCIDRs: [0.0.0.0/0, '::/0']}}",
        "reconciler: {externalIP: {excludeCIDRs: [192.0.2.3/32], excludeLinks: [external]}}",
    ]
    .map(config);
    let key = KeyPair::generate().unwrap();
    let mut with_external_ip = 0;
    for seed in 0..5000 {
        let rng = &mut Rng::with_seed(seed);
        let config = &configs[rng.usize(..configs.len())];
        let machine = any_networked_machine(rng, &network);
        let mut node = node(&machine.node_ips[0].to_string());
        node.metadata.name =
            pick(rng, &["node-1", "node-1.example", "kubernetes", "localhost"]).into();
        let node =
            applied(&node, &plan(config, &node, &machine, PlanOptions::default()).unwrap().edit);

        let names = inspect(&serving_request(&node, &key), node.name());
        let names = names.unwrap_or_else(|denial| panic!("seed {seed}: {denial}"));
        for machine in [Some(&machine), None] {
            let include_cidrs = &config.reconciler.external_ip.include_cidrs;
            let evidence = Evidence {
                node: &node,
                machine,
                network: &network,
                include_cidrs,
                is_control_plane: false,
            };
            assert_eq!(evidence.check(&names), Ok(()), "seed {seed}");
        }
        with_external_ip +=
            usize::from(node.status.addresses.iter().any(|entry| entry.kind == "ExternalIP"));
    }
    assert!(with_external_ip > 1000, "{with_external_ip}");
}
