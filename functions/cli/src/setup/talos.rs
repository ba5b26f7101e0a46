//! `setup talos`: the machine config patch.

use std::path::PathBuf;

use clap::ValueEnum;
use reconciler_host::ControllersFlag;
use reconciler_host::args::label;
use reconciler_model::{Controller, Controllers};
use serde_json::{Value, json};

use super::inputs::Webhook;
use super::{Printout, kubeconfig};

/// Talos mounts this directory in the API server's pod, and only that pod's user and root may
/// enter it. From 1.14 no other directory can be mounted there.
const WEBHOOK_KUBECONFIG: &str = "/var/log/audit/kube/talos-reconciler.kubeconfig";

const CONTROL_PLANES: &str = "This is for control planes, so in Omni limit it to their machine set. \
    Patch one at a time: its API server restarts. Workers need `--machine-type worker`.";
const FILE_STEP: &str = "This is step 1 of 2, and the audit webhook is NOT ON YET. Talos writes the \
    webhook's kubeconfig only at boot, so patch and reboot one control plane at a time. When all \
    have rebooted, add the patch of `--audit-step=flags`, which is the one that `--audit-log` \
    changes. For a cluster that does not exist yet, `--audit-step=both` prints the two as one.";
const FLAGS_STEP: &str = "This is step 2 of 2. Apply it ONLY AFTER every control plane has rebooted \
    with the patch of `--audit-step=file`: an API server does not start without that file. Keep \
    both patches. This one replaces any other audit webhook.";
const BOTH_STEPS: &str = "This is for a NEW CLUSTER. On a running one it can STOP EVERY API SERVER, \
    unless you patch with `--mode staged` and reboot one control plane at a time: Talos writes the \
    webhook's kubeconfig only at boot, and the API server does not start without it. The patch \
    replaces any other audit webhook.";

#[derive(clap::Args)]
pub struct Args {
    /// The https URL at which the reconciler is served. If given, the patch sets up an audit
    /// webhook that calls it
    #[arg(long, requires = "token_file")]
    url: Option<String>,

    /// A file with the reconciler's bearer tokens. The API server gets the first one
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,

    /// A file with the CA certificate for --url. Needed only for a private CA
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,

    /// Which requests the API server audits. The same policy applies to the webhook and to Talos's
    /// audit log
    #[arg(long, value_name = "EXTENT", value_enum, default_value_t = AuditLog::Whole)]
    audit_log: AuditLog,

    /// Which of the audit webhook's two patches to print. The control planes must reboot between
    /// them [default: file]
    #[arg(long, value_name = "STEP", value_enum, requires = "url")]
    audit_step: Option<AuditStep>,

    /// The type of machine that the patch is for
    #[arg(long, value_name = "TYPE", value_enum, default_value_t = MachineType::Controlplane)]
    machine_type: MachineType,

    /// The Talos version that the machine config was generated for. Upgrading Talos does not change
    /// it
    #[arg(long, value_name = "VERSION", default_value = "1.13", value_parser = layout)]
    talos_version: Layout,

    /// The namespace whose pods may read the Talos API
    #[arg(long, short, default_value = "kube-system", value_parser = label)]
    namespace: String,

    /// Do not give pods access to the Talos API. Use this if the reconciler runs only outside the
    /// cluster
    #[arg(long)]
    no_pod_access: bool,

