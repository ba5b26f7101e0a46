//! What the subcommands are given: shared flags, and files that are checked before they are used.

use std::path::{Path, PathBuf};

use anyhow::{Context, Error, ensure};
use reconciler_host::args::label;
use reconciler_host::tokens_in;
use reconciler_model::text;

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
pub struct Hook {
    pub url: FunctionUrl,
    pub token: String,
    /// PEM. Without it, the API server trusts the public authorities.
    pub ca: Option<String>,
}

impl Hook {
    /// `plain_http` says what would go wrong without TLS.
    pub fn read(
        url: &str,
        token_file: &Path,
        ca_file: Option<&PathBuf>,
        plain_http: &str,
    ) -> anyhow::Result<Self> {
        let url = FunctionUrl::parse(url)?;
        ensure!(url.is_https(), "--url must start with https://: {plain_http}");
        let ca = ca_file.map(|path| read(path, certificates)).transpose()?;
        Ok(Self { url, token: read(token_file, first_token)?, ca })
    }
}

fn read(path: &Path, parse: fn(&[u8]) -> anyhow::Result<String>) -> anyhow::Result<String> {
    let parsed = || parse(&std::fs::read(path)?);
    parsed().with_context(|| format!("cannot use {}", path.display()))
}

fn first_token(bytes: &[u8]) -> anyhow::Result<String> {
    let token = tokens_in(bytes).map_err(Error::msg)?.swap_remove(0);
    let is_fit = token.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic());
    ensure!(is_fit, "its token is not printable ASCII, so no HTTP header can carry it");
    Ok(token)
}

/// The certificates alone, for the file may hold a private key as well.
fn certificates(bytes: &[u8]) -> anyhow::Result<String> {
    let mut blocks = pem::parse_many(text::decode(bytes).map_err(Error::msg)?).unwrap_or_default();
    blocks.retain(|block| block.tag() == "CERTIFICATE");
    ensure!(!blocks.is_empty(), "it holds no PEM certificate");
    let unix = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    Ok(blocks.iter().map(|block| pem::encode_config(block, unix)).collect())
}
