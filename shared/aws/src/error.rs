//! Why a call to AWS failed. Each message is complete without its source, and quotes no secret.

use std::sync::Arc;
use std::time::Duration;

use reconciler_model::causes;
use reqwest::StatusCode;

/// The codes with which EC2, SQS and Secrets Manager ask a caller to slow down.
const THROTTLING_CODES: [&str; 5] = [
    "KmsThrottled",
    "RequestLimitExceeded",
    "RequestThrottled",
    "Throttling",
    "ThrottlingException",
];
const MAX_MESSAGE_CHARS: usize = 500;

/// It is `Clone` so that concurrent calls can share one failed search for credentials.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0} is not set")]
    VariableNotSet(&'static str),
    #[error("{0:?} is not a region")]
    InvalidRegion(String),
    #[error("the endpoint that is configured for {service} is not a URL: {source}")]
    InvalidEndpoint { service: &'static str, source: url::ParseError },
    /// This and the next two keep only redacted text, because the SDK's error may quote a key.
    #[error(
        "there are no AWS credentials; set AWS_PROFILE or AWS_ACCESS_KEY_ID, or run with a role: {0}"
    )]
    NoCredentials(String),
    #[error("cannot get AWS credentials: {0}")]
    LoadCredentials(String),
    #[error("cannot get AWS credentials; sign in with `aws sso login`: {0}")]
    SsoCredentials(String),
    #[error("the AWS credentials did not arrive within {0:?}")]
    CredentialsTimeout(Duration),
    #[error(
        "a profile made by `aws login` cannot be read directly; use a second profile with \
         `credential_process = aws configure export-credentials --profile NAME`"
    )]
    LoginProfile,
    #[error("cannot make an HTTP client: {}", causes(.0))]
    HttpClient(#[source] Arc<reqwest::Error>),
    #[error("cannot sign the request: {}", causes(.0))]
    Sign(#[source] Arc<dyn std::error::Error + Send + Sync>),
    #[error("{service} at {host}: {source}")]
    Call { service: &'static str, host: String, source: CallError },
    #[error("it has no value")]
    EmptySecret,
}

impl Error {
    /// Whether the same call may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Call { source, .. } if source.is_transient())
    }
}

/// Why a request that was sent gave no result.
#[derive(Clone, Debug, thiserror::Error)]
pub enum CallError {
    #[error("{}", causes(.0))]
    Unreachable(#[source] Arc<reqwest::Error>),
    #[error("{}", describe_refusal(*.status, .code, .message))]
    Refused { status: StatusCode, code: String, message: String },
    /// The parser's error is omitted, as it could quote a secret.
    #[error("the answer makes no sense")]
    Malformed,
}

impl CallError {
    pub(crate) fn refused(status: StatusCode, code: &str, message: &str) -> Self {
        // After its first line, a signature error quotes the request's session token.
        let first_line = message.lines().next().unwrap_or_default();
        let message = first_line.chars().take(MAX_MESSAGE_CHARS).collect();
        Self::Refused { status, code: code.chars().take(MAX_MESSAGE_CHARS).collect(), message }
    }

    pub(crate) fn is_transient(&self) -> bool {
        match self {
            Self::Unreachable(_) => true,
            Self::Refused { status, code, .. } => {
                status.is_server_error() || THROTTLING_CODES.contains(&code.as_str())
            }
            Self::Malformed => false,
        }
    }
}

impl From<reqwest::Error> for CallError {
    fn from(error: reqwest::Error) -> Self {
        Self::Unreachable(error.without_url().into())
    }
}

fn describe_refusal(status: StatusCode, code: &str, message: &str) -> String {
    let advice = match code {
        "ExpiredToken" | "ExpiredTokenException" => " (keys in variables cannot be renewed)",
        _ => "",
    };
    format!("answered {} {code} {message}{advice}", status.as_u16()).trim_end().to_owned()
}
