//! Checks the chart's CronJob, pods, wake trigger and Knative Service. Nothing here does I/O.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::batch::v1::CronJob;
use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;

use super::finding::Finding;
use super::release::Workloads;

pub(super) const PODS: &str = "pods";
const CRON_JOB: &str = "cronjob";
const WAKE_TRIGGER: &str = "wake-trigger";
pub(super) const KNATIVE: &str = "knative";
const WAKE: &str = "wake";
const ON_DEMAND: &str = "on-demand";
/// The hook's pod validates a config that is not installed yet, so its failures are ignored.
const CONFIG_CHECK: &str = "config-check";
/// The reasons for which a healthy container waits.
const STARTING: [&str; 2] = ["ContainerCreating", "PodInitializing"];

pub(super) fn examine(workloads: &Workloads, old_before: Timestamp) -> Vec<Finding> {
    let mut findings = Vec::from_iter(workloads.cron_jobs.iter().map(cron_job));
    let triggers = workloads.daemon_sets.iter();
    findings.extend(triggers.filter_map(|trigger| wake_trigger(trigger, &workloads.deployments)));
    let failures = pods(workloads, old_before);
    if failures.is_empty() && (!findings.is_empty() || !workloads.pods.is_empty()) {
        findings.push(Finding::ok(PODS, "no pod has failed since the last successful one"));
    }
    findings.extend(failures);
    let services = workloads.knative_services.iter();
    findings.extend(services.map(|service| knative(&service.metadata, &service.data["status"])));
    findings
}

fn cron_job(cron_job: &CronJob) -> Finding {
    let (namespace, name) = names(&cron_job.metadata);
    let spec = cron_job.spec.clone().unwrap_or_default();
    if spec.suspend == Some(true) {
        let remedy = format!(
            r#"kubectl -n {namespace} patch cronjob {name} -p '{{"spec":{{"suspend":false}}}}'"#
        );
        return Finding::failed(CRON_JOB, format!("{namespace}/{name} is suspended"), remedy);
    }
    Finding::ok(CRON_JOB, format!("{namespace}/{name} has the schedule {}", spec.schedule))
}

/// `None` for a DaemonSet that is not the wake trigger.
fn wake_trigger(daemon_set: &DaemonSet, deployments: &[Deployment]) -> Option<Finding> {
    if component(daemon_set.spec.as_ref()?.template.metadata.as_ref()?) != WAKE {
        return None;
    }
    let (namespace, name) = names(&daemon_set.metadata);
    let is_its_own = |deployment: &&Deployment| {
        let pod = deployment.spec.as_ref().and_then(|spec| spec.template.metadata.as_ref());
        pod.map(component) == Some(ON_DEMAND)
            && release(&deployment.metadata) == release(&daemon_set.metadata)
    };
    let Some(deployment) = deployments.iter().find(is_its_own) else {
        let detail = format!("{namespace}/{name} has no Deployment to wake");
        return Some(Finding::failed(
            WAKE_TRIGGER,
            detail,
            "run `helm upgrade` to create it again",
        ));
    };
    let (_, woken) = names(&deployment.metadata);
    let mut conditions = deployment.status.iter().flat_map(|status| &status.conditions).flatten();
    if let Some(refusal) = conditions
        .find(|condition| condition.type_ == "ReplicaFailure" && condition.status == "True")
    {
        let detail = format!("{namespace}/{woken} gets no pod: {}", text(&refusal.message));
        return Some(Finding::failed(WAKE_TRIGGER, detail, "allow its pods in that namespace"));
    }
    let status = daemon_set.status.clone().unwrap_or_default();
    let desired = status.desired_number_scheduled;
    let scheduled = status.current_number_scheduled;
    if scheduled < desired {
        let detail = format!("{namespace}/{name} has {scheduled} of {desired} pods");
        let remedy =
            format!("if this persists, see `kubectl -n {namespace} describe daemonset {name}`");
        return Some(Finding::warning(WAKE_TRIGGER, detail, remedy));
    }
    let detail = format!("{namespace}/{name} wakes {woken}, for {desired} Nodes now");
    Some(Finding::ok(WAKE_TRIGGER, detail))
}

/// A failed Revision may have no pod, and requests then still go to the one before it. The
/// Service's `Ready` condition has the latest Revision's error.
fn knative(service: &ObjectMeta, status: &Value) -> Finding {
    let (namespace, name) = names(service);
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    let ready = conditions.find(|condition| condition["type"] == "Ready").unwrap_or(&Value::Null);
    let why = ready["message"].as_str().or(ready["reason"].as_str());
    let detail =
        format!("{namespace}/{name} is not ready: {}", why.unwrap_or("Knative has not said why"));
    let remedy = format!(
        "see `kubectl -n {namespace} describe revisions -l serving.knative.dev/service={name}`"
    );
    match ready["status"].as_str() {
        Some("True") => Finding::ok(KNATIVE, format!("{namespace}/{name} is ready")),
        Some("False") => Finding::failed(KNATIVE, detail, remedy),
        _ => Finding::warning(KNATIVE, detail, format!("if this persists, {remedy}")),
    }
}

