//! The function's settings: those of `serve`, and secrets in place of files.

use std::path::PathBuf;
use std::sync::Arc;

use clap::Parser;
use reconciler_aws::{Aws, Queue};
use reconciler_core::{Context, Reconciler, Settings, Source};
use reconciler_host::args::url;
use reconciler_host::{Access, Admission, File, LogFlags, ReconcilerFlags, Tokens};
use url::Url;

use crate::cloudwatch;
use crate::secret::{MIN_FETCH_INTERVAL, Secret, TOKEN_FETCH_INTERVAL};

/// talos-reconciler as an AWS Lambda function. Configure it with the environment variables below
#[derive(Parser)]
#[command(name = "talos-reconciler-lambda", version)]
pub struct Flags {
    /// A file with the bearer tokens that callers may use, one per line
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,

    /// A file with the tokens for the admission webhook, /admission/TOKEN, one per line. They are
    /// valid for no other route
    #[arg(long, value_name = "FILE")]
    admission_token_file: Option<PathBuf>,

    /// The SQS queue that triggers this function. The admission webhook sends its work there, and the
    /// function polls it while a batch is slow
    #[arg(long, value_name = "URL", value_parser = url)]
    queue_url: Option<Url>,

    /// The Secrets Manager secret that holds the kubeconfig, by name or ARN
    #[arg(long, value_name = "SECRET", conflicts_with = "kubeconfig")]
    kubeconfig_secret: Option<String>,

    /// The secret that holds the talosconfig
    #[arg(long, value_name = "SECRET", conflicts_with = "talosconfig")]
    talosconfig_secret: Option<String>,

    /// The secret that holds the Omni service account key
    #[arg(long, value_name = "SECRET", conflicts_with = "omni_key_file")]
    omni_key_secret: Option<String>,

    /// The secret that holds the config
    #[arg(long, value_name = "SECRET", conflicts_with = "cloud_config")]
    cloud_config_secret: Option<String>,

    /// The secret that holds the bearer tokens
    #[arg(long, value_name = "SECRET", conflicts_with = "token_file")]
    token_secret: Option<String>,

    /// The secret that holds the admission tokens
    #[arg(long, value_name = "SECRET", conflicts_with = "admission_token_file")]
    admission_token_secret: Option<String>,

    /// Publish each sweep's counts as CloudWatch metrics in this namespace
    #[arg(long, value_name = "NAMESPACE")]
    cloudwatch_namespace: Option<String>,

    #[command(flatten)]
    reconciler: ReconcilerFlags,

    #[command(flatten)]
    pub log: LogFlags,
}

impl Flags {
    /// Builds the reconciler, its access rules and its queue. Nothing is read yet.
    pub async fn build(self) -> Result<(Reconciler, Access, Option<Queue>), reconciler_aws::Error> {
        let aws = Arc::new(Aws::from_env());
        // With files alone, nothing of AWS is needed.
        let secret = |id: Option<String>, interval| {
            let secret = |id| Box::new(Secret::new(aws.clone(), id, interval)) as Box<dyn Source>;
            id.map(|id| Aws::check_env().map(|()| secret(id))).transpose()
        };
        let input = |id| secret(id, MIN_FETCH_INTERVAL);
        let tokens = |id, path: Option<PathBuf>| {
            let file = path.map(File::boxed);
            secret(id, TOKEN_FETCH_INTERVAL).map(|secret| secret.or(file).map(Tokens::new))
        };

        let mut sources = self.reconciler.sources();
        if let Some(secret) = input(self.kubeconfig_secret)? {
            sources.kubeconfig = self.reconciler.kubeconfig.read_from(secret);
        }
        sources.talosconfig = input(self.talosconfig_secret)?.unwrap_or(sources.talosconfig);
        sources.config = input(self.cloud_config_secret)?.or(sources.config);
        sources.omni_key = input(self.omni_key_secret)?.or(sources.omni_key);

        let queue = match self.queue_url {
            Some(url) => Some(Queue::new(aws.clone(), url).await?),
            None => None,
        };
        let mut admission = tokens(self.admission_token_secret, self.admission_token_file)?;
        if queue.is_none() && admission.take().is_some() {
            tracing::error!(
                "the admission webhook is disabled: it needs TALOS_RECONCILER_QUEUE_URL"
            );
        }
        let admission = admission.map(|tokens| Admission { tokens, queue: queue.clone() });
        let tokens = tokens(self.token_secret, self.token_file)?;
        let access = Access { tokens, admission, allow_unauthenticated: false };
        let mut settings = self.reconciler.settings(Settings::default());
        self.reconciler.warn_of_unused(&settings);
        if let Some(namespace) = self.cloudwatch_namespace {
            settings.on_sweep =
                Some(Arc::new(move |counts| cloudwatch::publish(&namespace, counts)));
        }
        Ok((Reconciler::new(Context::new(sources, settings, aws)), access, queue))
    }
}
