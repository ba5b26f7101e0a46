//! What the triggers send, made to order.

use std::process::Command;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Method;
use serde_json::{Value, json};
use test_bed::{Process, Reply, Server, function_url_event, programs};

pub const PING: &str = "dev.knative.sources.ping";

/// The data of an ApiServerSource in Reference mode.
pub fn reference(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Node", "name": name})
}

/// A structured CloudEvent.
pub fn cloud_event(kind: &str, data: &Value) -> Value {
    json!({"specversion": "1.0", "id": "1", "source": "/test", "type": kind, "data": data})
}

/// An ApiServerSource's event, such as `ref.add`.
pub fn change(change: &str, data: &Value) -> Value {
    cloud_event(&format!("dev.knative.apiserver.{change}"), data)
}

/// Posts one structured event, or a list of them as a batch.
pub async fn post_event(server: &Server, event: &Value) -> Result<Reply> {
    let form = if event.is_array() { "cloudevents-batch" } else { "cloudevents" };
    let request = server.request(Method::POST, "/").bearer_auth(&server.token);
    Reply::to(request.header("content-type", format!("application/{form}+json")).json(event)).await
}

/// Posts an event as the official SDK encodes it in `form`: `binary` or `structured`.
pub async fn post_by_sdk(server: &Server, form: &str, kind: &str, data: &Value) -> Result<Reply> {
    let mut command = Command::new(programs::python().await?);
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../bed/python/make_event.py"));
    command.args([form, kind, &data.to_string()]);
    let made = Process::spawn(&command)?.wait().await?.exited(0)?.json()?;
    let mut request = server.request(Method::POST, "/").bearer_auth(&server.token);
    for (name, value) in made["headers"].as_object().context("no headers")? {
        request = request.header(name, value.as_str().context("an odd header")?);
    }
    Reply::to(request.body(made["body"].as_str().context("no body")?.to_owned())).await
}

/// The relay's event for these Nodes.
pub fn hint(nodes: &[impl AsRef<str>]) -> Value {
    let nodes = Vec::from_iter(nodes.iter().map(AsRef::as_ref));
    cloud_event("talos-reconciler.hint.v1", &json!({"nodes": nodes}))
}

/// The review of a Node's creation, with a uid that no stored Node has.
pub fn review(name: &str) -> Value {
    review_of(&json!({"kind": "Node", "metadata": {"name": name, "uid": "the-node"}}))
}

/// The review of the creation of this Node or certificate request.
pub fn review_of(object: &Value) -> Value {
    let (group, resource) = match object["kind"].as_str() {
        Some("Node") => ("", "nodes"),
        _ => ("certificates.k8s.io", "certificatesigningrequests"),
    };
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
        "uid": "the-review",
        "resource": {"group": group, "version": "v1", "resource": resource},
        "operation": "CREATE",
        "object": object,
        "dryRun": false,
    }})
}

/// Expects the answer that allows a [`review`].
#[track_caller]
pub fn assert_allows(body: &str) {
    let response = json!({"uid": "the-review", "allowed": true});
    let expected = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
    assert_eq!(serde_json::from_str::<Value>(body).ok(), Some(expected), "{body}");
}

/// An SQS batch. Each message's id is its position.
pub fn sqs(bodies: &[impl ToString]) -> Value {
    let records = bodies.iter().enumerate().map(|(id, body)| {
        json!({
            "messageId": id.to_string(),
            "receiptHandle": "AQEB",
            "body": body.to_string(),
            "attributes": {"ApproximateReceiveCount": "1"},
            "messageAttributes": {},
            "eventSource": "aws:sqs",
            "eventSourceARN": "arn:aws:sqs:eu-west-1:123456789012:hints",
        })
    });
    json!({"Records": Vec::from_iter(records)})
}

/// An event from EventBridge.
pub fn event_bridge(kind: &str) -> Value {
    json!({"version": "0", "id": "1", "detail-type": kind, "source": "aws.events", "detail": {}})
}

/// A POST through a Function URL.
pub fn function_url(path: &str, token: &str, body: &Value) -> Result<Value> {
    let request = http::Request::post(path).header("authorization", format!("Bearer {token}"));
    Ok(function_url_event(&request.body(body.to_string())?))
}

/// A POST through an HTTP API's stage `prod`, with version 2.0 of the payload.
pub fn http_api(path: &str, token: &str, body: &Value) -> Result<Value> {
    let mut event = function_url(&format!("/prod{path}"), token, body)?;
    event["requestContext"]["stage"] = "prod".into();
    (event["body"], event["isBase64Encoded"]) = (body.to_string().into(), false.into());
    Ok(event)
}

/// A POST through a REST API's stage `prod`.
pub fn rest_api(path: &str, token: &str, body: &Value) -> Value {
    json!({
        "resource": "/{proxy+}",
        "path": path,
        "httpMethod": "POST",
        "headers": {"Authorization": format!("Bearer {token}")},
        "multiValueHeaders": {"Authorization": [format!("Bearer {token}")]},
        "queryStringParameters": null,
        "multiValueQueryStringParameters": null,
        "stageVariables": null,
        "requestContext": {"httpMethod": "POST", "stage": "prod", "path": format!("/prod{path}")},
        "body": body.to_string(),
        "isBase64Encoded": false,
    })
}

/// A POST through a load balancer, whose target group has multi-value headers on or off.
pub fn alb(is_multi_value: bool, path: &str, token: &str, body: &Value) -> Value {
    let mut event = json!({
        "requestContext": {"elb": {"targetGroupArn": "arn:aws:elasticloadbalancing:::targetgroup/a"}},
        "httpMethod": "POST",
        "path": path,
        "body": BASE64_STANDARD.encode(body.to_string()),
        "isBase64Encoded": true,
    });
    let bearer = format!("Bearer {token}");
    if is_multi_value {
        event["multiValueHeaders"] = json!({"authorization": [bearer]});
    } else {
        event["headers"] = json!({"authorization": bearer});
    }
    event
}
