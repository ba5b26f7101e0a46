//! Signed calls to AWS.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use reqwest::redirect::Policy;
use reqwest::{Client, RequestBuilder, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use crate::credentials::{Config, Environment, Provider};
use crate::endpoint::{Service, Target};
use crate::{CallError, Error};

/// The timeout for each of two attempts. Both fit in the 10 s that Lambda allows for startup.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(3);

/// A source of credentials, and a client that signs with them.
pub struct Aws {
    provider: Box<dyn Provider>,
    /// Made at the first call, because reading the system's certificates takes time.
    http: OnceLock<Result<Client, Error>>,
}

impl Aws {
    /// A client with the keys that Lambda, or the user, has put in the environment.
    pub fn from_env() -> Self {
        Self::new(Environment)
    }

    /// Fails if the environment has no keys.
    pub fn check_env() -> Result<(), Error> {
        Environment::credentials().map(drop)
    }

    pub(crate) fn new(provider: impl Provider + 'static) -> Self {
        Self { provider: Box::new(provider), http: OnceLock::new() }
    }

    /// The credentials and the endpoint for a call about `target`.
    pub(crate) async fn prepare(&self, target: &Target<'_>) -> Result<(Config, Url), Error> {
        let config = self.provider.load(target).await?;
        let url = config.endpoint.resolve(target)?;
        Ok((config, url))
    }

    /// Calls `operation` in AWS's JSON protocol.
    pub(crate) async fn call<T: DeserializeOwned>(
        &self,
        target: &Target<'_>,
        operation: &str,
        input: &Value,
    ) -> Result<T, Error> {
        self.post(target, Some(operation), &input.to_string(), decode_json).await
    }

    /// Sends `body` and decodes the answer. A transient failure is retried once.
    pub(crate) async fn post<T>(
        &self,
        target: &Target<'_>,
        operation: Option<&str>,
        body: &str,
        decode: impl Fn(StatusCode, &str) -> Result<T, CallError>,
    ) -> Result<T, Error> {
        let (config, url) = self.prepare(target).await?;
        let attempt = || async {
            let request = self.signed(&config, target.service, &url, operation, body)?;
            let answer = send(request, config.credentials.session_token()).await;
            answer.and_then(|(status, text)| decode(status, &text)).map_err(|source| {
                if !source.is_transient() {
                    self.provider.invalidate();
                }
                Error::Call { service: target.service.name, host: url.authority().into(), source }
            })
        };
        match attempt().await {
            Err(error) if error.is_transient() => attempt().await,
            answer => answer,
        }
    }

    fn signed(
        &self,
        config: &Config,
        service: &Service,
        url: &Url,
        operation: Option<&str>,
        body: &str,
    ) -> Result<RequestBuilder, Error> {
        let identity = config.credentials.clone().into();
        let params = SigningParams::builder()
            .identity(&identity)
            .region(&config.endpoint.region)
            .name(service.name)
            .time(SystemTime::now())
            .settings(SigningSettings::default())
            .build()
            .map_err(|error| Error::Sign(Arc::new(error)))?;
        let operation = operation.map(|operation| ("x-amz-target", operation));
        let headers = [("content-type", service.content_type)].into_iter().chain(operation);
        let signable = SignableBody::Bytes(body.as_bytes());
        let signature = SignableRequest::new("POST", url.as_str(), headers.clone(), signable)
            .and_then(|request| sign(request, &params.into()))
            .map_err(|error| Error::Sign(Arc::new(error)))?;
        let http = self.http.get_or_init(http_client).clone()?;
        let request = http.post(url.clone()).body(body.to_owned());
        let headers = headers.chain(signature.output().headers());
        Ok(headers.fold(request, |request, (name, value)| request.header(name, value)))
    }
}

pub(crate) fn http_client() -> Result<Client, Error> {
    // Connections are not pooled. Calls are rare, and a call would hang on a connection that died
    // while Lambda froze the function.
    let builder =
        || Client::builder().pool_max_idle_per_host(0).redirect(Policy::none()).timeout(TIMEOUT);
    // Without the system's certificates, an endpoint with plain http can still be reached.
    let client = builder().build().or_else(|_| builder().tls_certs_only([]).build());
    client.map_err(|error| Error::HttpClient(error.into()))
}

async fn send(
    request: RequestBuilder,
    session_token: Option<&str>,
) -> Result<(StatusCode, String), CallError> {
    let response = request.send().await?;
    let status = response.status();
    let text = response.text().await?;
    // A refusal may quote the request's headers.
    match session_token {
        Some(token) if !status.is_success() => Ok((status, text.replace(token, "..."))),
        _ => Ok((status, text)),
    }
}

fn decode_json<T: DeserializeOwned>(status: StatusCode, body: &str) -> Result<T, CallError> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Refusal {
        #[serde(rename = "__type")]
        kind: String,
        #[serde(alias = "Message")]
        message: String,
    }
    if status.is_success() {
        // An operation that has no output, such as `DeleteMessage`, answers with an empty body.
        let body = if body.is_empty() { "{}" } else { body };
        return serde_json::from_str(body).map_err(|_| CallError::Malformed);
    }
    let Refusal { kind, message } = serde_json::from_str(body).unwrap_or_default();
    // The protocol allows a namespace before the code and a URL after it: `NAMESPACE#CODE:URL`.
    let code = kind.split(':').next().and_then(|name| name.rsplit('#').next());
    Err(CallError::refused(status, code.unwrap_or_default(), &message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn throttling_is_tried_again_and_a_missing_right_is_not() {
        let refusal = |kind| {
            let body = format!(r#"{{"__type": "com.amazonaws#{kind}", "Message": "no"}}"#);
            decode_json::<Value>(StatusCode::BAD_REQUEST, &body).unwrap_err()
        };
        assert!(refusal("ThrottlingException").is_transient());
        assert!(refusal("RequestThrottled:http://example.com/#a").is_transient());
        assert!(!refusal("AccessDenied").is_transient());
        assert_eq!(refusal("AccessDenied").to_string(), "answered 400 AccessDenied no");
    }
}
