//! Why a call failed, and what to do about it.

use std::error::Error;
use std::io;
use std::sync::Arc;

use jiff::Timestamp;
use reconciler_model::{Failure, FailureKind, Retry, Step, causes, find_cause};
use reconciler_proxy::TunnelError;
use rustls::CertificateError::{
    Expired, ExpiredContext, NotValidForName, NotValidForNameContext, NotValidYet,
    NotValidYetContext,
};
use rustls::Error::{AlertReceived, InvalidCertificate};
use tonic::{Code, Status};

use crate::{Endpoint, Talos};

/// Why a call failed. The variant says whose fault it is.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ReadError {
    #[error("endpoint {0}: {1}")]
    Endpoint(Endpoint, #[source] EndpointError),
    /// The endpoint is a worker, or our role may not read this.
    #[error("permission denied: {0}")]
    Denied(String),
    /// Any other error that Talos gives, or an answer that makes no sense.
    #[error("{0}")]
    Other(String),
    /// The endpoint cannot reach the machine.
    #[error("unavailable: {0}")]
    Unavailable(String),
    /// Neither an answer nor an error came.
    #[error("no answer in time")]
    Timeout,
}

type TransportError = Arc<dyn Error + Send + Sync>;

/// The endpoint itself cannot be reached, or refuses our credentials.
#[derive(Clone, Debug, thiserror::Error)]
pub enum EndpointError {
    #[error("{}", details(.0))]
    Connect(#[source] TransportError),
    #[error("no connection in time{}", proxy.as_ref().map_or(String::new(), |proxy| format!(" through {proxy}")))]
    Timeout { proxy: Option<String> },
    #[error("{}", details(.0))]
    Proxy(#[source] TransportError),
    /// The handshake failed.
    #[error(transparent)]
    Tls(rustls::Error),
    /// TLS failed after the handshake, which is how TLS 1.3 refuses a client certificate.
    #[error("{}", details(.0))]
    TlsAlert(#[source] TransportError),
    /// Talos never says this, but Omni or a proxy in front of an endpoint does.
    #[error("it refuses our credentials: {0}")]
    Unauthenticated(String),
}

/// The outermost error says only that the transport failed.
fn details(error: &TransportError) -> String {
    causes(error.source().unwrap_or(error))
}

impl EndpointError {
    pub(crate) fn classify(error: impl Error + Send + Sync + 'static) -> Self {
        if find_cause::<TunnelError>(&error).is_some() {
            Self::Proxy(Arc::new(error))
        } else if let Some(tls) = find_cause::<rustls::Error>(&error) {
            Self::Tls(tls.clone())
        } else if find_cause::<io::Error>(&error)
            .is_some_and(|io| io.kind() == io::ErrorKind::InvalidData)
        {
            // h2 keeps only the kind and the text of an I/O error.
            Self::TlsAlert(Arc::new(error))
        } else {
            Self::Connect(Arc::new(error))
        }
    }
}

/// Omni answers NotFound for an unknown machine, just as Talos does for a missing resource. Only
/// the message differs on the wire.
fn is_unknown_machine(status: &Status) -> bool {
    status.code() == Code::NotFound && status.message().starts_with("resolve nodes:")
}

/// Whether the machine was reached, and has no such resource.
pub(super) fn is_missing_resource(status: &Status) -> bool {
    status.code() == Code::NotFound && !is_unknown_machine(status)
}

impl ReadError {
    pub(super) fn from_status(status: Status, endpoint: &Endpoint) -> Self {
        // Only a status that tonic made from a transport error has a source.
        if status.source().is_some() {
            return Self::Endpoint(endpoint.clone(), EndpointError::classify(status));
        }
        let message = status.message().chars().take(300).collect::<String>().replace('\n', " ");
        match status.code() {
            Code::Unavailable => Self::Unavailable(message),
            Code::PermissionDenied => Self::Denied(message),
            Code::Unauthenticated => {
                Self::Endpoint(endpoint.clone(), EndpointError::Unauthenticated(message))
            }
            _ if is_unknown_machine(&status) => {
                Self::Unavailable(format!("Omni knows no such machine ({message})"))
            }
            Code::DeadlineExceeded => Self::Timeout,
            code => Self::Other(format!("{code:?}: {message}")),
        }
    }

    /// Whether the endpoint, or the machine that the call was for, did not answer.
    pub(crate) fn is_unanswered(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::Timeout)
    }

    pub(crate) fn to_failure(&self, what: &str, remedy: &str) -> Failure {
        let retry = match self {
            Self::Endpoint(..) => Retry::ReloadCredentials,
            Self::Denied(_) => Retry::Never,
            Self::Other(_) | Self::Unavailable(_) | Self::Timeout => Retry::Later,
        };
        Failure::transient(Step::ReadMachine, format!("cannot read {what}: {self}"), remedy)
            .retried(retry)
    }
}

impl Talos {
    /// `error` as the failure of reading `what` from an endpoint, which may be Omni.
    pub fn failure(&self, error: &ReadError, what: &str) -> Failure {
        if self.is_omni() {
            return error.to_failure(&format!("{what} through Omni"), omni_remedy(error));
        }
        error.to_failure(what, self.remedy(error))
    }

    /// `error` as the failure of reading `what` from a Node's machine.
    pub fn machine_failure(&self, error: &ReadError, what: &str) -> Failure {
        let mut failure = self.failure(error, what);
        if error.is_unanswered() {
            failure.kind = FailureKind::MachineUnreachable;
            if !self.is_omni() {
                failure.remedy =
                    "check that the machine is up and that the control plane reaches its port 50000".into();
            }
        }
        failure
    }

    pub(crate) fn remedy(&self, error: &ReadError) -> &'static str {
        const CLOCKS: &str = "set the clocks right, here and on the machine";
        const UNREACHABLE: &str = "check that each of the Talos endpoints is up and that no firewall \
            closes its port to us, or take it out of the endpoints";
        let error = match error {
            ReadError::Endpoint(_, error) => error,
            ReadError::Denied(_) => {
                return "use control plane machines as endpoints, and a talosconfig with the role \
                        os:reader: `talosctl config new FILE --roles os:reader`";
            }
            ReadError::Other(_) => return "see `talosctl logs apid` on the machine",
            ReadError::Unavailable(_) | ReadError::Timeout => return UNREACHABLE,
        };
        match error {
            EndpointError::Unauthenticated(_) => {
                "correct the user and the password in the talosconfig's `auth.basic`"
            }
            EndpointError::Proxy(_) => {
                "check the proxy and its password, or name the endpoint in NO_PROXY"
            }
            EndpointError::Tls(InvalidCertificate(
                NotValidForName | NotValidForNameContext { .. },
            )) => "add this name or address to machine.certSANs, or use one that is there",
            EndpointError::Tls(InvalidCertificate(
                Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. },
            )) => CLOCKS,
            // The alert that our certificate is not valid yet is often lost.
            _ if Timestamp::now() < self.validity().start => CLOCKS,
            EndpointError::Tls(InvalidCertificate(_)) => {
                "the talosconfig is another cluster's, or older than its CA: make one with \
                 `talosctl config new FILE --roles os:reader`"
            }
            EndpointError::Tls(AlertReceived(_)) | EndpointError::TlsAlert(_) => {
                "if the machine's clock is right, the talosconfig is another cluster's, or older \
                 than its CA: make one with `talosctl config new FILE --roles os:reader`"
            }
            _ => UNREACHABLE,
        }
    }
}

fn omni_remedy(error: &ReadError) -> &'static str {
    match error {
        ReadError::Endpoint(_, EndpointError::Unauthenticated(_)) => {
            "Omni does not say why: if `talos-reconciler doctor` finds the key and the clock in \
                 order, the key was removed or is another Omni's (`omnictl serviceaccount list`)"
        }
        ReadError::Endpoint(..) => {
            "check that Omni can be reached from here, and that the system or the talosconfig's \
                 `ca` trusts its certificate"
        }
        ReadError::Denied(_) => "give the Omni service account the role Reader on this cluster",
        ReadError::Other(_) => "see Omni's log, and `talosctl logs apid`",
        ReadError::Unavailable(_) | ReadError::Timeout => {
            "check in Omni that the machine is connected, and is in the cluster that the \
                 talosconfig names; a new machine can be unknown for a moment"
        }
    }
}
