//! Checks a remote function, which has its own credentials and its own network path to the cluster.

use std::time::Duration;

use anyhow::anyhow;
use http::StatusCode;
use reconciler_host::File;
use reconciler_model::names::quoted;
use reconciler_model::{causes, find_cause};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::finding::Finding;
use crate::function_url::FunctionUrl;
use crate::relay::{Answer, FunctionClient};

const HEALTH: &str = "function";
const TOKEN: &str = "function-token";
const DRY_RUN: &str = "function-dry-run";
/// The Node name for the dry run when no real Node is known.
const NO_NODE: &str = "doctor.invalid";

pub struct Remote {
    pub url: FunctionUrl,
    pub token_file: Option<File>,
    pub ca_file: Option<File>,
    pub limit: Duration,
}

impl Remote {
    /// `sample` is a Node that the function should be able to reconcile.
    pub async fn examine(&self, sample: Option<String>) -> Vec<Finding> {
        // Send the token only to a server whose health check looks like ours.
        if let Err(finding) = self.health().await {
            return vec![finding, Finding::skipped(TOKEN, "the function was not reached")];
        }
        let mut findings =
            vec![Finding::ok(HEALTH, format!("{} answers", self.url.route("/healthz")))];
        if self.token_file.is_none() {
            findings.push(Finding::skipped(TOKEN, "no --token-file was given"));
            return findings;
        }
        match self.dry_run(sample.as_deref().unwrap_or(NO_NODE)).await {
            Ok(result) => {
                findings.push(Finding::ok(TOKEN, "the function accepts it"));
                findings.push(match sample {
                    Some(node) => dry_run_finding(&node, &result),
                    None => Finding::skipped(DRY_RUN, "no Node is known to test it with"),
                });
            }
            Err(finding) => findings.push(finding),
        }
        findings
    }

    async fn health(&self) -> Result<(), Finding> {
        let answer = self.ask(HEALTH, "/healthz", None).await?;
        let remedy = match answer.status.as_u16() {
            200 if answer.json["status"] == "ok" => return Ok(()),
            401 | 403 => {
                "a gateway or proxy refused the request; a Lambda Function URL needs auth type NONE, \
                 and must allow everyone both lambda:InvokeFunctionUrl and lambda:InvokeFunction"
            }
            500.. => "see the function's log: it may be failing to start",
            _ => "give the function's own URL, without a route; redirects are not followed",
        };
        Err(Finding::failed(HEALTH, answer.to_string(), remedy))
    }

    /// The function's dry-run result for `node`. This route needs a token even if events need none.
    async fn dry_run(&self, node: &str) -> Result<Value, Finding> {
        let call = json!({"nodes": [node], "dryRun": true});
        let answer = self.ask(TOKEN, "/reconcile", Some(&call)).await?;
        if answer.json["results"].is_array() {
            return Ok(answer.json["results"][0].clone());
        }
        let remedy = match answer.status {
            StatusCode::UNAUTHORIZED => {
                "put one of the function's tokens first in --token-file; an admission token does not work here"
            }
            _ => "see the function's log",
        };
        Err(Finding::failed(TOKEN, answer.to_string(), remedy))
    }

    /// Sends `call` in a POST with the token. Without a `call`, sends a GET with no token.
    async fn ask(
        &self,
        check: &'static str,
        route: &str,
        call: Option<&Value>,
    ) -> Result<Answer, Finding> {
        let url = self.url.route(route);
        let token_file = call.and(self.token_file.clone());
        let function = FunctionClient::new(url.clone(), token_file, self.ca_file.clone()).await;
        let function = function.map_err(|failure| Finding::of(check, &failure))?;
        let answer =
            timeout(self.limit, function.request(call.map(|body| ("application/json", body))))
                .await;
        answer.unwrap_or_else(|_| Err(anyhow!("no answer in time"))).map_err(|cause| {
            let remedy = if let Some(rustls::Error::InvalidCertificate(_)) = find_cause(&*cause) {
                "give its CA certificate with --ca-file, and use a host name that its certificate lists"
            } else {
                "check that the URL is right and reachable from here, and see the function's log"
            };
            Finding::failed(check, format!("{url}: {}", causes(&*cause)), remedy)
        })
    }
}

/// Turns the dry run's result into a finding. It shows whether the function can reach Kubernetes
/// and Talos.
fn dry_run_finding(node: &str, result: &Value) -> Finding {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let outcome = text(&result["outcome"]);
    let error = &result["error"];
    match &*outcome {
        "" => Finding::failed(
            DRY_RUN,
            format!("the function had no result for {node}"),
            "see the function's log",
        ),
        "failed" => Finding::failed(
            DRY_RUN,
            format!("the function fails on {node}: {}", text(&error["cause"])),
            format!("where the function runs: {}", text(&error["remedy"])),
        ),
        "skipped" => Finding::warning(
            DRY_RUN,
            format!("the function skips {node}: {}", quoted(&text(&result["reason"]))),
            "give doctor the function's own --cloud-config and --controllers",
        ),
        _ => Finding::ok(DRY_RUN, format!("the function would leave {node} {outcome}")),
    }
}
