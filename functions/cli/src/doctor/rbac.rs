//! Checks that the credentials have every RBAC permission that the controllers need.

use futures::future::try_join_all;
use reconciler_cluster::Api;
use reconciler_core::Settings;
use reconciler_model::rbac::{self, Resource, RoleScope};
use reconciler_model::{Controller, Failure};

use super::finding::{Finding, Health};

const CHECK: &str = "rights";
const EVERYTHING: Resource =
    Resource { scope: RoleScope::Cluster, group: "*", resource: "*", name: None };

/// One finding for each missing permission, or a single `ok` finding.
pub(super) async fn check(api: Api<'_>, settings: &Settings, relay: bool) -> Vec<Finding> {
    review(api, settings, relay).await.unwrap_or_else(|failure| vec![Finding::of(CHECK, &failure)])
}

/// Whether the credentials are known to have every permission that a sweep needs.
pub async fn has_permissions(api: Api<'_>, settings: &Settings) -> bool {
    check(api, settings, false).await.iter().all(|finding| finding.status != Health::Failed)
}

async fn review(api: Api<'_>, settings: &Settings, relay: bool) -> Result<Vec<Finding>, Failure> {
    if api.may("*", &EVERYTHING, None).await? {
        return Ok(vec![Finding::warning(
            CHECK,
            "these are an administrator's credentials, so the reconciler's own were not checked",
            "give the reconciler's kubeconfig with --kubeconfig; for one that runs outside the \
             cluster, `talos-reconciler setup kubeconfig` prints it",
        )]);
    }
    let needed = [
        Some(rbac::to_reconcile(&settings.controllers)),
        relay.then(|| rbac::to_watch(&settings.controllers)),
        settings.status_lease.as_deref().map(rbac::to_report),
    ];
    let needed = rbac::merged(needed.into_iter().flatten());
    let each = needed.iter().flat_map(|(what, verbs)| verbs.iter().map(move |verb| (*verb, what)));
    let answers = try_join_all(each.map(async |(verb, what)| {
        let namespace = what.scope.namespace(&settings.ipam.namespace);
        let is_allowed = api.may(verb, what, namespace).await?;
        let named = what.name.map(|name| format!(" {name}")).unwrap_or_default();
        let within = namespace.map(|name| format!(" in the namespace {name}")).unwrap_or_default();
        let detail = format!("may not {verb} {}{named}{within}", what.resource);
        Ok::<_, Failure>(
            (!is_allowed).then(|| Finding::failed(CHECK, detail, grant(settings, relay))),
        )
    }))
    .await?;
    let all = Finding::ok(CHECK, format!("has all {} required permissions", answers.len()));
    let missing = Vec::from_iter(answers.into_iter().flatten());
    Ok(if missing.is_empty() { vec![all] } else { missing })
}

/// Whether pod CIDRs can be claimed, if that is needed.
pub(super) async fn check_claims(api: Api<'_>, settings: &Settings) -> Option<Finding> {
    const CHECK: &str = "claim-namespace";
    settings.runs(Controller::Ipam).then_some(())?;
    let namespace = &settings.ipam.namespace;
    Some(match api.dry_run_claim(namespace).await {
        Ok(()) => Finding::ok(CHECK, format!("pod CIDR claims can be created in {namespace}")),
        Err(failure) => Finding::failed(
            CHECK,
            format!("pod CIDR claims cannot be created in {namespace}: {}", failure.cause),
            format!(
                "the namespace must exist, and allow creating Leases: {}",
                grant(settings, false)
            ),
        ),
    })
}

fn grant(settings: &Settings, relay: bool) -> String {
    let mut flags = format!("--controllers {}", settings.controllers);
    if settings.runs(Controller::Ipam) {
        flags += &format!(" --claim-namespace {}", settings.ipam.namespace);
    }
    if relay {
        flags += " --relay";
    }
    format!("apply `talos-reconciler setup rbac {flags}`, or set the chart's enabledControllers")
}