/// A finding for the latest failure of each component, unless a sweep has worked since.
fn pods(workloads: &Workloads, old_before: Timestamp) -> Vec<Finding> {
    let mut last_success = BTreeMap::new();
    for cron_job in &workloads.cron_jobs {
        let time = cron_job.status.as_ref().and_then(|status| status.last_successful_time.as_ref());
        last_success.insert(release(&cron_job.metadata), time.map(|time| time.0));
    }
    let mut pods = Vec::from_iter(&workloads.pods);
    pods.retain(|pod| component(&pod.metadata) != CONFIG_CHECK);
    pods.sort_by_key(|pod| created(pod));
    let mut latest = BTreeMap::new();
    for pod in pods.into_iter().rev() {
        let release = release(&pod.metadata);
        let success = last_success.entry(release).or_default();
        match pod.status.as_ref().map(|status| text(&status.phase)) {
            Some("Succeeded") => *success = created(pod).max(*success),
            // Failed Jobs are kept for longer than those that worked.
            Some("Failed") if created(pod) < *success => continue,
            _ => {}
        }
        if let Some(finding) = failure(pod, old_before) {
            latest.entry((release, component(&pod.metadata))).or_insert(finding);
        }
    }
    latest.into_values().collect()
}

fn failure(pod: &Pod, old_before: Timestamp) -> Option<Finding> {
    let status = pod.status.as_ref()?;
    let is_stuck = created(pod).is_some_and(|created| created < old_before);
    // Knative and service meshes add containers, and the kubelet lists them by name.
    let containers =
        status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    let crash = containers.clone().filter_map(crash).max_by_key(|end| end.exit_code != 1);
    let waiting = containers
        .filter_map(|container| container.state.as_ref()?.waiting.as_ref())
        .min_by_key(|waiting| STARTING.contains(&text(&waiting.reason)))
        .filter(|waiting| is_stuck || !STARTING.contains(&text(&waiting.reason)));
    let why = if let Some(end) = crash {
        // The message is the end of the log, and its last line is the error.
        let said = text(&end.message).trim().lines().last().unwrap_or(text(&end.reason));
        format!("exited with {}: {said}", end.exit_code)
    } else if let Some(waiting) = waiting {
        format!("does not start: {}", explain(&waiting.reason, &waiting.message))
    } else if text(&status.phase) == "Failed" {
        format!("failed: {}", explain(&status.reason, &status.message))
    } else if text(&status.phase) == "Pending" && is_stuck {
        let unmet =
            status.conditions.iter().flatten().find(|condition| condition.status == "False");
        let why = unmet.map(|unmet| explain(&unmet.reason, &unmet.message));
        format!("is still pending: {}", why.as_deref().unwrap_or("no kubelet has started it"))
    } else {
        return None;
    };
    let (namespace, name) = names(&pod.metadata);
    let component = component(&pod.metadata);
    let check = if [WAKE, ON_DEMAND].contains(&component) { WAKE_TRIGGER } else { PODS };
    let detail = format!("{namespace}/{name} {why}");
    let remedy = format!("see `kubectl -n {namespace} describe pod {name}`, and its log");
    Some(Finding::failed(check, detail, remedy))
}

/// How `container` last ended, if that was a failure and it is not running again.
fn crash(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    let state = container.state.as_ref().filter(|state| state.running.is_none())?;
    let end =
        state.terminated.as_ref().or_else(|| container.last_state.as_ref()?.terminated.as_ref());
    end.filter(|end| end.exit_code != 0)
}

fn explain(reason: &Option<String>, message: &Option<String>) -> String {
    let parts = [reason, message].map(text);
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(": ")
}

pub(super) fn names(object: &ObjectMeta) -> (&str, &str) {
    (text(&object.namespace), text(&object.name))
}

fn release(object: &ObjectMeta) -> (&str, &str) {
    (text(&object.namespace), label(object, "app.kubernetes.io/instance"))
}

fn component(pod: &ObjectMeta) -> &str {
    label(pod, "app.kubernetes.io/component")
}

fn label<'a>(object: &'a ObjectMeta, key: &str) -> &'a str {
    object.labels.as_ref().and_then(|labels| labels.get(key)).map_or("", String::as_str)
}

fn created(pod: &Pod) -> Option<Timestamp> {
    pod.metadata.creation_timestamp.as_ref().map(|time| time.0)
}