    #[command(flatten)]
    controllers: ControllersFlag,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum AuditLog {
    /// Audit only the requests that the reconciler needs. This makes the fewest webhook calls, but
    /// leaves the audit log almost empty
    Narrow,
    /// Keep the current audit policy. The webhook receives every audit event, in about one call a
    /// second
    Whole,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum AuditStep {
    /// Step 1: the usual patch, and the webhook's kubeconfig, which Talos writes at the next boot
    File,
    /// Step 2: the API server's flags. An API server that lacks the kubeconfig does not start
    Flags,
    /// Both steps in one patch, for a new cluster. It can stop every API server of a running one
    Both,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum MachineType {
    Controlplane,
    Worker,
}

/// Where a machine config keeps the settings of Kubernetes. Talos refuses a mix of the two.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Layout {
    /// Up to 1.13: below `machine` and `cluster`.
    Single,
    /// From 1.14: in a document for each component.
    Split,
}

fn layout(version: &str) -> Result<Layout, &'static str> {
    let minor = version.trim_start_matches('v').strip_prefix("1.");
    match minor.and_then(|rest| rest.split('.').next()?.parse::<u16>().ok()) {
        Some(..14) => Ok(Layout::Single),
        Some(14..) => Ok(Layout::Split),
        None => Err("write a version such as 1.13 or v1.14.0"),
    }
}

pub fn patch(args: &Args) -> anyhow::Result<Printout> {
    let plain_http = "over http the API server does not send the token";
    let hook = match (&args.url, &args.token_file) {
        (Some(url), Some(token_file)) => {
            Some(Webhook::read(url, token_file, args.ca_file.as_deref(), plain_http)?)
        }
        _ => None,
    };
    let controllers = &args.controllers.get();
    let mut patch =
        Patch { layout: args.talos_version, main: Value::Null, out: Printout::default() };
    if args.machine_type == MachineType::Worker {
        patch.kubelet(controllers);
        return Ok(patch.finish());
    }

    patch.out.note(CONTROL_PLANES);
    let step = args.audit_step.unwrap_or(AuditStep::File);
    if step != AuditStep::Flags {
        patch.kubelet(controllers);
        if !args.no_pod_access {
            patch.pod_access(&args.namespace);
        }
        if controllers.has(Controller::Ipam) {
            patch.disable_builtin_ipam();
        }
    }
    if let Some(hook) = hook {
        if step != AuditStep::Flags {
            patch.audit_file(&hook)?;
        }
        if step != AuditStep::File {
            patch.audit_policy(args.audit_log, controllers);
            patch.audit_flags(args.audit_log, &hook);
        }
        patch.out.note(match step {
            AuditStep::File => FILE_STEP,
            AuditStep::Flags => FLAGS_STEP,
            AuditStep::Both => BOTH_STEPS,
        });
    }
    Ok(patch.finish())
}

struct Patch {
    layout: Layout,
    /// The document with `machine` and `cluster`.
    main: Value,
    out: Printout,
}

impl Patch {
    fn kubelet(&mut self, controllers: &Controllers) {
        // Without a controller to take the taint away, this would leave every new Node unusable.
        if controllers.has(Controller::CloudNode) {
            self.main["cluster"]["externalCloudProvider"] = json!({"enabled": true});
            self.out.note("From now on, a Node that registers is tainted until it is reconciled.");
        }
        if controllers.has(Controller::CsrApproval) {
            let args = json!({"rotate-server-certificates": "true"});
            self.extra_args(["machine", "kubelet"], "KubeletConfig", args);
            self.out.note(
                "Until its kubelet's certificate is approved, `kubectl logs` and `exec` fail on a Node.",
            );
        }
    }

    fn pod_access(&mut self, namespace: &str) {
        let mut access =
            json!({"allowedRoles": ["os:reader"], "allowedKubernetesNamespaces": [namespace]});
        match self.layout {
            Layout::Single => {
                access["enabled"] = true.into();
                self.main["machine"]["features"]["kubernetesTalosAPIAccess"] = access;
            }
            Layout::Split => self.document("KubeTalosAPIAccessConfig", access),
        }
        self.out.note(format!(
            "Talos has one list of allowed roles for all allowed namespaces. If the machine config \
             already allows another role, such as os:admin, then {namespace} gains that role, and \
             the other namespaces gain os:reader."
        ));
    }

    fn disable_builtin_ipam(&mut self) {
        // The `controllers` argument would also do, but setting it would replace the operator's own
        // value.
        let args = json!({"allocate-node-cidrs": "false"});
        self.extra_args(["cluster", "controllerManager"], "KubeControllerManagerConfig", args);
        self.out.note(
            "kube-controller-manager stops giving out pod CIDRs, so the function must run with \
             --allocate-node-cidrs. Nodes keep the ranges that they have.",
        );
    }

