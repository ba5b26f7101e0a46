//! Makes the SDK use our HTTP client. The SDK's own client would enable more features of hyper.
//! They would also end up in the Lambda binary, because both binaries are built together.

use std::net::IpAddr;
use std::time::Duration;

use aws_smithy_runtime_api::client::http::{
    HttpClient, HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpConnector,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponents;
use reqwest::{Client, Url};

use crate::Error;
use crate::client::{TIMEOUT, http_client};

#[derive(Clone, Debug)]
pub(super) struct Http {
    usual: Client,
    /// For the endpoints of a container's or an instance's role, which no proxy can reach.
    direct: Client,
    timeout: Duration,
}

impl Http {
    pub(super) fn new() -> Result<Self, Error> {
        let direct = Client::builder().no_proxy().tls_certs_only([]).build();
        let direct = direct.map_err(|error| Error::HttpClient(error.into()))?;
        Ok(Self { usual: http_client()?, direct, timeout: TIMEOUT })
    }

    async fn send(self, request: HttpRequest) -> Result<HttpResponse, ConnectorError> {
        let request =
            request.try_into_http1x().map_err(|error| ConnectorError::user(error.into()))?;
        // None of these calls streams its body.
        let request = request.map(|body| body.bytes().unwrap_or_default().to_vec());
        let mut request = reqwest::Request::try_from(request).map_err(failed)?;
        *request.timeout_mut() = Some(self.timeout);
        let client = if is_local(request.url()) { self.direct } else { self.usual };
        let response = client.execute(request).await.map_err(failed)?;
        let status = response.status().into();
        let headers = response.headers().clone().try_into();
        let mut answer = HttpResponse::new(status, response.bytes().await.map_err(failed)?.into());
        *answer.headers_mut() = headers.map_err(|error| ConnectorError::io(Box::new(error)))?;
        Ok(answer)
    }
}

impl HttpClient for Http {
    fn http_connector(
        &self,
        settings: &HttpConnectorSettings,
        _: &RuntimeComponents,
    ) -> SharedHttpConnector {
        // The SDK sets a shorter timeout only for instance metadata, which may not exist here.
        let timeout = settings.read_timeout().unwrap_or(TIMEOUT);
        SharedHttpConnector::new(Self { timeout, ..self.clone() })
    }
}

impl HttpConnector for Http {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        HttpConnectorFuture::new(self.clone().send(request))
    }
}

fn is_local(url: &Url) -> bool {
    let host = url.host_str().filter(|_| url.scheme() == "http").unwrap_or_default();
    match host.trim_matches(['[', ']']).parse() {
        Ok(IpAddr::V4(ip)) => ip.is_loopback() || ip.is_link_local(),
        Ok(IpAddr::V6(ip)) => ip.is_loopback() || ip.is_unique_local(),
        Err(_) => false,
    }
}

fn failed(error: reqwest::Error) -> ConnectorError {
    let kind = if error.is_timeout() { ConnectorError::timeout } else { ConnectorError::io };
    kind(error.into())
}