fn text(field: &Option<String>) -> &str {
    field.as_deref().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use crate::doctor::finding::Health;
    use serde::de::DeserializeOwned;
    use serde_json::json;

    use super::*;

    fn minute(minute: i64) -> Timestamp {
        Timestamp::from_second(60 * minute).unwrap()
    }

    fn object<T: DeserializeOwned>(component: &str, created: i64, status: Value) -> T {
        let labels = json!({"app.kubernetes.io/component": component});
        let metadata =
            json!({"name": component, "labels": labels, "creationTimestamp": minute(created)});
        let spec = json!({"template": {"metadata": metadata}});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": status}))
            .unwrap()
    }

    fn container(phase: &str, status: Value) -> Value {
        json!({"phase": phase, "containerStatuses": [status]})
    }

    /// The worst finding at minute 10.
    fn worst(edit: impl FnOnce(&mut Workloads)) -> (&'static str, Health, String) {
        let mut workloads = Workloads::default();
        workloads.cron_jobs.push(object("sweep", 0, json!({"lastSuccessfulTime": minute(5)})));
        edit(&mut workloads);
        let old_before = minute(7);
        let worst = examine(&workloads, old_before)
            .into_iter()
            .max_by_key(|finding| finding.status)
            .unwrap();
        (worst.check, worst.status, worst.detail)
    }

    fn with_pod(created: i64, status: Value) -> (&'static str, Health, String) {
        worst(|workloads| workloads.pods.push(object("sweep", created, status)))
    }

    #[test]
    fn a_failed_pod_counts_until_a_sweep_has_worked() {
        let end = |code| json!({"terminated": {"exitCode": code, "message": "a\nerror: typo\n"}});
        let failed = |code| container("Failed", json!({"state": end(code)}));
        assert_eq!(with_pod(4, failed(2)).1, Health::Ok);
        assert_eq!(with_pod(6, failed(1)).1, Health::Failed);
        let detail = "/sweep exited with 2: error: typo".to_owned();
        assert_eq!(with_pod(6, failed(2)), (PODS, Health::Failed, detail.clone()));

        let restarting =
            json!({"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": end(2)});
        assert_eq!(with_pod(4, container("Running", restarting)).2, detail);
        let recovered = json!({"state": {"running": {}}, "lastState": end(2)});
        assert_eq!(with_pod(4, container("Running", recovered)).1, Health::Ok);
    }

    #[test]
    fn a_failing_container_counts_in_any_position() {
        let running = json!({"state": {"running": {}}});
        let starting = json!({"state": {"waiting": {"reason": "PodInitializing"}}});
        let crashed = json!({"state": {"terminated": {"exitCode": 1, "reason": "Error"}}});
        let imageless = json!({"state": {"waiting": {"reason": "ErrImagePull"}}});
        for status in [
            json!({"containerStatuses": [running, crashed]}),
            json!({"containerStatuses": [crashed, running]}),
            json!({"containerStatuses": [starting, imageless]}),
            json!({"initContainerStatuses": [crashed], "containerStatuses": [starting]}),
        ] {
            let pod = object("function", 9, status.clone());
            assert_eq!(worst(|workloads| workloads.pods.push(pod)).1, Health::Failed, "{status}");
        }
    }

    #[test]
    fn a_pod_has_time_to_start_but_none_to_miss_its_image() {
        let waiting =
            |reason| container("Pending", json!({"state": {"waiting": {"reason": reason}}}));
        assert_eq!(with_pod(9, waiting("ContainerCreating")).1, Health::Ok);
        assert_eq!(with_pod(6, waiting("ContainerCreating")).1, Health::Failed);
        assert_eq!(with_pod(9, waiting("ErrImagePull")).2, "/sweep does not start: ErrImagePull");
        let unschedulable = json!({"phase": "Pending", "conditions": [{"status": "False", "reason": "Unschedulable"}]});
        assert_eq!(with_pod(6, unschedulable).2, "/sweep is still pending: Unschedulable");
    }

    #[test]
    fn the_wake_trigger_needs_both_its_parts_and_their_pods() {
        let health = |wake: Value, on_demand: Option<Value>| {
            let (check, health, _) = worst(|workloads| {
                workloads.daemon_sets.push(object(WAKE, 0, wake));
                workloads.deployments.extend(on_demand.map(|status| object(ON_DEMAND, 0, status)));
            });
            (check == WAKE_TRIGGER).then_some(health)
        };
        let refused = json!({"conditions": [{"type": "ReplicaFailure", "status": "True"}]});
        assert_eq!(health(json!({}), Some(json!({}))), None);
        assert_eq!(health(json!({}), None), Some(Health::Failed));
        assert_eq!(health(json!({}), Some(refused)), Some(Health::Failed));
        let podless = json!({"desiredNumberScheduled": 1});
        assert_eq!(health(podless, Some(json!({}))), Some(Health::Warning));
    }
}
