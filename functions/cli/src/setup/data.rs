//! `setup data`: what the Helm chart and the Terraform module must know about this program.
//!
//! `infra/generate` stores it as `infra/chart/generated.json`, so that neither repeats it by hand.

use clap::{Arg, Args, Command};
use reconciler_model::rbac::{self, Rules};
use reconciler_model::{
    Controller, Controllers, DeletionReason, DeletionReasons, UNIMPLEMENTED_CONTROLLERS,
};
use serde_json::{Value, json};

use crate::{reconcile, relay};

pub fn json() -> Value {
    let default_reasons = DeletionReasons::default();
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "controllers": Vec::from_iter(Controller::ALL.iter().copied().map(controller)),
        "unimplementedControllers": UNIMPLEMENTED_CONTROLLERS,
        "deletionReasons": Vec::from_iter(DeletionReason::ALL.iter().map(|reason| reason.name())),
        "defaultDeletionReasons": Vec::from_iter(default_reasons.iter().map(DeletionReason::name)),
        "sweepOnlyFlags": sweep_only_flags(),
    })
}

fn controller(controller: Controller) -> Value {
    let alone: Controllers = controller.name().parse().expect("a controller's name is a list");
    json!({
        "name": controller.name(),
        "aliases": controller.aliases(),
        "rules": rules(rbac::to_reconcile(&alone)),
        "watchRules": rules(rbac::to_watch(&alone)),
    })
}

/// The namespace of the claims is the user's choice, so it is given as the chart value's name.
fn rules(rules: Rules<'_>) -> Vec<Value> {
    let rules = rules.into_iter().map(|(resource, verbs)| {
        json!({
            "role": resource.scope.suffix().unwrap_or_default(),
            "namespace": resource.scope.namespace("claimNamespace.name").unwrap_or_default(),
            "group": resource.group,
            "resource": resource.resource,
            "name": resource.name.unwrap_or_default(),
            "verbs": verbs,
        })
    });
    rules.collect()
}

/// The flags that `reconcile` takes and `relay` does not.
fn sweep_only_flags() -> Vec<String> {
    let relay_flags = flags::<relay::Args>();
    let mut sweep_flags = flags::<reconcile::Args>();
    sweep_flags.retain(|flag| !relay_flags.contains(flag));
    sweep_flags
}

fn flags<T: Args>() -> Vec<String> {
    let spellings = |arg: &Arg| {
        let long = arg.get_long().map(|name| format!("--{name}"));
        let short = arg.get_short().map(|letter| format!("-{letter}"));
        long.into_iter().chain(short)
    };
    T::augment_args(Command::default()).get_arguments().flat_map(spellings).collect()
}
