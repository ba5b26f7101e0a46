//! `setup kubeconfig`: the credentials of a function outside the cluster.
//!
//! Only the server's address is copied from the operator's own kubeconfig.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use reconciler_cluster::{Cluster, TokenSecret};
use reconciler_host::KubeconfigFlag;
use reconciler_model::Failure;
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

#[derive(Debug, thiserror::Error)]
#[error("give --server as an https URL with no user and no query, such as https://192.0.2.10:6443")]
struct InvalidServer;

/// Why the account's token could not be had. Each message ends with its remedy.
#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error("{}; {}", .0.cause, .0.remedy)]
    Unavailable(Failure),
    #[error("{}; use an administrator's kubeconfig: it must be able to read that Secret", .0.cause)]
    Refused(Failure),
    #[error("the Secret {0} has no token yet; check that kube-controller-manager is running")]
    Empty(Account),
    #[error(
        "the Secret {0} is not a service account's token; give `setup rbac` and this command \
         another --name"
    )]
    OtherType(Account),
    #[error(
        "the Secret {0} does not exist; run `talos-reconciler setup rbac -n {namespace} --name \
         {name} | kubectl apply -f -`",
        namespace = .0.namespace,
        name = .0.name
    )]
    Missing(Account),
}

/// Valid arguments, and the cluster to ask.
pub struct Request {
    args: Args,
    cluster: Arc<Cluster>,
    server: String,
}

impl Request {
    pub async fn open(args: Args) -> anyhow::Result<Self> {
        let cluster = args.kubeconfig.find().open().await?;
        let server = server(&args.server.clone().unwrap_or_else(|| cluster.url().to_string()))?;
        Ok(Self { args, cluster, server })
    }

    pub async fn fetch(&self) -> Result<Printout, TokenError> {
        let Self { args, cluster, server } = self;
        let Account { name, namespace } = &args.account;
        let (token, ca) = wait_for_token(cluster, &args.account).await?;
        let mut printout = Printout::default();
        add(&mut printout, server, Some(&ca), &token);
        if args.server.is_none() {
            printout.note(format!(
                "The server is {server}, as in your own kubeconfig. If the function reaches the API \
                 server at another address, give --server."
            ));
        }
        printout.note(format!(
            "This holds a token that does not expire. To revoke it: `kubectl delete secret -n \
             {namespace} {name}`."
        ));
        Ok(printout)
    }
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

fn server(text: &str) -> Result<String, InvalidServer> {
    let is_valid = |url: &Url| {
        let has_more = url.authority().contains('@') || url.query().or(url.fragment()).is_some();
        url.scheme() == "https" && !has_more
    };
    let url = Url::parse(text).ok().filter(is_valid).ok_or(InvalidServer)?;
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

/// Waits for the account's Secret to be filled in, and returns its token and the cluster's CA.
async fn wait_for_token(
    cluster: &Cluster,
    account: &Account,
) -> Result<(String, String), TokenError> {
    let give_up = Instant::now() + TOKEN_TIMEOUT;
    loop {
        let api = cluster.api(Instant::now() + TOKEN_TIMEOUT);
        match api.token_secret(&account.namespace, &account.name).await {
            Ok(TokenSecret::Issued { token, ca }) => return Ok((token, ca)),
            Ok(TokenSecret::Empty) if Instant::now() < give_up => sleep(TOKEN_TIMEOUT / 50).await,
            Ok(TokenSecret::Empty) => return Err(TokenError::Empty(account.clone())),
            Ok(TokenSecret::OtherType) => return Err(TokenError::OtherType(account.clone())),
            Ok(TokenSecret::Missing) => return Err(TokenError::Missing(account.clone())),
            Err(failure) if failure.is_retryable() => return Err(TokenError::Unavailable(failure)),
            Err(failure) => return Err(TokenError::Refused(failure)),
        }
    }
}
