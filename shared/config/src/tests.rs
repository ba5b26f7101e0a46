//! Whole files, as people write and save them.

use reconciler_model::{Platform, System};

use super::*;

const VERSION_1: &str = include_str!("../../../tests/data/config-v1.yaml");
const VERSION_2: &str = include_str!("../../../tests/data/config-v2.yaml");

fn config(yaml: &str) -> Config {
    Config::parse(yaml.as_bytes()).unwrap()
}

fn rule(body: &str) -> String {
    format!("transformations:\n- name: web\n  {body}\n")
}

fn selecting(expressions: &str) -> String {
    rule(&format!("nodeSelector: [matchExpressions: [{expressions}]]\n  labels: {{a: b}}"))
}

#[track_caller]
fn assert_one(problems: &[Problem], words: &str) {
    assert!(matches!(problems, [one] if one.to_string().contains(words)), "{words}: {problems:#?}");
}

#[track_caller]
fn assert_refused(yaml: &str, words: &str) {
    assert_one(&Config::parse(yaml.as_bytes()).expect_err(yaml).errors, words);
}

#[test]
fn only_a_file_with_content_is_given() {
    let nulls = "global: {clusterName: ~, preferIPv6: null}\ntransformations:\nreconciler:\n  \
                 version:\n  nodeSelector:\n  waitForMetadata:\n  externalIP: {excludeLinks: }";
    let empty = ["", " \n", "\u{feff}", "# none\r\n", "---\n...\n", "---\n---", "~"];
    let given = ["global:", "{}", "transformations: []", "---\n{}\n---\n# end", nulls];
    for yaml in empty.into_iter().chain(given) {
        let expected = Config { is_given: given.contains(&yaml), ..Config::default() };
        assert_eq!(format!("{:?}", config(yaml)), format!("{expected:?}"), "{yaml}");
    }
}

#[test]
fn version_2_loads_whole_and_the_version_changes_nothing() {
    let loaded = config(VERSION_2);
    assert_eq!(loaded.warnings, []);
    assert_eq!(loaded.optional_facts().len(), 5);
    assert_eq!(loaded.global.cluster_name.as_deref(), Some("lab"));
    let rule = &loaded.rules[0];
    assert_eq!((rule.terms.len(), rule.outputs.len(), rule.discovers), (2, 8, true));
    let settings = &loaded.reconciler;
    assert_eq!((settings.identity, settings.wait_for_metadata), (Identity::NameOrUuid, false));
    assert_eq!(settings.enforce, [Enforce::Taints, Enforce::Topology]);
    for version in ["version: 1", ""] {
        let other = config(&VERSION_2.replace("version: 2", version));
        assert_eq!(format!("{other:?}"), format!("{loaded:?}"));
    }
}

#[test]
fn a_taint_is_for_start_up_by_its_place_or_by_its_key() {
    for (body, startup) in [
        ("startupTaints: {example.com/a: NoSchedule}", true),
        ("taints: {node.cilium.io/agent-not-ready: 'true:NoExecute'}", true),
        ("taints: {ebs.csi.aws.com/agent-not-ready: NoExecute}", true),
        ("taints: {karpenter.sh/unregistered: NoExecute}", true),
        ("taints: {readiness.k8s.io/network: NoSchedule}", true),
        ("taints: {example.com/not-ready: NoSchedule}", false),
        ("labels: {node.cilium.io/agent-not-ready: a}", false),
    ] {
        assert_eq!(config(&rule(body)).rules[0].outputs[0].startup, startup, "{body}");
    }
}

#[test]
fn version_1_loads_in_any_encoding_and_with_any_line_ends() {
    let expected = format!("{:?}", config(VERSION_1));
    let windows = format!("\u{feff}{}", VERSION_1.replace('\n', "\r\n"));
    for bytes in [windows.encode_utf16().flat_map(u16::to_le_bytes).collect(), windows.into_bytes()]
    {
        assert_eq!(format!("{:?}", Config::parse(&bytes).unwrap()), expected);
    }
    assert_eq!(config(VERSION_1).warnings, []);
}

#[test]
fn both_spellings_of_the_preference_work() {
    for yaml in ["global: {preferIPv6: yes}", "global: {PreferIPv6: True}"] {
        assert!(config(yaml).global.prefer_ipv6 && config(yaml).warnings.is_empty());
    }
}