    fn audit_policy(&mut self, extent: AuditLog, controllers: &Controllers) {
        if extent == AuditLog::Whole {
            return self.out.note(
                "The audit log is kept whole, so the function is sent every request that is logged: \
                 about one call a second from each API server, 2.6 million a month, and it never \
                 scales to zero. A policy of your own must log the creation of Nodes and \
                 certificate requests. `setup admission` sends only those, and leaves the log alone.",
            );
        }
        let mut resources = Vec::new();
        if controllers.work_on_nodes() {
            resources.push(json!({"group": "", "resources": ["nodes"]}));
        }
        if controllers.has(Controller::CsrApproval) {
            let requests = ["certificatesigningrequests"];
            resources.push(json!({"group": "certificates.k8s.io", "resources": requests}));
        }
        // Denied requests are audited too. Limiting the rule to kubelets stops other users from
        // triggering calls.
        let rule = json!({
            "level": "Metadata",
            "verbs": ["create"],
            "userGroups": ["system:nodes"],
            "resources": resources,
        });
        let policy = json!({
            "apiVersion": "audit.k8s.io/v1",
            "kind": "Policy",
            "omitStages": ["RequestReceived"],
            "rules": [rule],
        });
        match self.layout {
            Layout::Single => self.main["cluster"]["apiServer"]["auditPolicy"] = policy,
            Layout::Split => {
                self.document("KubeAuditPolicyConfig", json!({"configuration": policy}))
            }
        }
        self.out.note(
            "This NARROWS THE AUDIT LOG: it replaces the audit policy, and the API server then logs \
             only the kubelets' requests that the function needs. To keep the log, leave \
             `--audit-log narrow` out, or use `setup admission` instead of the audit webhook.",
        );
    }

    fn audit_file(&mut self, hook: &Webhook) -> anyhow::Result<()> {
        let mut config = Printout::default();
        let url = hook.url.route("/audit");
        kubeconfig::add(&mut config, url.as_str(), hook.ca.as_deref(), &hook.token);
        // Root owns the file, so the API server can read it only if everyone can. The directory's
        // permissions keep other users out.
        let file = json!({
            "op": "create",
            "path": WEBHOOK_KUBECONFIG,
            "permissions": 0o444,
            "content": config.yaml()?,
        });
        self.main["machine"]["files"] = json!([file]);
        if self.layout == Layout::Split {
            self.out.note(
                "Talos warns that machine.files is deprecated. It has no other way to give the API \
                 server a file.",
            );
        }
        self.out.note(
            "The function's token is in this patch. Keep it as secret as the machine config.",
        );
        Ok(())
    }

    fn audit_flags(&mut self, extent: AuditLog, hook: &Webhook) {
        // The default waits up to 30 s for a batch to fill. A short wait still gathers a burst.
        let max_wait = match extent {
            AuditLog::Whole => "1s",
            // Each batch occupies one Lambda instance, and the reserved concurrency is low.
            AuditLog::Narrow if hook.url.is_lambda() => "100ms",
            AuditLog::Narrow => "10ms",
        };
        let args = json!({
            "audit-webhook-config-file": WEBHOOK_KUBECONFIG,
            "audit-webhook-mode": "batch",
            "audit-webhook-batch-max-wait": max_wait,
            "audit-webhook-batch-throttle-enable": (extent == AuditLog::Whole).to_string(),
        });
        self.extra_args(["cluster", "apiServer"], "KubeAPIServerConfig", args);
    }

    fn extra_args(&mut self, [section, component]: [&str; 2], kind: &'static str, args: Value) {
        match self.layout {
            Layout::Single => self.main[section][component]["extraArgs"] = args,
            Layout::Split => self.document(kind, json!({"extraArgs": args})),
        }
    }

    fn document(&mut self, kind: &'static str, body: Value) {
        self.out.add("v1alpha1", kind, body);
    }

    fn finish(mut self) -> Printout {
        // Talos rejects an empty patch, so use one that changes nothing.
        self.out.lead_with(if self.main.is_null() { json!({"machine": {}}) } else { self.main });
        self.out
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_as_numbers() {
        for version in ["1.9", "v1.13.5"] {
            assert_eq!(layout(version), Ok(Layout::Single));
        }
        for version in ["1.14", "v1.14.0-beta.1", "1.100"] {
            assert_eq!(layout(version), Ok(Layout::Split));
        }
        assert!(["", "14", "1.x", "2.0"].map(layout).iter().all(Result::is_err));
    }
}
