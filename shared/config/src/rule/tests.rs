//! Rules that name optional facts.

use reconciler_model::{FactValue, OptionalFact, OptionalFacts, Platform, System};

use crate::*;

fn parse(rule: &str) -> Result<Config, ConfigError> {
    Config::parse(format!("transformations:\n- {rule}").as_bytes())
}

fn selecting(expression: &str) -> String {
    format!("{{nodeSelector: [matchExpressions: [{{{expression}}}]], labels: {{a: b}}}}")
}

fn printing(template: &str) -> String {
    format!("annotations: {{a: '{template}'}}")
}

fn machine() -> OptionalFacts {
    let device = |fields: &str| fields.split(' ').map(String::from).collect();
    let map = |key: &str, value: &str| FactValue::Map([(key.into(), value.into())].into());
    let devices = ["a 10de 2330 0302 NVIDIA H100", "b 10de 22a3 0680  ", "c 1a03 2000 0300  "];
    OptionalFacts::from([
        (OptionalFact::TalosVersion, FactValue::Text("v1.12.6".into())),
        (OptionalFact::MachineType, FactValue::Text("worker".into())),
        (OptionalFact::Extensions, map("iscsi-tools", "v0.2.0")),
        (OptionalFact::OmniLabels, map("omni.sidero.dev/role-worker", "")),
        (OptionalFact::PciDevices, FactValue::List(devices.map(device).into())),
    ])
}

/// Whether the first rule matches, and what it gives.
fn apply(config: &Config, optional: &OptionalFacts) -> Result<(bool, String), String> {
    let platform = Platform::default();
    let system = System::default();
    let rule = &config.rules[0];
    let facts = Facts::new("node-1", &platform, &system, optional);
    let text = rule
        .outputs
        .iter()
        .map(|output| Ok(output.evaluate(&facts)?.value))
        .collect::<Result<_, RuleError>>()
        .map_err(|error| error.to_string())?;
    Ok((rule.matches(&facts).map_err(|error| error.to_string())?, text))
}

#[test]
fn selectors_test_each_kind_of_fact() {
    for (expression, matches) in [
        ("key: talosVersion, operator: Semver, values: ['>=1.12']", true),
        ("key: TALOSVERSION, operator: Semver, values: ['<1.12']", false),
        ("key: machineType, operator: In, values: [worker]", true),
        ("key: extensions.iscsi-tools, operator: Exists", true),
        ("key: extensions.zfs, operator: Exists", false),
        ("key: omniLabels.omni.sidero.dev/role-worker, operator: In, values: ['']", true),
        ("key: pciDevices, operator: In, values: [3]", true),
        ("key: pciDevices.10de, operator: Gt, values: [1]", true),
        ("key: pciDevices.10de:*:03, operator: In, values: [1]", true),
        ("key: pciDevices.0x10DE:2330, operator: Exists", true),
        ("key: pciDevices.::0300, operator: In, values: [1]", true),
        ("key: pciDevices.1002, operator: Exists", false),
        ("key: pciDevices.1002, operator: DoesNotExist", true),
        ("key: pciDevices.1002, operator: Lt, values: [2]", true),
    ] {
        let config = parse(&selecting(expression)).unwrap();
        assert_eq!((config.optional_facts().len(), &config.warnings[..]), (1, &[][..]));
        assert_eq!(apply(&config, &machine()).unwrap().0, matches, "{expression}");
        assert!(apply(&config, &OptionalFacts::new()).unwrap_err().contains("was not read"));
    }
}

#[test]
fn templates_read_each_kind_of_fact() {
    for (template, text) in [
        ("{{ .TalosVersion }} {{ semver .TalosVersion }}", "v1.12.6 1.12.6"),
        ("{{ with semver .TalosVersion }}{{ .Major }}.{{ .Minor }}{{ end }}", "1.12"),
        (r#"{{ .TalosVersion | semverCompare "~1.12" }}"#, "true"),
        ("{{ with $all := . }}{{ $all.MachineType }}{{ end }}", "worker"),
        (r#"{{ index .Extensions "iscsi-tools" }}|{{ .Extensions.zfs }}"#, "v0.2.0|"),
        (r#"{{ .PCIDevices | pciMatch "10de" | len }}"#, "2"),
        (r#"{{ range pciMatch "10de:*:03" .PCIDevices }}{{ .Product }}{{ end }}"#, "H100"),
        ("{{ (index .PCIDevices 2).ClassID }}", "0300"),
        (r#"{{ index . "PCIDevices" | len }}"#, "3"),
        (r#"{{ define "a" }}{{ .MachineType }}{{ end }}{{ template "a" . }}"#, "worker"),
    ] {
        let config = parse(&printing(template)).unwrap();
        assert_eq!(config.optional_facts().len(), 1, "{template}");
        assert_eq!(apply(&config, &machine()).unwrap().1, text);
        assert!(apply(&config, &OptionalFacts::new()).unwrap_err().contains("was not read"));
    }
}

#[test]
fn a_server_with_thousands_of_devices_stays_within_the_limits() {
    let device = ["a", "8086", "1889", "0200", &"v".repeat(50), &"p".repeat(100)].map(String::from);
    let facts = [(OptionalFact::PciDevices, FactValue::List(vec![device.into(); 4000]))].into();
    let config = parse(&printing(r#"{{ len (pciMatch "8086" .PCIDevices) }}"#)).unwrap();
    assert_eq!(apply(&config, &facts).unwrap().1, "4000");
}

#[test]
fn mistakes_are_found_at_load() {
    let exists = |key| selecting(&format!("key: {key}, operator: Exists"));
    for (rule, words) in [
        (printing(r#"{{ index . "zone" }}"#), "did you mean Zone?"),
        (exists("talosVerison"), "did you mean TalosVersion?"),
        (exists("talosVersion.major"), "write talosVersion"),
        (exists("omniLabels"), "write omniLabels.NAME"),
        (exists("pciDevices.nvidia"), "a vendor ID has 4 hex digits"),
        (exists("pciDevices.10de:*:3"), "a class has 2 hex digits"),
        (exists("pciDevices.10de:*:03:02"), "more than three parts"),
        (selecting("key: talosVersion, operator: Semver, values: [new]"), "version constraint"),
        (printing("{{ .PciDevices }}"), "did you mean PCIDevices?"),
        (printing("{{ range .PCIDevices }}{{ .VendorId }}{{ end }}"), "did you mean VendorID?"),
        (printing("{{ (semver .TalosVersion).minor }}"), "did you mean Minor?"),
        (printing(r#"{{ semverCompare "> >" .TalosVersion }}"#), "version constraint"),
        (printing(r#"{{ pciMatch "gpu" .PCIDevices }}"#), "not a PCI filter"),
    ] {
        let error = parse(&rule).unwrap_err().to_string();
        assert!(error.contains(words), "{rule}: {error}");
    }
}
