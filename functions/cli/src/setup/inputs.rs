//! The flags that the subcommands share, and validation of the files that they read.

use std::path::Path;

use anyhow::{Context, ensure};
use reconciler_host::args::label;
use reconciler_host::tokens_in;
use reconciler_model::decode;

use crate::function_url::FunctionUrl;

/// The service account of a function outside the cluster.
#[derive(clap::Args)]
pub struct Account {
    /// The name of the service account, its roles and its Secret
    // Not the chart's name, so that both can be installed.
    #[arg(long, default_value = "talos-reconciler-external", value_parser = label)]
    pub name: String,

    /// The service account's namespace
    #[arg(long, short, default_value = "kube-system", value_parser = label)]
    pub namespace: String,
}

/// How the API server calls the function.
pub struct Webhook {
    pub url: FunctionUrl,
    pub token: String,
    /// The CA certificates, in PEM. Without them, the API server trusts the public CAs.
    pub ca: Option<String>,
}

impl Webhook {
    /// Reads and validates the inputs. `plain_http` is the reason to give if `url` is not https.
    pub fn read(
        url: &str,
        token_file: &Path,
        ca_file: Option<&Path>,
        plain_http: &str,
    ) -> anyhow::Result<Self> {
        let url = FunctionUrl::parse(url)?;
        ensure!(url.is_https(), "--url must start with https://: {plain_http}");
        let ca = ca_file.map(|path| read(path, certificates)).transpose()?;
        Ok(Self { url, token: read(token_file, first_token)?, ca })
    }
}

fn read(path: &Path, parse: fn(&[u8]) -> anyhow::Result<String>) -> anyhow::Result<String> {
    let parsed = std::fs::read(path).map_err(Into::into).and_then(|bytes| parse(&bytes));
    parsed.with_context(|| format!("cannot use {}", path.display()))
}

/// The file is held to the server's own rules, so no token is printed that the server would refuse.
fn first_token(bytes: &[u8]) -> anyhow::Result<String> {
    let token = tokens_in(bytes)?.swap_remove(0);
    let is_printable = token.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic());
    ensure!(is_printable, "its token is not printable ASCII, so no HTTP header can carry it");
    Ok(token)
}

/// Keeps only the certificates, because the file may also hold a private key.
fn certificates(bytes: &[u8]) -> anyhow::Result<String> {
    let mut blocks = pem::parse_many(decode::text(bytes)?).unwrap_or_default();
    blocks.retain(|block| block.tag() == "CERTIFICATE");
    ensure!(!blocks.is_empty(), "it holds no PEM certificate");
    let unix = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    Ok(blocks.iter().map(|block| pem::encode_config(block, unix)).collect())
}
