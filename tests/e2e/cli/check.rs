//! `check`, which needs no cluster and no credentials.

use anyhow::Result;
use test_bed::{Output, Product};

use crate::world::assert_mentions;

const DOUBTFUL: &str = "global:\n  approveNodeCSR: true\n";

async fn check(config: &str, args: &[&str]) -> Result<Output> {
    let product = Product::new("", "")?;
    product.home.write("ccm-config.yaml", config)?;
    product.run(&[&["check"], args].concat()).await
}

#[tokio::test]
async fn every_problem_is_listed_as_the_manual_shows() -> Result<()> {
    let config = "transformations:\n- name: web\n  nodeSelector:\n  - matchExpressions:\n    \
                  - {key: zone, operator: exists}\n  lables: {}\n";
    let output = check(config, &["--strict", "ccm-config.yaml"]).await?.exited(2)?;
    let shown = format!("ccm-config.yaml\n{}{}```", output.stdout, output.stderr);
    assert_mentions(include_str!("../../../docs/config.md"), &[&shown]);
    Ok(())
}

#[tokio::test]
async fn json_has_each_error_with_its_line_and_rule() -> Result<()> {
    let config = "transformations:\n- labels: {a: '{{ .zone }}'}\n- labels: {a: '{{ uper 1 }}'}";
    let report = check(config, &["-o=json", "ccm-config.yaml"]).await?.exited(2)?.json()?;
    assert_eq!(report["errors"][0]["hint"], "did you mean Zone?");
    assert_eq!(
        (&report["errors"][1]["line"], &report["errors"][1]["rule"]),
        (&3.into(), &"rule 2".into())
    );
    Ok(())
}

#[tokio::test]
async fn a_warning_fails_only_a_strict_check() -> Result<()> {
    let output = check(DOUBTFUL, &["--cloud-config=ccm-config.yaml"]).await?.exited(0)?;
    assert_mentions(output.stdout, &["line 2", "node-csr-approval", "is valid"]);
    check(DOUBTFUL, &["--strict", "ccm-config.yaml"]).await?.exited(2)?;
    check("", &["--strict", "ccm-config.yaml"]).await?.exited(0).map(drop)
}

#[tokio::test]
async fn a_glob_in_place_of_a_pattern_is_recognised() -> Result<()> {
    let config = "transformations:\n- nodeSelector:\n  - matchExpressions:\n    \
                  - {key: hostname, operator: Regexp, values: ['*-web']}";
    let output = check(config, &["ccm-config.yaml"]).await?.exited(2)?;
    assert_mentions(output.stdout, &["Regexp", "glob", "'^.*-web$'"]);
    Ok(())
}

#[tokio::test]
async fn no_file_is_no_pass() -> Result<()> {
    assert_mentions(check("", &[]).await?.exited(2)?.stderr, &["--cloud-config"]);
    assert_mentions(
        check("", &["other.yaml"]).await?.exited(2)?.stderr,
        &["other.yaml", "no such"],
    );
    Ok(())
}

#[tokio::test]
async fn the_shipped_schema_is_the_one_that_the_types_give() -> Result<()> {
    let printed = check("", &["--schema"]).await?.exited(0)?.json()?;
    let shipped: serde_json::Value =
        serde_json::from_str(include_str!("../../../docs/ccm-config.schema.json"))?;
    assert!(
        printed == shipped,
        "run: talos-reconciler check --schema > docs/ccm-config.schema.json"
    );
    Ok(())
}

#[tokio::test]
async fn a_helm_values_file_is_checked_as_the_chart_reads_it() -> Result<()> {
    let image = "image: {repository: a}\n";
    for (values, code, words) in [
        ("", 0, "is valid: 0 rules, 0 warnings"),
        (include_str!("../../../infra/chart/values.yaml"), 0, "is valid: 0 rules, 0 warnings"),
        (&format!("{image}transformations:\n- labels: {{a: b}}"), 0, "is valid: 1 rule,"),
        (
            &format!("{image}transformations:\n- labels: {{a: '{{{{ .zone }}}}'}}"),
            2,
            "line 3, rule 1",
        ),
        (&format!("{image}config:\n  reconciler: {{identity: uuid}}"), 2, "line 3"),
        ("configFile: |\n  transformations:\n  - lables: {}", 2, "did you mean labels?"),
        ("{configFile: '{}', transformations: [labels: {a: b}]}", 2, "replaces transformations"),
        ("{configFile: '{}', config: {reconciler: {enforce: [taints]}}}", 2, "replaces config"),
        ("configFile: 'transformations: [labels: {a: 1.10}]'", 0, "is valid: 1 rule,"),
        ("transformations: [labels: {a: 1.10}]", 2, "quote it: \"1.10\""),
        ("{features: {a: b}, wake: {pods: 2}}", 2, "no value \"features\""),
        ("wake: {pods: 2}", 2, "no value \"wake.pods\""),
        ("transformation: []", 2, "did you mean transformations?"),
        (include_str!("../../data/upstream-values.yaml"), 0, "is valid: 1 rule,"),
        ("reconciler: {identity: none}", 2, "goes under `config`"),
        ("kind: HelmRelease", 2, "give only the values"),
    ] {
        let output = check(values, &["--strict", "--values", "ccm-config.yaml"]).await?;
        assert_mentions(output.exited(code)?.stdout, &[words]);
    }
    Ok(())
}
