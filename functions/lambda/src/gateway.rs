//! Unwraps the HTTP requests of Function URLs, API Gateway and load balancers.

use aws_lambda_events::alb::AlbTargetGroupRequest;
use aws_lambda_events::apigw::{ApiGatewayProxyRequest, ApiGatewayV2httpRequest};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode};
use http_body_util::Full;
use reconciler_host::reply::{self, Reply};
use reconciler_host::{Router, respond};
use serde_json::{Map, Value, json};
use tokio::time::Instant;

/// An HTTP request from any of these senders.
pub struct Request {
    sender: Sender,
    method: Method,
    path: String,
    headers: HeaderMap,
    body: Option<String>,
    is_base64: bool,
}

/// Each sender expects a different response format.
#[derive(Clone, Copy)]
enum Sender {
    V1,
    V2,
    /// A load balancer expects multi-value headers in the response only if it sent them.
    Alb {
        is_multi_value: bool,
    },
}

impl Request {
    pub fn from_v1(event: ApiGatewayProxyRequest) -> Self {
        let context = event.request_context;
        let path = event.path.unwrap_or_default();
        // A REST API has already removed the stage from `path`, which then differs from the path in
        // the request context.
        let stage = context.stage.filter(|_| context.path.is_none_or(|whole| whole == path));
        Self {
            sender: Sender::V1,
            method: event.http_method,
            path: without_stage(&path, stage.as_deref()).to_owned(),
            headers: merged(event.headers, event.multi_value_headers),
            body: event.body,
            is_base64: event.is_base64_encoded,
        }
    }

    pub fn from_v2(event: ApiGatewayV2httpRequest) -> Self {
        let context = event.request_context;
        let path = event.raw_path.unwrap_or_default();
        Self {
            sender: Sender::V2,
            method: context.http.method,
            path: without_stage(&path, context.stage.as_deref()).to_owned(),
            headers: event.headers,
            body: event.body,
            is_base64: event.is_base64_encoded,
        }
    }

    pub fn from_alb(event: AlbTargetGroupRequest) -> Self {
        Self {
            sender: Sender::Alb { is_multi_value: !event.multi_value_headers.is_empty() },
            method: event.http_method,
            path: event.path.unwrap_or_default(),
            headers: merged(event.headers, event.multi_value_headers),
            body: event.body,
            is_base64: event.is_base64_encoded,
        }
    }

    /// The answer of `routes`, in the form that the sender reads.
    pub async fn answer(self, routes: &Router, deadline: Instant) -> Value {
        let sender = self.sender;
        sender.wrap(match self.unwrapped() {
            Ok(request) => respond(routes, request, deadline).await,
            Err(problem) => reply::error(StatusCode::BAD_REQUEST, problem),
        })
    }

    fn unwrapped(self) -> Result<http::Request<Full<Bytes>>, &'static str> {
        let mut body = self.body.unwrap_or_default().into_bytes();
        if self.is_base64 {
            body = BASE64_STANDARD.decode(body).map_err(|_| "the body is not base64")?;
        }
        let mut request = http::Request::new(Full::from(body));
        let path = if self.path.is_empty() { "/" } else { &self.path };
        *request.uri_mut() = path.parse().map_err(|_| "the path is not valid")?;
        *request.method_mut() = self.method;
        *request.headers_mut() = self.headers;
        Ok(request)
    }
}

impl Sender {
    fn wrap(self, reply: Reply) -> Value {
        let (head, body) = reply.into_parts();
        let is_multi_value = matches!(self, Self::Alb { is_multi_value: true });
        let headers = head.headers.iter().map(|(name, value)| {
            let value = json!(value.to_str().unwrap_or_default());
            (name.to_string(), if is_multi_value { json!([value]) } else { value })
        });
        let mut answer =
            json!({"statusCode": head.status.as_u16(), "body": body, "isBase64Encoded": false});
        answer[if is_multi_value { "multiValueHeaders" } else { "headers" }] =
            Map::from_iter(headers).into();
        match self {
            Self::V1 => answer["multiValueHeaders"] = json!({}),
            Self::V2 => answer["cookies"] = json!([]),
            Self::Alb { .. } => answer["statusDescription"] = head.status.to_string().into(),
        }
        answer
    }
}

fn merged(mut single: HeaderMap, multi: HeaderMap) -> HeaderMap {
    single.extend(multi);
    single
}

fn without_stage<'a>(path: &'a str, stage: Option<&str>) -> &'a str {
    let rest = stage.and_then(|stage| path.strip_prefix('/')?.strip_prefix(stage));
    rest.filter(|rest| rest.is_empty() || rest.starts_with('/')).unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_first_segment_is_a_stage() {
        for (path, stage, rest) in [
            ("/prod/audit", "prod", "/audit"),
            ("/prod", "prod", ""),
            ("/audit", "a", "/audit"),
            ("/audit", "$default", "/audit"),
        ] {
            assert_eq!(without_stage(path, Some(stage)), rest);
        }
    }
}
