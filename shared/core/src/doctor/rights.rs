//! Whether the credentials have each right that the controllers need.

use futures::future::try_join_all;
use reconciler_cluster::Api;
use reconciler_model::rights::{self, Place, Resource};
use reconciler_model::{Controller, Failure, Finding};

use crate::Options;

const CHECK: &str = "rights";
const EVERYTHING: Resource =
    Resource { place: Place::Cluster, group: "*", resource: "*", name: None };

/// A finding for each right that is missing, or else one for all.
pub(super) async fn examine(api: Api<'_>, options: &Options, relay: bool) -> Vec<Finding> {
    review(api, options, relay).await.unwrap_or_else(|failure| vec![Finding::of(CHECK, &failure)])
}

async fn review(api: Api<'_>, options: &Options, relay: bool) -> Result<Vec<Finding>, Failure> {
    if api.may("*", &EVERYTHING, None).await? {
        return Ok(vec![Finding::warning(
            CHECK,
            "these are an administrator's credentials, which say nothing of the function's rights",
            "give the function's own with --kubeconfig; `talos-reconciler setup kubeconfig` makes them",
        )]);
    }
    let needed = if relay { rights::to_watch_and_reconcile } else { rights::to_reconcile };
    let needed = needed(&options.controllers);
    let each = needed.iter().flat_map(|(what, verbs)| verbs.iter().map(move |verb| (*verb, what)));
    let answers = try_join_all(each.map(async |(verb, what)| {
        let namespace = what.place.namespace(&options.ipam.namespace);
        let is_allowed = api.may(verb, what, namespace).await?;
        let named = what.name.map(|name| format!(" {name}")).unwrap_or_default();
        let within = namespace.map(|it| format!(" in the namespace {it}")).unwrap_or_default();
        let detail = format!("may not {verb} {}{named}{within}", what.resource);
        Ok::<_, Failure>(
            (!is_allowed).then(|| Finding::failed(CHECK, detail, grant(options, relay))),
        )
    }))
    .await?;
    let all = Finding::ok(CHECK, format!("has all {} that are needed", answers.len()));
    let missing: Vec<_> = answers.into_iter().flatten().collect();
    Ok(if missing.is_empty() { vec![all] } else { missing })
}

/// Whether pod CIDRs can be claimed, if that is needed.
pub(super) async fn claims(api: Api<'_>, options: &Options) -> Option<Finding> {
    const CHECK: &str = "claim-namespace";
    options.controllers.has(Controller::Ipam).then_some(())?;
    let namespace = &options.ipam.namespace;
    Some(match api.rehearse_claim(namespace).await {
        Ok(()) => Finding::ok(CHECK, format!("{namespace} takes claims")),
        Err(failure) => Finding::failed(
            CHECK,
            format!("{namespace} takes no claim: {}", failure.cause),
            format!("the namespace must exist, with the rights in it: {}", grant(options, false)),
        ),
    })
}

fn grant(Options { controllers, ipam, .. }: &Options, relay: bool) -> String {
    let mut flags = format!("--controllers {controllers}");
    if controllers.has(Controller::Ipam) {
        flags += &format!(" --claim-namespace {}", ipam.namespace);
    }
    if relay {
        flags += " --relay";
    }
    format!("apply `talos-reconciler setup rbac {flags}`, or set the chart's enabledControllers")
}
