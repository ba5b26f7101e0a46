//! What the chart renders: valid objects, and no right too many.

use std::collections::BTreeSet;

use anyhow::Result;
use reconciler_model::rbac;
use reconciler_model::{Controller, Controllers};
use serde_json::{Value, json};
use test_bed::Cluster;

use super::{ADMISSION_TOKEN, INFRA, Release, assert_accepted, items, pod_spec, text};

fn everything() -> Value {
    json!({
        "enabledControllers": Vec::from_iter(Controller::ALL.iter().map(|controller| controller.name())),
        // In a dry run, no namespace is made.
        "claimNamespace": {"name": "kube-system"},
        "relay": {"enabled": true, "metrics": {"enabled": true, "podMonitor": {"enabled": true}}},
        "prometheusRule": {"enabled": true},
        "knative": {"enabled": true, "tokenSecret": "bearer", "createdOnly": true},
        "admission": {"enabled": true, "url": "https://function.example.com", "token": ADMISSION_TOKEN},
    })
}

#[tokio::test]
async fn every_variant_lints_and_passes_strict_validation() -> Result<()> {
    for values in [
        "",
        &everything().to_string(),
        "{useDaemonSet: true, updateStrategy: {type: OnDelete}, sweep: {enabled: false}}",
        "{relay: {enabled: true}, updateStrategy: {type: Recreate}, hostNetwork: false, nodeSelector: null}",
        "{knative: {enabled: true, public: true, tokenSecret: a, podSpec: {priorityClassName: b}}}",
        "{serviceAccount: {create: false, name: '1'}, talosconfigSecret: '2', image: {tag: 20260101}}",
        "{wake: {nodeSelector: 'a in (b, 1), c>2, !d', excludeNodes: ['1']}, kubePrism: {port: 0}}",
        "{tolerations: null, resources: null, extraArgs: null, config: null, podLabels: {a: b}}",
    ] {
        let release = Release::new(values);
        release.helm("lint", &["--strict"]).await?.exited(0)?;
        assert_accepted(Cluster::shared().await?, &release.manifests().await?).await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_plain_manifests_pass_strict_validation() -> Result<()> {
    for name in ["sweep", "relay"] {
        let manifests = std::fs::read_to_string(format!("{INFRA}/manifests/{name}.yaml"))?;
        assert_accepted(Cluster::shared().await?, &manifests).await?;
    }
    Ok(())
}

#[tokio::test]
async fn any_release_name_gives_valid_names_of_its_own() -> Result<()> {
    let mut services = BTreeSet::new();
    for name in ["123", "true", "1e3", "a.b", "a-b", &"a".repeat(53), &"a".repeat(52)] {
        let release = Release { name: name.into(), ..Release::new(everything()) };
        assert_accepted(Cluster::shared().await?, &release.manifests().await?).await?;
        // Knative makes a Kubernetes Service of the same name.
        let name = release.object("Service").await?["metadata"]["name"].take();
        assert!(text(&name).starts_with(char::is_alphabetic) && !text(&name).contains('.'));
        assert!(services.insert(name.to_string()), "{name} is given twice");
    }
    Ok(())
}

#[tokio::test]
async fn with_the_sweep_alone_no_pod_runs_for_long_and_none_pile_up() -> Result<()> {
    let objects = Release::new("wake: {enabled: false}").objects().await?;
    let workloads: Vec<_> = objects.iter().filter(|it| pod_spec(it).is_object()).collect();
    assert_eq!(Vec::from_iter(workloads.iter().map(|it| &it["kind"])), ["Job", "CronJob"]);

    let sweep = &workloads[1]["spec"];
    assert_eq!(sweep["failedJobsHistoryLimit"], 1);
    assert_eq!(sweep["jobTemplate"]["spec"]["backoffLimit"], 0);
    assert_eq!(sweep["jobTemplate"]["spec"]["activeDeadlineSeconds"], 180);
    Ok(())
}

#[tokio::test]
async fn a_finished_job_outlasts_helms_wait_and_goes_before_an_alert_fires() -> Result<()> {
    for values in ["", "wake: {enabled: false}"] {
        let manifests = Release::new(values).manifests().await?;
        let objects: Vec<Value> = serde_saphyr::from_multiple(&manifests)?;
        let jobs = objects.iter().filter(|object| text(&object["kind"]).ends_with("Job"));
        let jobs = jobs.map(|job| job.pointer("/spec/jobTemplate").unwrap_or(job));
        let lifetimes = Vec::from_iter(jobs.map(|job| &job["spec"]["ttlSecondsAfterFinished"]));
        assert_eq!(lifetimes, [600; 3], "{values}");
    }
    Ok(())
}

#[tokio::test]
async fn but_for_the_host_network_the_pods_meet_the_restricted_standard() -> Result<()> {
    let (cluster, name) = (Cluster::shared().await?, test_bed::unique("restricted"));
    let labels = json!({"pod-security.kubernetes.io/warn": "restricted"});
    let namespace = json!({"metadata": {"name": name, "labels": labels}});
    cluster.admin()?.create("/api/v1/namespaces", &namespace).await?;
    for values in ["hostNetwork: false", "{hostNetwork: false, relay: {enabled: true}}"] {
        let rendered = Release::new(values).helm("template", &["--namespace", &name]).await?;
        assert_accepted(cluster, &rendered.exited(0)?.stdout).await?;
    }
    Ok(())
}

/// Each verb that the roles among `objects` give, with its namespace, group, resource and name.
fn granted(objects: &[Value]) -> BTreeSet<[&str; 5]> {
    let mut granted = BTreeSet::new();
    for role in objects.iter().filter(|object| text(&object["kind"]).ends_with("Role")) {
        for rule in items(&role["rules"]) {
            let [group, resource, name] = ["apiGroups", "resources", "resourceNames"].map(|key| {
                assert!(items(&rule[key]).count() <= 1, "{rule}");
                text(&rule[key][0])
            });
            let namespace = text(&role["metadata"]["namespace"]);
            let verbs = items(&rule["verbs"]);
            granted.extend(verbs.map(|verb| [text(verb), namespace, group, resource, name]));
        }
    }
    granted
}

#[tokio::test]
async fn every_choice_of_controllers_is_granted_exactly_its_rights() -> Result<()> {
    for (choice, relay) in (1..1 << Controller::ALL.len()).flat_map(|it| [(it, false), (it, true)])
    {
        let chosen = Controller::ALL.iter().enumerate().filter(|(bit, _)| choice >> bit & 1 == 1);
        let names: Vec<_> = chosen.map(|(_, controller)| controller.name()).collect();
        let controllers: Controllers = names.join(",").parse().map_err(anyhow::Error::msg)?;
        let table = if relay { rbac::to_watch_and_reconcile } else { rbac::to_reconcile };
        let mut needed = BTreeSet::new();
        for (on, verbs) in table(&controllers) {
            let namespace = on.scope.namespace(test_bed::CLAIM_NAMESPACE).unwrap_or_default();
            let name = on.name.unwrap_or_default();
            needed.extend(verbs.iter().map(|&verb| [verb, namespace, on.group, on.resource, name]));
        }
        let values = json!({"enabledControllers": names, "relay": {"enabled": relay}, "wake": {"enabled": false}, "statusLease": {"enabled": false}});
        assert_eq!(granted(&Release::new(&values).objects().await?), needed, "{values}");
    }
    Ok(())
}

#[tokio::test]
async fn the_knative_service_needs_no_feature_flag() -> Result<()> {
    let service = Release::new(everything()).object("Service").await?;
    let fields =
        Vec::from_iter(pod_spec(&service).as_object().into_iter().flat_map(|it| it.keys()));
    let unflagged =
        ["containers", "enableServiceLinks", "serviceAccountName", "timeoutSeconds", "volumes"];
    assert!(fields.iter().all(|field| unflagged.contains(&field.as_str())), "{fields:?}");
    assert!(!service.to_string().contains("fieldRef"));
    Ok(())
}

#[tokio::test]
async fn the_same_values_render_the_same_secrets() -> Result<()> {
    let release = Release::new(everything());
    assert_eq!(release.manifests().await?, release.manifests().await?);
    Ok(())
}
