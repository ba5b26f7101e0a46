//! `setup admission`: the trigger that needs no change to the machines.

use std::path::PathBuf;

use anyhow::ensure;
use base64::prelude::{BASE64_STANDARD, Engine};
use reconciler_host::ControllersFlag;
use reconciler_model::{Controller, Csr};
use serde_json::json;

use super::Printout;
use super::inputs::Webhook;

#[derive(clap::Args)]
pub struct Args {
    /// The https URL at which the reconciler is served, such as a Lambda Function URL
    #[arg(long)]
    url: String,

    /// A file with the reconciler's admission tokens. The API server gets the first one
    #[arg(long, value_name = "FILE")]
    admission_token_file: PathBuf,

    /// A file with the CA certificate for --url. Needed only for a private CA
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,

    #[command(flatten)]
    controllers: ControllersFlag,
}

pub fn configuration(args: &Args) -> anyhow::Result<Printout> {
    let plain_http = "the API server calls admission webhooks only over TLS";
    let hook =
        Webhook::read(&args.url, &args.admission_token_file, args.ca_file.as_deref(), plain_http)?;
    ensure!(
        is_path_segment(&hook.token),
        "the token in {} goes in a URL path, so it must be at least 16 letters, digits or `-._~`; \
         make one with `openssl rand -hex 32`",
        args.admission_token_file.display()
    );
    let mut client = json!({"url": hook.url.route(&format!("/admission/{}", hook.token)).as_str()});
    if let Some(ca) = hook.ca {
        client["caBundle"] = BASE64_STANDARD.encode(ca).into();
    }
    // The webhook only observes, so a slow or unavailable function must never stop a Node from
    // joining.
    let webhook = |group: &str, resource: &str| {
        json!({
            "name": format!("{resource}.talos-reconciler.internal"),
            "admissionReviewVersions": ["v1"],
            "clientConfig": client,
            "failurePolicy": "Ignore",
            "sideEffects": "NoneOnDryRun",
            "timeoutSeconds": 2,
            "rules": [{
                "operations": ["CREATE"],
                "apiGroups": [group],
                "apiVersions": ["v1"],
                "resources": [resource],
            }],
        })
    };

    let controllers = args.controllers.get();
    let mut webhooks = Vec::from_iter(controllers.work_on_nodes().then(|| webhook("", "nodes")));
    if controllers.has(Controller::CsrApproval) {
        let mut requests = webhook("certificates.k8s.io", "certificatesigningrequests");
        let expression = format!("object.spec.signerName == '{}'", Csr::SIGNER);
        requests["matchConditions"] =
            json!([{"name": "kubelet-serving", "expression": expression}]);
        webhooks.push(requests);
    }

    let mut printout = Printout::default();
    printout.note(
        "The admission token is in this object, and the API server logs it when a call fails. Do \
         not use it as the function's bearer token.",
    );
    printout.add(
        "admissionregistration.k8s.io/v1",
        "ValidatingWebhookConfiguration",
        json!({"metadata": {"name": "talos-reconciler-external"}, "webhooks": webhooks}),
    );
    Ok(printout)
}

/// Whether `token` passes through every client and proxy unchanged.
fn is_path_segment(token: &str) -> bool {
    token.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte))
}
