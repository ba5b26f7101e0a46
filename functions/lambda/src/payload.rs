//! Identifies a payload's kind by a key that only that kind has. The payload is then parsed as that
//! kind alone, so that a parse error names the real problem.

use aws_lambda_events::sqs::{SqsEvent, SqsMessage};
use reconciler_events::{Malformed, call, ec2};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::gateway::Request;

const EXPECTED: &str = "expected an HTTP request from a Function URL, API Gateway or an ALB, \
    an SQS batch, an EventBridge event, {\"nodes\": [\"NAME\"]} or {\"all\": true}";

pub enum Payload {
    Http(Box<Request>),
    Queue(Vec<SqsMessage>),
    Schedule,
    /// The ID of an EC2 instance that an event reports as terminated.
    Termination(String),
    /// An EventBridge event of another type.
    Ignored,
    Call(reconciler_model::Request),
}

#[derive(Debug, thiserror::Error)]
pub enum PayloadError {
    #[error("{EXPECTED}: the payload is not a JSON object")]
    NotAnObject,
    #[error("{EXPECTED}: {0}")]
    Json(#[from] serde_json::Error),
    #[error("{EXPECTED}: the payload is none of these")]
    UnknownKind,
    /// The parser quotes a value that it refuses, which may be a header with a token. So we keep
    /// only its text, without the quotation.
    #[error("expected {expected}: {problem}")]
    Envelope { expected: &'static str, problem: String },
    #[error(transparent)]
    Event(#[from] Malformed),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Keys {
    request_context: Option<ContextKeys>,
    http_method: Option<IgnoredAny>,
    #[serde(rename = "Records")]
    records: Option<Vec<RecordKeys>>,
    #[serde(rename = "detail-type")]
    detail_type: Option<String>,
    nodes: Option<IgnoredAny>,
    all: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct ContextKeys {
    elb: Option<IgnoredAny>,
    http: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RecordKeys {
    event_source: Option<String>,
}

pub fn decode(bytes: &[u8]) -> Result<Payload, PayloadError> {
    let json = str::from_utf8(bytes.trim_ascii_start()).ok().filter(|json| json.starts_with('{'));
    let json = json.ok_or(PayloadError::NotAnObject)?;
    let keys: Keys = serde_json::from_str(json)?;
    let is_sqs = |record: &RecordKeys| record.event_source.as_deref() == Some("aws:sqs");
    let http = |request| Ok(Payload::Http(Box::new(request)));
    match keys {
        Keys { request_context: Some(ContextKeys { elb: Some(_), .. }), .. } => {
            http(Request::from_alb(parse("an ALB request", json)?))
        }
        Keys { request_context: Some(ContextKeys { http: Some(_), .. }), .. } => {
            http(Request::from_v2(parse("an HTTP request of version 2.0", json)?))
        }
        Keys { http_method: Some(_), .. } => {
            http(Request::from_v1(parse("an HTTP request of version 1.0", json)?))
        }
        Keys { records: Some(records), .. } if records.iter().all(is_sqs) => {
            Ok(Payload::Queue(parse::<SqsEvent>("an SQS batch", json)?.records))
        }
        Keys { detail_type: Some(kind), .. } if kind == ec2::DETAIL_TYPE => {
            let id = ec2::terminated_instance(json.as_bytes())?;
            Ok(id.map_or(Payload::Ignored, Payload::Termination))
        }
        Keys { detail_type: Some(kind), .. } => {
            Ok(if kind == "Scheduled Event" { Payload::Schedule } else { Payload::Ignored })
        }
        Keys { nodes: Some(_), .. } | Keys { all: Some(_), .. } => {
            Ok(Payload::Call(call::decode(json.as_bytes())?))
        }
        _ => Err(PayloadError::UnknownKind),
    }
}

fn parse<T: DeserializeOwned>(expected: &'static str, json: &str) -> Result<T, PayloadError> {
    serde_json::from_str(json).map_err(|error| {
        let text = error.to_string();
        let problem = match (text.split_once('"'), text.rsplit_once('"')) {
            (Some((before, _)), Some((_, after))) => format!("{before}...{after}"),
            _ => text,
        };
        PayloadError::Envelope { expected, problem }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_that_is_refused_is_not_quoted() {
        let json = r#"{"httpMethod": "POST", "headers": {"authorization": "Bearer s3cret\n"}}"#;
        let error = decode(json.as_bytes()).err().unwrap().to_string();
        assert!(error.contains("version 1.0") && !error.contains("s3cret"), "{error}");
    }

    #[test]
    fn no_payload_does_harm() {
        let samples = [
            r#"{"version": "2.0", "rawPath": "/live/audit", "headers": {"a": "b"}, "body": "e30=",
                "isBase64Encoded": true, "requestContext": {"stage": "live", "timeEpoch": 1,
                "http": {"method": "POST"}}}"#,
            r#"{"httpMethod": "POST", "path": "/live/", "multiValueHeaders": {"a": ["b"]},
                "requestContext": {"stage": "live", "path": "/live/", "httpMethod": "POST"}}"#,
            r#"{"httpMethod": "GET", "path": "/healthz", "headers": {"a": "b"}, "body": "",
                "isBase64Encoded": false, "requestContext": {"elb": {"targetGroupArn": "a"}}}"#,
            r#"{"Records": [{"eventSource": "aws:sqs", "messageId": "1", "body": "{}"}]}"#,
            r#"{"detail-type": "Scheduled Event"}"#,
            r#"{"detail-type": "EC2 Instance State-change Notification",
                "detail": {"instance-id": "i-0123abcd", "state": "terminated"}}"#,
            r#"{"nodes": ["a"], "dryRun": true}"#,
        ];
        for sample in samples {
            decode(sample.as_bytes()).unwrap();
        }
        test_fuzz::fuzz(&samples, |input| decode(input).is_ok());
    }
}
