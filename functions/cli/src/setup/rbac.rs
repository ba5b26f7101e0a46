//! `setup rbac`: the identity of a function outside the cluster.

use std::collections::BTreeMap;

use clap::builder::NonEmptyStringValueParser;
use reconciler_host::args::object_name;
use reconciler_host::{ClaimsFlag, ControllersFlag};
use reconciler_model::keys::CLAIM_NAMESPACE;
use reconciler_model::rbac;
use serde_json::{Value, json};

use super::Printout;
use super::inputs::Account;

const RBAC: &str = "rbac.authorization.k8s.io";
const RBAC_V1: &str = "rbac.authorization.k8s.io/v1";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    account: Account,

    /// Bind the roles to this user, instead of creating a service account. Needed with a kubeconfig
    /// from Omni
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    user: Option<String>,

    /// Bind the roles to this group, instead of creating a service account
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    group: Option<String>,

    /// Add the permissions that `relay` needs in order to watch
    #[arg(long)]
    relay: bool,

    /// The name of the status Lease that the reconciler may renew
    #[arg(long, value_name = "NAME", default_value = "talos-reconciler-external", value_parser = object_name)]
    status_lease: String,

    #[command(flatten)]
    controllers: ControllersFlag,

    #[command(flatten)]
    claims: ClaimsFlag,
}

pub fn objects(args: &Args) -> Printout {
    let Account { name, namespace } = &args.account;
    let mut printout = Printout::default();
    let named =
        [("User", &args.user), ("Group", &args.group)].into_iter().filter_map(|(kind, name)| {
            Some(json!({"apiGroup": RBAC, "kind": kind, "name": name.as_ref()?}))
        });
    let mut subjects = Vec::from_iter(named);
    if subjects.is_empty() {
        subjects.push(service_account(&args.account, &mut printout));
    }

    let claims = args.claims.claim_namespace.as_deref().unwrap_or(CLAIM_NAMESPACE);
    // `kubectl delete -f` deletes everything that is printed, so never print a shared namespace.
    let owns_claims = claims != "default" && claims != namespace && !claims.starts_with("kube-");
    for ((suffix, namespace), rules) in roles(args, claims) {
        if owns_claims && namespace == Some(claims) {
            printout.add("v1", "Namespace", json!({"metadata": {"name": claims}}));
        }
        let metadata = match suffix {
            None => json!({"name": name}),
            Some(suffix) => json!({"name": format!("{name}-{suffix}"), "namespace": namespace}),
        };
        grant(&mut printout, &subjects, &metadata, &rules);
    }
    printout
}

/// Adds the service account and its token's Secret, and gives it as a subject.
fn service_account(Account { name, namespace }: &Account, printout: &mut Printout) -> Value {
    let mut metadata = json!({"name": name, "namespace": namespace});
    printout.add("v1", "ServiceAccount", json!({"metadata": metadata}));
    metadata["annotations"] = json!({"kubernetes.io/service-account.name": name});
    let secret = json!({"metadata": metadata, "type": "kubernetes.io/service-account-token"});
    printout.add("v1", "Secret", secret);
    printout.note(
        "Apply this, then run `talos-reconciler setup kubeconfig`. The Secret's token lasts until \
         the Secret is deleted.",
    );
    json!({"kind": "ServiceAccount", "name": name, "namespace": namespace})
}

/// Adds a role and its binding.
fn grant(printout: &mut Printout, subjects: &[Value], metadata: &Value, rules: &[Value]) {
    let (role, binding) = match metadata.get("namespace") {
        None => ("ClusterRole", "ClusterRoleBinding"),
        Some(_) => ("Role", "RoleBinding"),
    };
    printout.add(RBAC_V1, role, json!({"metadata": metadata, "rules": rules}));
    let bound = json!({
        "metadata": metadata,
        "roleRef": {"apiGroup": RBAC, "kind": role, "name": metadata["name"]},
        "subjects": subjects,
    });
    printout.add(RBAC_V1, binding, bound);
}

/// The rules of each role, by its suffix and its namespace. The ClusterRole has neither.
fn roles<'a>(
    args: &Args,
    claims: &'a str,
) -> BTreeMap<(Option<&'a str>, Option<&'a str>), Vec<Value>> {
    let controllers = args.controllers.get();
    let to_work = if args.relay { rbac::to_watch_and_reconcile } else { rbac::to_reconcile };
    let to_report = rbac::to_report(&args.status_lease);
    let needed = rbac::merged([to_work(&controllers), to_report, rbac::to_find_installations()]);
    let mut roles = BTreeMap::<_, Vec<_>>::new();
    for (resource, verbs) in needed {
        let mut rule = json!({
            "apiGroups": [resource.group],
            "resources": [resource.resource],
            "verbs": verbs,
        });
        if let Some(name) = resource.name {
            rule["resourceNames"] = json!([name]);
        }
        let namespace = resource.scope.namespace(claims);
        roles.entry((resource.scope.suffix(), namespace)).or_default().push(rule);
    }
    roles
}
