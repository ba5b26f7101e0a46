//! Runs a kubeconfig's credential plugin.
//!
//! kube can do that too, but it blocks the thread, runs the plugin three times for one client, and
//! never asks for a second certificate. What a plugin prints can be a token, so no error quotes it.

use std::io::{self, IsTerminal};
use std::process::Stdio;
use std::time::Duration;

use jiff::Timestamp;
use kube::config::{ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use tokio::time::timeout;

/// The time limit when there is no terminal. On a terminal there is none, because the plugin may be
/// waiting for the user.
const TIMEOUT: Duration = Duration::from_secs(60);
/// Far above any credential.
const MAX_OUTPUT_BYTES: u64 = 1 << 20;

/// The `status` of an ExecCredential.
pub(crate) struct Credential {
    pub(crate) token: Option<String>,
    /// A client certificate and its key, both PEM.
    pub(crate) key_pair: Option<(String, String)>,
    pub(crate) expires: Option<Timestamp>,
}

#[derive(Debug, thiserror::Error)]
pub enum PluginError {
    #[error("has no command")]
    NoCommand,
    #[error("{command} cannot be run: {source}{hint}")]
    Start { command: String, source: io::Error, hint: String },
    #[error("cannot be read: {0}")]
    Read(#[from] io::Error),
    #[error("did not end within {TIMEOUT:?}")]
    Timeout,
    #[error("failed with {0}")]
    Failed(std::process::ExitStatus),
    #[error("printed no ExecCredential")]
    Malformed,
    #[error("printed no token")]
    NoToken,
    #[error("printed an invalid expiry time")]
    InvalidExpiry,
    #[error("printed neither a token nor a certificate with its key")]
    Empty,
}

/// Runs `plugin` once. Dropping the future kills it.
pub(crate) async fn run(plugin: &ExecConfig) -> Result<Credential, PluginError> {
    let has_terminal = io::stderr().is_terminal() || io::stdin().is_terminal();
    let limit = if has_terminal { Duration::MAX } else { TIMEOUT };
    parse(&timeout(limit, output(plugin, has_terminal)).await.map_err(|_| PluginError::Timeout)??)
}

/// Where a plugin's prompts go. They must stay out of our standard error if that is a log.
fn terminal() -> Stdio {
    if io::stderr().is_terminal() {
        return Stdio::inherit();
    }
    std::fs::File::options().write(true).open("/dev/tty").map_or(Stdio::null(), Stdio::from)
}

async fn output(plugin: &ExecConfig, has_terminal: bool) -> Result<Vec<u8>, PluginError> {
    let is_interactive = has_terminal
        && io::stdin().is_terminal()
        && plugin.interactive_mode != Some(ExecInteractiveMode::Never);
    let mut spec = json!({"interactive": is_interactive});
    if let Some(cluster) = &plugin.cluster {
        spec["cluster"] = json!(cluster);
    }
    let request = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec});
    let variables = plugin.env.iter().flatten();
    let inherit_if = |wanted| if wanted { Stdio::inherit() } else { Stdio::null() };
    let command = plugin.command.as_ref().ok_or(PluginError::NoCommand)?;
    let child = Command::new(command)
        .args(plugin.args.iter().flatten())
        .envs(variables.filter_map(|entry| entry.get("name").zip(entry.get("value"))))
        .env("KUBERNETES_EXEC_INFO", request.to_string())
        .stdin(inherit_if(is_interactive))
        .stdout(Stdio::piped())
        .stderr(if has_terminal { terminal() } else { Stdio::null() })
        .kill_on_drop(true)
        .spawn();
    let mut child = child.map_err(|source| {
        let hint = plugin.install_hint.as_ref().map(|hint| format!(". {}", hint.trim()));
        let hint = hint.unwrap_or_default().replace('\n', " ");
        PluginError::Start { command: command.clone(), source, hint }
    })?;
    let mut output = Vec::new();
    if let Some(stdout) = child.stdout.take() {
        stdout.take(MAX_OUTPUT_BYTES).read_to_end(&mut output).await?;
    }
    let status = child.wait().await?;
    if status.success() { Ok(output) } else { Err(PluginError::Failed(status)) }
}

fn parse(output: &[u8]) -> Result<Credential, PluginError> {
    #[derive(Deserialize)]
    struct ExecCredential {
        status: Status,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Status {
        token: Option<String>,
        client_certificate_data: Option<String>,
        client_key_data: Option<String>,
        expiration_timestamp: Option<String>,
    }
    // kubectl takes YAML as well as JSON.
    let ExecCredential { status } =
        serde_saphyr::from_slice(output).map_err(|_| PluginError::Malformed)?;
    let expires = status.expiration_timestamp.map(|time| time.parse()).transpose();
    let expires = expires.map_err(|_| PluginError::InvalidExpiry)?;
    let token = status.token.filter(|token| !token.is_empty());
    let key = status.client_key_data.filter(|key| !key.is_empty());
    let key_pair = status.client_certificate_data.zip(key);
    if token.is_none() && key_pair.is_none() {
        return Err(PluginError::Empty);
    }
    Ok(Credential { token, key_pair, expires })
}
