use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{CertificateParams, DnType, KeyPair};
use reconciler_config::Config;
use serde_json::{Value, json};
use talos_sim::Simulator;

use crate::{fuzz, targets};

const CALLS: [&str; 2] =
    [r#"{"nodes": ["a", "b.example.com"], "dryRun": true}"#, r#"{"all": true}"#];

/// The type and the data of each CloudEvent that we read.
fn events() -> [(&'static str, Value); 6] {
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a", "labels": {}},
        "spec": {"podCIDRs": ["10.244.0.0/24"], "taints": [{"key": "a", "effect": "NoSchedule"}]}});
    let request = json!({"apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest",
        "spec": {"signerName": "kubernetes.io/kubelet-serving"}, "status": {"conditions": [{}]}});
    [
        ("talos-reconciler.hint.v1", json!({"nodes": ["a"], "csrs": true})),
        ("talos-reconciler.arrival.v1", json!({"kind": "Node", "name": "a", "uid": "1"})),
        ("dev.knative.sources.ping", json!({})),
        ("dev.knative.apiserver.ref.add", json!({"apiVersion": "v1", "kind": "Node", "name": "a"})),
        ("dev.knative.apiserver.resource.update", node),
        ("dev.knative.apiserver.resource.add", request),
    ]
}

fn structured_events() -> Vec<String> {
    let forms = |(kind, data): (&str, Value)| {
        let text = data.to_string();
        [
            ("data_base64", BASE64_STANDARD.encode(&text).into()),
            ("data", text.into()),
            ("data", data),
        ]
        .map(|(key, data)| json!({"specversion": "1.0", "type": kind, key: data}).to_string())
    };
    events().into_iter().flat_map(forms).collect()
}

#[test]
#[should_panic(expected = "fails on")]
fn a_parser_that_slices_within_a_character_is_caught() {
    fuzz(&["abc"], |input| {
        String::from_utf8_lossy(input).get(..1).is_some() || input.is_empty() || panic!()
    });
}

#[test]
fn no_audit_batch_does_harm() {
    let samples = [
        include_str!("../../data/audit-batch-metadata.json"),
        include_str!("../../data/audit-batch-request-response.json"),
    ];
    fuzz(&samples, targets::audit);
}

#[test]
fn no_call_does_harm() {
    fuzz(&CALLS, targets::call);
}

#[test]
fn no_cloud_event_does_harm() {
    let mut samples =
        events().map(|(kind, data)| format!("application/json\n{kind}\n{data}")).to_vec();
    for event in structured_events() {
        samples.push(format!("application/cloudevents+json; charset=utf-8\n\n{event}"));
        samples.push(format!("application/cloudevents-batch+json\n\n[{event},{event}]"));
    }
    fuzz(&samples, targets::cloud_event);
}

#[test]
fn no_queued_message_does_harm() {
    fuzz(&[structured_events(), CALLS.map(String::from).into()].concat(), targets::message);
}

#[test]
fn no_admission_review_does_harm() {
    let sample = include_str!("../../data/admission-review-validating-csr-create.json");
    fuzz(&[sample], targets::admission);
}

#[tokio::test]
async fn no_talosconfig_does_harm() {
    fuzz(&[Simulator::start().await.unwrap().talosconfig()], targets::talosconfig);
}

#[test]
fn no_endpoint_does_harm() {
    let samples = ["a.example.com", "10.0.0.1:50000", "fd00::1", "https://[fd00::1]:443/a"];
    fuzz(&samples, targets::endpoint);
}

#[test]
fn no_selector_does_harm() {
    fuzz(&["a=b,example.com/c!=d", "a in (b, c),d notin (e)", "!a,b,c>1,d<2"], targets::selector);
}

#[test]
fn no_certificate_request_does_harm() {
    let mut params = CertificateParams::new(["a".into(), "10.0.0.1".into()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, "system:node:a");
    params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
    let request = params.serialize_request(&KeyPair::generate().unwrap()).unwrap();
    fuzz(&[request.der()], targets::certificate_request);
}

/// Every setting, which the cases leave at their defaults.
const SETTINGS: &str = "reconciler:
  identity: name-or-uuid
  nodeSelector: a in (b)
  enforce: [taints, topology]
  externalIP: {includeCIDRs: [10.0.0.0/8], excludeCIDRs: [192.0.2.0/25], excludeLinks: [wg*]}
";

/// [`SETTINGS`], and the config of each case that gives a Node.
fn configs() -> Vec<String> {
    let cases: Vec<Value> = serde_saphyr::from_str(include_str!("../../data/cases.yaml")).unwrap();
    let valid = cases.iter().filter(|case| case["expect"]["error"].is_null());
    let configs = valid.map(|case| case["config"].as_str().unwrap()).chain([SETTINGS]);
    // Many cases have the same config, which would crowd out the rest.
    BTreeSet::from_iter(configs).into_iter().map(String::from).collect()
}

#[test]
fn every_sample_config_reaches_the_planner() {
    assert_eq!(Config::parse(SETTINGS.as_bytes()).unwrap().warnings, []);
    for config in configs() {
        let plan = targets::plan_under(&Config::parse(config.as_bytes()).expect(&config));
        assert!(plan.is_ok(), "{config}: {:?}", plan.err());
    }
}

#[test]
fn no_config_does_harm() {
    fuzz(&configs(), targets::config);
}

#[test]
fn no_values_file_does_harm() {
    let samples = [
        include_str!("../../data/upstream-values.yaml"),
        include_str!("../../../infra/chart/values.yaml"),
    ];
    fuzz(&samples, |bytes| Config::parse_values(bytes).is_ok());
}

#[test]
fn no_talosctl_output_does_harm() {
    let samples = [
        include_str!("../../data/facts.yaml"),
        include_str!("../../data/recordings/machines/metal-ptp.yaml"),
    ];
    fuzz(&samples, targets::saved_facts);
}
