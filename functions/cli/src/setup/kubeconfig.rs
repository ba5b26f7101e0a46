//! `setup kubeconfig`: the credentials of a function outside the cluster.
//!
//! Only the server's address is copied from the operator's own kubeconfig.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use reconciler_cluster::Cluster;
use reconciler_host::{KubeconfigFlag, print_error};
use serde_json::json;
use tokio::time::{Instant, sleep};
use url::Url;

use super::Printout;
use super::inputs::Account;

/// How long kube-controller-manager has to fill in a Secret that was only just applied.
const TOKEN_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    account: Account,

    /// The URL at which the reconciler will reach the API server [default: the one in your
    /// kubeconfig]
    #[arg(long, value_name = "URL")]
    server: Option<String>,

    #[command(flatten)]
    kubeconfig: KubeconfigFlag,
}

/// `None` if the cluster gave no token. That is no usage error, so it is printed and not returned.
pub async fn fetch(args: &Args) -> anyhow::Result<Option<Printout>> {
    let cluster = args.kubeconfig.find().open().await?;
    let server = server(&args.server.clone().unwrap_or_else(|| cluster.url().to_string()))?;
    let issued = wait_for_token(&cluster, &args.account).await;
    let Ok((token, ca)) = issued.inspect_err(|error| print_error(&error.to_string())) else {
        return Ok(None);
    };
    let mut printout = Printout::default();
    add(&mut printout, &server, Some(&ca), &token);
    if args.server.is_none() {
        printout.note(format!(
            "The server is {server}, as in your own kubeconfig. If the function reaches the API \
             server at another address, give --server."
        ));
    }
    let Account { name, namespace } = &args.account;
    printout.note(format!(
        "This holds a token that does not expire. To revoke it: `kubectl delete secret -n \
         {namespace} {name}`."
    ));
    Ok(Some(printout))
}

/// Adds a kubeconfig that needs no other file.
pub fn add(printout: &mut Printout, server: &str, ca: Option<&str>, token: &str) {
    const NAME: &str = "talos-reconciler";
    let mut cluster = json!({"server": server});
    if let Some(ca) = ca {
        cluster["certificate-authority-data"] = BASE64_STANDARD.encode(ca).into();
    }
    let config = json!({
        "clusters": [{"name": NAME, "cluster": cluster}],
        "users": [{"name": NAME, "user": {"token": token}}],
        "contexts": [{"name": NAME, "context": {"cluster": NAME, "user": NAME}}],
        "current-context": NAME,
    });
    printout.add("v1", "Config", config);
}

fn server(text: &str) -> anyhow::Result<String> {
    let is_valid = |url: &Url| {
        let has_more = url.authority().contains('@') || url.query().or(url.fragment()).is_some();
        url.scheme() == "https" && !has_more
    };
    let url = Url::parse(text).ok().filter(is_valid).context(
        "give --server as an https URL with no user and no query, such as https://192.0.2.10:6443",
    )?;
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

/// Waits for the account's Secret to be filled in, and returns its token and the cluster's CA.
async fn wait_for_token(cluster: &Cluster, account: &Account) -> anyhow::Result<(String, String)> {
    const USE_ADMIN: &str =
        "use an administrator's kubeconfig: it must be able to read that Secret";
    let Account { name, namespace } = account;
    let give_up = Instant::now() + TOKEN_TIMEOUT;
    loop {
        let secret = match cluster.api(Instant::now() + TOKEN_TIMEOUT).secret(namespace, name).await
        {
            Ok(Some(secret)) => secret,
            Ok(None) => bail!(
                "the Secret {namespace}/{name} does not exist; run `talos-reconciler setup rbac -n \
                 {namespace} --name {name} | kubectl apply -f -`"
            ),
            Err(failure) if failure.is_retryable() => {
                bail!("{}; {}", failure.cause, failure.remedy)
            }
            Err(failure) => bail!("{}; {USE_ADMIN}", failure.cause),
        };
        // The content of any other Secret must not be printed.
        ensure!(
            secret.type_.as_deref() == Some("kubernetes.io/service-account-token"),
            "the Secret {namespace}/{name} is not a service account's token; give `setup rbac` and \
             this command another --name"
        );
        let mut data = secret.data.unwrap_or_default();
        let mut text =
            |key| String::from_utf8(data.remove(key)?.0).ok().filter(|text| !text.is_empty());
        if let Some(issued) = text("token").zip(text("ca.crt")) {
            return Ok(issued);
        }
        ensure!(
            Instant::now() < give_up,
            "the Secret {namespace}/{name} has no token yet; check that kube-controller-manager is \
             running"
        );
        sleep(TOKEN_TIMEOUT / 50).await;
    }
}
