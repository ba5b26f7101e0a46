//! HTTP responses. Each status code is chosen for how the triggers retry it.

use http::header::{ALLOW, CONTENT_TYPE, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};
use reconciler_events::Malformed;
use reconciler_model::Report;
use serde_json::{Value, json};

/// An HTTP response with its complete body.
pub type Reply = http::Response<String>;

pub(crate) fn with_type(status: StatusCode, content_type: &'static str, body: String) -> Reply {
    let mut reply = Reply::new(body);
    *reply.status_mut() = status;
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
}

pub(crate) fn json(status: StatusCode, body: &Value) -> Reply {
    with_type(status, "application/json", format!("{body}\n"))
}

/// An error response with a JSON body. It is also logged.
pub fn error(status: StatusCode, message: impl ToString) -> Reply {
    let mut reply = unlogged_error(status, message);
    reply.extensions_mut().insert(Logged);
    reply
}

pub(crate) fn unlogged_error(status: StatusCode, message: impl ToString) -> Reply {
    json(status, &json!({"error": message.to_string()}))
}

/// Marks a response that should be logged, because the request was refused before any work.
#[derive(Clone)]
pub(crate) struct Logged;

pub(crate) fn malformed(problem: Malformed) -> Reply {
    error(StatusCode::BAD_REQUEST, problem)
}

pub(crate) fn ok() -> Reply {
    json(StatusCode::OK, &json!({"status": "ok"}))
}

/// Asks the sender to retry. The status is 503, because Knative does not retry a 500. There is no
/// `Retry-After` header, because it makes the API server send each batch 55 times.
pub(crate) fn try_again(message: &str) -> Reply {
    unlogged_error(StatusCode::SERVICE_UNAVAILABLE, message)
}

/// [`try_again`], for a request that was not worked on at all.
pub(crate) fn unavailable(message: impl ToString) -> Reply {
    error(StatusCode::SERVICE_UNAVAILABLE, message)
}

pub(crate) fn unauthorized() -> Reply {
    let mut reply =
        error(StatusCode::UNAUTHORIZED, "send a valid token as `Authorization: Bearer TOKEN`");
    reply.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    reply
}

pub(crate) fn wrong_method(allowed: &'static str) -> Reply {
    let mut reply = unlogged_error(StatusCode::METHOD_NOT_ALLOWED, format!("use {allowed}"));
    reply.headers_mut().insert(ALLOW, HeaderValue::from_static(allowed));
    reply
}

/// The whole report, for a caller who has a token.
pub(crate) fn report(report: &Report) -> Reply {
    let status =
        if report.is_worth_retrying() { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK };
    json(status, &json!(report))
}

/// Says only whether to send the event again. It names no Node, because the caller may have no
/// token.
pub(crate) fn receipt(report: &Report) -> Reply {
    if report.is_worth_retrying() {
        try_again("some objects are not reconciled yet; send the request again")
    } else {
        ok()
    }
}
