//! Checks that the credentials have every RBAC permission that the controllers need.

use futures::future::try_join_all;
use reconciler_cluster::Api;
use reconciler_model::rights::{self, Place, Resource};
use reconciler_model::{Controllers, Failure, Finding};

use crate::options::Options;

const CHECK: &str = "rights";
const EVERYTHING: Resource =
    Resource { place: Place::Cluster, group: "*", resource: "*", name: None };

/// One finding for each missing permission, or a single `ok` finding.
pub(super) async fn examine(api: Api<'_>, options: &Options, relay: bool) -> Vec<Finding> {
    review(api, options, relay).await.unwrap_or_else(|failure| vec![Finding::of(CHECK, &failure)])
}

async fn review(api: Api<'_>, options: &Options, relay: bool) -> Result<Vec<Finding>, Failure> {
    if api.may("*", &EVERYTHING, None).await? {
        return Ok(vec![Finding::warning(
            CHECK,
            "these are an administrator's credentials, so the reconciler's own were not checked",
            "give the reconciler's kubeconfig with --kubeconfig; for one that runs outside the \
             cluster, `talos-reconciler setup kubeconfig` prints it",
        )]);
    }
    let needed = if relay { rights::to_watch_and_reconcile } else { rights::to_reconcile };
    let needed = needed(&options.controllers);
    let each = needed.iter().flat_map(|(what, verbs)| verbs.iter().map(move |verb| (*verb, what)));
    let answers = try_join_all(each.map(async |(verb, what)| {
        let namespace = what.namespace(&options.ipam.namespace);
        let is_allowed = api.may(verb, what, namespace).await?;
        let named = what.name.map(|name| format!(" {name}")).unwrap_or_default();
        let within = namespace.map(|it| format!(" in the namespace {it}")).unwrap_or_default();
        let detail = format!("may not {verb} {}{named}{within}", what.resource);
        let finding = match without(&options.controllers, relay, what, verb) {
            Some(effect) => {
                Finding::warning(CHECK, format!("{detail}, so {effect}"), grant(options, relay))
            }
            None => Finding::failed(CHECK, detail, grant(options, relay)),
        };
        Ok::<_, Failure>((!is_allowed).then_some(finding))
    }))
    .await?;
    let all = Finding::ok(CHECK, format!("has all {} required permissions", answers.len()));
    let missing: Vec<_> = answers.into_iter().flatten().collect();
    Ok(if missing.is_empty() { vec![all] } else { missing })
}

/// The effect of lacking a permission, if that permission is optional.
fn without(
    controllers: &Controllers,
    relay: bool,
    what: &Resource,
    verb: &str,
) -> Option<&'static str> {
    let to_watch = rights::to_watch(controllers);
    let relay_needs_it = relay && to_watch.get(what).is_some_and(|verbs| verbs.contains(verb));
    let right = rights::optional(controllers).find(|it| it.resource == *what && it.verb == verb);
    right.filter(|_| !relay_needs_it).map(|right| right.without)
}

fn makes_claims(controllers: &Controllers) -> bool {
    rights::to_reconcile(controllers).keys().any(|resource| resource.place == Place::Claims)
}

/// Whether pod CIDRs can be claimed, if that is needed.
pub(super) async fn claims(api: Api<'_>, options: &Options) -> Option<Finding> {
    const CHECK: &str = "claim-namespace";
    makes_claims(&options.controllers).then_some(())?;
    let namespace = &options.ipam.namespace;
    Some(match api.dry_run_claim(namespace).await {
        Ok(()) => Finding::ok(CHECK, format!("pod CIDR claims can be created in {namespace}")),
        Err(failure) => Finding::failed(
            CHECK,
            format!("pod CIDR claims cannot be created in {namespace}: {}", failure.cause),
            format!(
                "the namespace must exist, and allow creating Leases: {}",
                grant(options, false)
            ),
        ),
    })
}

fn grant(Options { controllers, ipam, .. }: &Options, relay: bool) -> String {
    let mut flags = format!("--controllers {controllers}");
    if makes_claims(controllers) {
        flags += &format!(" --claim-namespace {}", ipam.namespace);
    }
    if relay {
        flags += " --relay";
    }
    format!("apply `talos-reconciler setup rbac {flags}`, or set the chart's enabledControllers")
}