#[test]
fn the_node_selector_has_two_forms() {
    let yaml = "reconciler: {nodeSelector: {matchLabels: {a: 1, b: }, matchExpressions: \
                [{key: c, operator: NotIn, values: [x, y]}, {key: d, operator: DoesNotExist}]}}";
    assert_eq!(config(yaml).reconciler.node_selector, "a=1,b=,c notin (x,y),!d".parse().unwrap());
}

#[test]
fn a_node_selector_that_selects_no_node_is_refused() {
    let file = |selector: &str| format!("reconciler:\n  nodeSelector: {selector}");
    for selector in [
        "a=1,a=2",
        "a,!a",
        "b=1,a=1,a!=1",
        "a in (1,2),a notin (2,1)",
        "a=x,a>1",
        "a>1,!a",
        "a>1,a<2",
        "a<0",
        "{matchLabels: {a: 1}, matchExpressions: [{key: a, operator: DoesNotExist}]}",
    ] {
        assert_refused(&file(selector), r#"line 2: nodeSelector can never match, because of "a""#);
    }
    for selector in ["a=1,b=2", "a,a=1", "a in (1,2),a!=1", "a!=1,!a", "a>1,a<3", "a<1", "a,a!="] {
        assert_eq!(config(&file(selector)).warnings, [], "{selector}");
    }
}

#[test]
fn each_operator_means_what_it_does_upstream() {
    let tags = [("Team".into(), "a".into()), ("bare".into(), String::new())].into();
    let platform = Platform { instance_id: "+010".into(), tags, ..Platform::default() };
    let system = System { product_name: "R640".into(), ..System::default() };
    for (expression, matches) in [
        ("key: PRODUCTNAME, operator: In, values: [x, R640]", true),
        ("key: productName, operator: In, values: [r640]", false),
        ("key: productName, operator: NotIn, values: [x]", true),
        ("key: zone, operator: NotIn, values: [x]", false),
        ("key: zone, operator: Regexp, values: ['']", false),
        ("key: productName, operator: Regexp, values: ['6\\d']", true),
        ("key: spot, operator: Exists", true),
        ("key: zone, operator: DoesNotExist", true),
        ("key: instanceID, operator: Gt, values: [9]", true),
        ("key: instanceID, operator: Lt, values: [10]", false),
        ("key: zone, operator: Lt, values: [10]", false),
        ("key: Tags.team, operator: In, values: [a]", true),
        ("key: tags.bare, operator: Exists", true),
        ("key: nodeName, operator: In, values: [node-1]", true),
    ] {
        let config = config(&selecting(&format!("{{{expression}}}")));
        assert_eq!(
            config.rules[0].matches(&Facts::new("node-1", &platform, &system, &Default::default())),
            Ok(matches),
            "{expression}"
        );
    }
}

#[test]
fn an_error_names_its_line_its_rule_and_a_way_out() {
    for (yaml, words) in [
        (
            selecting("{key: zone, operator: exists}"),
            r#"line 3, rule 1 "web": operator: "exists" is not known; did you mean Exists?"#,
        ),
        (selecting("{key: zone}"), "no operator"),
        (selecting("{key: zone, operator: In}"), "at least one"),
        (selecting("{key: zone, operator: Exists, values: [a]}"), "give none"),
        (selecting("{key: zone, operator: Gt, values: [1_000]}"), "not a whole number"),
        (selecting("{key: zone, operator: Regexp, values: ['(?!a)']}"), "look-around"),
        (
            selecting("{key: zone, operator: Regexp, values: ['(a']}"),
            "operator Regexp: the pattern",
        ),
        (
            selecting("{key: zone, operator: Regexp, values: ['*.web-?']}"),
            r"glob, which as a regular expression is '^.*\.web-.$'",
        ),
        (selecting("{key: zone, operator: In, values: a}"), "expected a list"),
        (rule("labels:\n    a: \"{{ index .Tags \"b\" }}\""), r#"line 4, rule 1 "web": bad YAML"#),
        (rule("labels:\n    a: \"{{ index .Tags \"b\" }}\""), "single quotes"),
        (rule("labels:\n    a: {{ .Zone }}"), "put the template in single quotes"),
        (rule("labels: [a]"), "expected a map"),
        (rule("labels: {a b: c}"), r#"key "a b" is not valid"#),
        (rule("labels: {a: b c}"), r#""b c" is not valid for the label a"#),
        (rule("labels: {node-restriction.kubernetes.io/talos-reconciler-owned: a}"), "reserved"),
        (rule("annotations: {talos-reconciler/owned: a}"), "reserved"),
        (rule("annotations: {alpha.kubernetes.io/provided-node-ip: a}"), "reserved"),
        (rule("taints: {node.kubernetes.io/not-ready: NoSchedule}"), "reserved"),
        (rule("taints: {a: 'b:noschedule'}"), "did you mean NoSchedule?"),
        (rule("taints: {a: }"), "write Effect"),
        (rule("platformMetadata: {zone: a b}"), "not a label value"),
        (rule("platformMetadata: {tags: a}"), "cannot set"),
        ("global: {clusterName: my cluster}".into(), "not a label value"),
        ("reconciler: {enforce: [taint]}".into(), "did you mean taints?"),
        ("reconciler: {nodeSelector: {pool: a}}".into(), "use one of matchLabels"),
        ("reconciler: {externalIP: {excludeCIDRs: [192.0.2.1]}}".into(), "ADDRESS/LENGTH"),
        ("transformations: 7\nreconciler: {version: 3}".into(), "version 3, and this program"),
        ("apiVersion: v1\nkind: ConfigMap\ndata: {a: b}".into(), "a whole ConfigMap"),
        ("kind: ServiceAccount\n---\nkind: ConfigMap".into(), "a whole ConfigMap"),
        ("---\n  global:\ntransformations: []".into(), "line 3: bad YAML"),
        ("global:\n  clusterName:\u{a0}a\n  preferIPv6: true".into(), "no-break spaces"),
        ("```yaml\nglobal:\n```".into(), "code fence"),
        (
            rule(&format!(
                "annotations: {{a: &a '{{{{ 1 }}}}{}', b: *a, c: *a, d: *a, e: *a}}",
                "x".repeat(60_000)
            )),
            "256 KiB together",
        ),
        ("- labels: {a: b}".into(), "expected a map, found a list"),
        ("#".repeat((1 << 20) + 1), "1 MiB"),
    ] {
        assert_refused(&yaml, words);
    }
}

#[test]
fn what_would_be_ignored_is_refused() {
    for (yaml, words) in [
        ("transformation: []", r#"line 1: unknown key "transformation"; did you mean transfo"#),
        ("Global: {}", "did you mean global?"),
        ("enforce: [taints]", "it belongs at reconciler.enforce"),
        ("global: {transformations: []}", "it belongs at transformations"),
        ("global: {x-a: b}", "unknown key"),
        ("global: {preferIPv6: true, PreferIPv6: false}", "preferIPv6 is given twice"),
        ("global:\n---\nglobal:", "line 3: the file must be one YAML document"),
        ("transformations:\n-", "found nothing"),
        ("transformations: [{}]", "sets nothing"),
        ("reconciler: {externalIP: {excludeLinks: ['*.100']}}", "matches no link"),
    ] {
        assert_refused(yaml, words);
    }
    for (body, words) in [
        ("nodeSelectors: []", "did you mean nodeSelector?"),
        ("matchExpressions: []", "at transformations[].nodeSelector[].matchExpressions"),
        ("publicIPDiscovery: true", "at transformations[].features.publicIPDiscovery"),
        ("nodeSelector:\n  labels: {a: b}", "line 3, rule 1 \"web\": nodeSelector has no value"),
        ("nodeSelector: [~]", "found nothing"),
        ("labels: {}", "sets nothing"),
        ("features: {publicIpDiscovery: true}", "did you mean publicIPDiscovery?"),
        ("features: {publicIPDiscovery: false}", "turns nothing off"),
        ("platformMetadata: {hostname: a}", "cannot set"),
        ("platformMetadata: {InstanceID: a}", "cannot set"),
        ("platformMetadata: {zones: a}", "did you mean Zone?"),
        ("platformMetadata: {zone: a, Zone: b}", "Zone is given twice"),
        ("platformMetadata: {spot: yes}", "write true or false"),
        ("platformMetadata: {providerID: }", "wait"),
        ("platformMetadata: {providerID: 'pve://site/ '}", r#""pve://site/" is incomplete"#),
        ("platformMetadata: {providerID: 'pve:'}", "is incomplete"),
        ("taints: {a: NoSchedule}\n  startupTaints: {a: NoSchedule}", "taint a is given twice"),
        ("taints: {a: '{{ .Zone }}:NoSchedul'}", "did you mean NoSchedule?"),
        ("labels:\n    a: |\n      {{ .Zone }}", r#"nothing that ends in "\n""#),
        ("labels: {kubernetes.io/arch: a}", "reserved"),
    ] {
        assert_refused(&rule(body), words);
    }
}

/// A rule with one term, from tests that are written as `KEY OPERATOR VALUES` with `&` between.
fn testing(tests: &str) -> String {
    let expression = |test: &str| {
        let mut words = test.splitn(3, ' ');
        let [key, operator, values] = [(); 3].map(|()| words.next().unwrap_or_default());
        format!("{{key: '{key}', operator: {operator}, values: [{values}]}}")
    };
    selecting(&Vec::from_iter(tests.split(" & ").map(expression)).join(", "))
}

#[test]
fn a_term_that_cannot_mean_what_it_says_is_refused() {
    assert_refused(&selecting(""), "can never match");
    for (tests, words) in [
        ("Hostname In web-*", "use Regexp"),
        ("hostnam DoesNotExist", "did you mean Hostname?"),
        ("topology.kubernetes.io/zone Exists", "not the Node's labels: did you mean Zone?"),
        ("tag.team Exists", "did you mean Tags?"),
        ("tags. Exists", "write tags.NAME"),
        ("zone In a, null", "found nothing"),
        ("zone In ''", "use DoesNotExist"),
        ("platform In metal, AWS", "did you mean aws?"),
        ("platform NotIn hetzner", "hcloud"),
        ("spot NotIn yes", "either true or false"),
        ("spot NotIn true, false", "either true or false"),
        ("machineType In control-plane", "did you mean controlplane?"),
        ("machineType Regexp master", "either controlplane or worker"),
        ("talosVersion In 1.12.6", "such as v1.12.6"),
        ("talosVersion Gt 1", "use Semver"),
        ("talosVersion Semver '>=1.13, <1.10'", "no version meets"),
        ("talosVersion Semver '>1.12' & talosVersion Semver '<1.13'", "no version meets"),
        ("pciDevices.10de In H100", "number of devices"),
        ("pciDevices.10de Lt 0", "no possible number"),
        ("pciDevices.10de Exists & pciDevices.0x10DE DoesNotExist", "no possible number"),
        ("hostname DoesNotExist", "every machine has"),
        ("hostname Regexp '/^web/'", "matches no value"),
        ("hostname Regexp 'web$-1'", "matches no value"),
        ("zone Regexp '^$'", "matches no value"),
        ("zone In a & Zone In b", "separate terms"),
        ("zone Gt 1 & zone Lt 2", "between"),
        ("zone DoesNotExist & zone Exists", "absent fact"),
    ] {
        assert_refused(&testing(tests), words);
    }
}

#[test]
fn a_name_that_no_node_can_have_is_refused() {
    for (test, words) in [
        ("In, values: [Web-1]", "lower-case"),
        ("NotIn, values: ['web-*']", "use Regexp"),
        ("DoesNotExist", "every machine has"),
    ] {
        assert_refused(&selecting(&format!("{{key: nodeName, operator: {test}}}")), words);
    }
}

#[test]
fn the_time_for_a_disposable_node_must_be_a_duration() {
    let label = reconciler_model::keys::DELETE_AFTER;
    let setting = |value| rule(&format!("labels: {{{label}: {value}}}"));
    for (value, words) in [
        ("'15'", "such as 15m"),
        ("null", "such as 15m"),
        ("2d", "48h"),
        ("15 min", "only letters"),
        ("0s", "at least 1m"),
        ("-15m", "at least 1m"),
    ] {
        assert_refused(&setting(value), words);
    }
    for value in ["15m", "'{{ .Tags.minutes }}m'", "'{{ ternary \"5m\" \"1h\" .Spot }}'"] {
        assert_eq!(config(&setting(value)).rules.len(), 1);
    }
}

#[test]
fn what_is_odd_and_can_work_loads() {
    let terms = [
        "tags.a In '' & tags.A In b",
        "tags.a Regexp '^$'",
        "zone Regexp '^$|^a$' & region Regexp '(?m)a$\\n^b' & hostname Regexp 'a*^'",
        "platform Regexp '^newcloud$'",
        "talosVersion Semver '>1.12.6, <1.12.8' & talosVersion Semver '!=1.11'",
        "talosVersion Semver '>1.12.0-rc.1, <1.12.0' & version Semver '<0.0.1'",
        "pciDevices In 0 & instanceID Lt 0",
    ];
    let others = [
        "x-a: &a {a: b}\n.b: &b {labels: *a}\ntransformations: [*b]".into(),
        rule("platformMetadata: {providerID: 'talos://metal/2001:db8::'}"),
        rule("nodeSelector: []\n  labels:\n  features: {publicIPDiscovery: true}"),
        rule("labels:\n    a: |\n      {{ .Zone -}}\n  taints: {a: 'No{{ `Sche` }}dule'}"),
    ];
    for yaml in terms.map(testing).into_iter().chain(others) {
        assert_eq!(config(&yaml).warnings, [], "{yaml}");
    }
}

#[test]
fn what_is_retired_or_doubtful_is_warned_of() {
    for (yaml, words) in [
        ("global: {approveNodeCSR: true}", "node-csr-approval"),
        ("global: {endpoints: [a]}", "TALOS_ENDPOINTS"),
        ("global: {skipForeignNode: }", "reconciler.nodeSelector"),
        (&rule("labels: {kubernetes.io/hostname: a}"), "belongs to the kubelet"),
        (&rule(r#"labels: {a: '{{ trimSuffix .Zone "a" }}'}"#), "put the fact last"),
    ] {
        assert_one(&config(yaml).warnings, words);
    }
}

#[test]
fn values_must_quote_what_helm_does_not_read_as_text() {
    let errors = |entry: String| {
        let values = rule(&format!("annotations: {{{entry}}}"));
        Config::parse_values(values.as_bytes()).err().map(|error| error.errors).unwrap_or_default()
    };
    for text in "1.10 007 7 -1 1e3 1_000 0x1F 0o7 .5 .inf yes Off n true".split(' ') {
        assert_one(&errors(format!("a: {text}")), &format!("quote it: \"{text}\""));
        assert_eq!(errors(format!("a: '{text}'")), []);
    }
    for text in "1.2.3 10de 1e999 inf 2024-01-01 1:30 _1".split(' ') {
        assert_eq!(errors(format!("a: {text}")), []);
    }
    assert_one(&errors("on: a".into()), "Helm reads on as a boolean");
    let switches = rule("platformMetadata: {spot: true}\n  features: {publicIPDiscovery: true}");
    assert_eq!(Config::parse_values(switches.as_bytes()).unwrap().rules.len(), 1);
}

#[test]
fn no_text_causes_a_panic_or_a_message_of_several_lines() {
    let pieces: Vec<_> = r#"{{ }} {{- if else end range with define template block ( ) | $ $a := . .Tags " ' ` \ \Q \x{ \p [ ] [: { } {1, (? * &a *a <<: : - # ! , é 0x 1e -1 printf slice regexFind nil"#
        .split(' ')
        .chain([" ", "\n", "\t", "\r", "\0", "\n  - "])
        .collect();
    let platform = Platform { zone: "é".into(), ..Platform::default() };
    let system = System::default();
    let mut loaded = 0;
    for seed in 0..6000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let gap = if rng.bool() { " " } else { "" };
        let noise: Vec<_> =
            (0..rng.usize(1..7)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
        let noise = noise.join(gap);
        let at = rng.usize(..VERSION_1.len());
        let quoted = |text: String| serde_json::Value::from(text).to_string();
        let yaml = match seed % 3 {
            0 => {
                [&VERSION_1[..at], &noise, &VERSION_1[rng.usize(at..VERSION_1.len()).min(at + 9)..]]
                    .concat()
            }
            1 => rule(&format!("labels: {{a: {}}}", quoted(format!("{{{{ {noise} }}}}")))),
            _ => {
                selecting(&format!("{{key: zone, operator: Regexp, values: [{}]}}", quoted(noise)))
            }
        };
        let config = Config::parse(yaml.as_bytes());
        let problems =
            config.as_ref().map_or_else(|error| &error.errors, |config| &config.warnings);
        assert!(
            problems.iter().all(|problem| !problem.to_string().contains(['\n', '\r'])),
            "seed {seed}"
        );
        for rule in config.iter().flat_map(|config| &config.rules) {
            let facts = Facts::new("node-1", &platform, &system, &Default::default());
            _ = rule.matches(&facts);
            rule.outputs.iter().for_each(|output| _ = output.evaluate(&facts));
            loaded += 1;
        }
    }
    assert!(loaded > 1000, "{loaded}");
}
