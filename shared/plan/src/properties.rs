//! What holds for any history of configs, machines and other people's edits. A failure names its seed.

use fastrand::Rng;
use reconciler_config::Config;
use reconciler_model::{Machine, Node, Taint, keys};
use serde_json::json;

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
                "platformMetadata": some(&["zone", "zone", "spot", "providerID"], &["true", "x", "{{ .Region }}"]),
                "features": some(&["publicIPDiscovery"], &["true"]),
            });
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
        let (rng, mut node) = (&mut Rng::with_seed(seed), node("10.0.0.1"));
        node.metadata.labels.insert("theirs".into(), String::new());
        node.metadata.annotations.insert("theirs".into(), String::new());
        node.spec.taints.push(theirs.clone());
        for _ in 0..8 {
            let (config, machine) = (any_config(rng), any_machine(rng));
            let options = PlanOptions { prune: rng.bool(), ..PlanOptions::default() };
            let Ok(first) = plan(&config, &node, &machine, options) else { continue };
            let whole = applied(&node, &first.edit);
            let second = plan(&config, &whole, &machine, options).unwrap();
            assert!(second.edit.is_empty(), "seed {seed}: {second:?}");

            // A run that stops after its first write is made good by the next.
            if let [status, _] = &first.edit.into_writes()[..] {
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
        let (rng, mut machine) = (&mut Rng::with_seed(seed), machine("metal", &[]));
        let mut text = || (0..rng.usize(..4)).map(|_| pick(rng, &pieces)).collect::<String>();
        (machine.system.version, machine.system.uuid, machine.platform.zone) =
            (text(), text(), text());
        let target = pick(rng, &["labels", "annotations", "taints", "platformMetadata"]);
        let rules = json!([{"annotations": {"a": "{{ .Version }}"}}, {target: {"zone": pick(rng, &templates)}}]);
        let config = config(&json!({"transformations": rules}).to_string());
        let explanation = explain(&config, &node("10.0.0.1"), Ok(&machine), PlanOptions::default());
        assert_eq!(
            explanation.rules[0].sets["annotation a"], machine.system.version,
            "seed {seed}"
        );
        assert_eq!(explanation.error.is_some(), explanation.changes.is_empty(), "seed {seed}");
    }
}
