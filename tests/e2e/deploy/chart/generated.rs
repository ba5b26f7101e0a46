//! The chart agrees with the program, and with what `setup` prints.

use anyhow::Result;
use serde_json::{Value, json};
use test_bed::Product;

use super::{ADMISSION_TOKEN, INFRA, Release, items, pod_spec, text};

/// The flags of the Talos cloud controller manager, with k8s.io/cloud-provider 0.36. Those for which
/// the chart has a value are left out.
const UPSTREAMS_FLAGS: &str = "allocate-node-cidrs allow-untagged-cloud authentication-kubeconfig \
    authentication-skip-lookup authentication-token-webhook-cache-ttl \
    authentication-tolerate-lookup-failure authorization-always-allow-paths \
    authorization-kubeconfig authorization-webhook-cache-authorized-ttl \
    authorization-webhook-cache-unauthorized-ttl bind-address cert-dir cidr-allocator-type \
    client-ca-file cloud-provider cluster-cidr cluster-name concurrent-node-status-updates \
    concurrent-node-syncs concurrent-service-syncs configure-cloud-routes contention-profiling \
    controller-start-interval disable-http2-serving enable-leader-migration \
    external-cloud-volume-plugin feature-gates http2-max-streams-per-connection kube-api-burst \
    kube-api-content-type kube-api-qps kubeconfig leader-elect leader-elect-lease-duration \
    leader-elect-renew-deadline leader-elect-resource-lock leader-elect-resource-name \
    leader-elect-resource-namespace leader-elect-retry-period leader-migration-config \
    log-flush-frequency log-json-info-buffer-size log-json-split-stream log-text-info-buffer-size \
    log-text-split-stream logging-format master min-resync-period node-cidr-mask-size \
    node-cidr-mask-size-ipv4 node-cidr-mask-size-ipv6 node-monitor-period \
    node-status-update-frequency node-sync-period permit-address-sharing permit-port-sharing \
    profiling requestheader-allowed-names requestheader-client-ca-file \
    requestheader-extra-headers-prefix requestheader-group-headers requestheader-uid-headers \
    requestheader-username-headers route-reconciliation-period secure-port \
    service-cluster-ip-range tls-cert-file tls-cipher-suites tls-curve-preferences tls-min-version \
    tls-private-key-file tls-sni-cert-key use-service-account-credentials v version vmodule \
    webhook-bind-address webhook-cert-dir webhook-disable-http2-serving webhook-secure-port \
    webhook-tls-cert-file webhook-tls-cipher-suites webhook-tls-curve-preferences \
    webhook-tls-min-version webhook-tls-private-key-file webhook-tls-sni-cert-key webhooks";

async fn args_of(release: &Release, kind: &str) -> Result<Vec<String>> {
    let workload = release.object(kind).await?;
    let args = items(&pod_spec(&workload)["containers"][0]["args"]);
    Ok(args.map(|arg| text(arg).to_owned()).collect())
}

async fn printed(product: &Product, args: &[&str]) -> Result<Vec<Value>> {
    Ok(serde_saphyr::from_multiple(&product.run(args).await?.exited(0)?.stdout)?)
}

#[tokio::test]
async fn the_generated_data_is_the_programs() -> Result<()> {
    let stored = std::fs::read_to_string(format!("{INFRA}/chart/generated.json"))?;
    let data = Product::new("", "")?.run(&["setup", "data"]).await?.exited(0)?.json()?;
    assert_eq!(serde_json::from_str::<Value>(&stored)?, data, "run infra/generate");
    Ok(())
}

#[tokio::test]
async fn each_of_upstreams_flags_is_dropped_or_is_ours_too() -> Result<()> {
    let help = Product::new("", "")?.run(&["relay", "--help"]).await?.exited(0)?.stdout;
    let ours = Vec::from_iter(help.split([' ', '[', '\n']).filter(|word| word.starts_with("--")));
    let flags = Vec::from_iter(UPSTREAMS_FLAGS.split(' ').map(|name| format!("--{name}")));
    let passed = args_of(&Release::new(json!({"extraArgs": flags})), "Deployment").await?;
    for flag in flags {
        assert_eq!(passed.contains(&flag), ours.contains(&&*flag), "{flag}");
    }
    Ok(())
}

#[tokio::test]
async fn flags_for_a_sweeps_output_reach_only_the_sweep_and_leave_the_wake_trigger_on() -> Result<()>
{
    let release = Release::new("extraArgs: [--quiet, -o, json, --concurrency, 8]");
    let plain =
        args_of(&Release { name: release.name.clone(), values: "".into() }, "Deployment").await?;
    assert_eq!(
        args_of(&release, "Deployment").await?,
        [plain, vec!["--concurrency".into(), "8".into()]].concat()
    );
    let sweep = args_of(&release, "CronJob").await?.join(" ");
    assert!(sweep.contains(" --quiet -o json ") && sweep.ends_with(" --concurrency 8"), "{sweep}");
    Ok(())
}

#[tokio::test]
async fn the_admission_webhooks_are_those_of_setup() -> Result<()> {
    let product = Product::new("", "")?;
    let token = product.home.write("token", ADMISSION_TOKEN)?;
    let url = "https://function.example.com/";
    let controllers = "--controllers=cloud-node,node-csr-approval";
    let setup = ["setup", "admission", "--url", url, "--admission-token-file", &token, controllers];
    let values = json!({"admission": {"enabled": true, "url": url, "token": ADMISSION_TOKEN}});
    let rendered = Release::new(values).object("ValidatingWebhookConfiguration").await?;
    assert_eq!(rendered["webhooks"], printed(&product, &setup).await?[0]["webhooks"]);
    Ok(())
}

#[tokio::test]
async fn neither_the_chart_nor_setup_creates_a_shared_namespace_for_claims() -> Result<()> {
    let product = Product::new("", "")?;
    let has_namespace =
        |objects: Vec<Value>| objects.iter().any(|object| object["kind"] == "Namespace");
    for name in ["claims", "default", "kube-system", "kube-node-lease", "kube-public"] {
        let values = json!({"enabledControllers": ["nodeipam"], "claimNamespace": {"name": name}});
        let setup = ["setup", "rbac", "--controllers=nodeipam", "--claim-namespace", name];
        assert_eq!(
            has_namespace(Release::new(values).objects().await?),
            name == "claims",
            "{name}"
        );
        assert_eq!(has_namespace(printed(&product, &setup).await?), name == "claims", "{name}");
    }
    Ok(())
}
