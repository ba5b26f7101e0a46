//! Why a call failed, and what to do about it.

use std::error::Error;
use std::net::IpAddr;
use std::sync::Arc;
use std::{io, iter};

use reconciler_model::{Failure, FailureKind, Retry, Step, causes};
use reconciler_proxy::TunnelError;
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
        let chain = || iter::successors(error.source(), |cause| (*cause).source());
        let io_errors = || chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
        if chain().any(|cause| cause.is::<TunnelError>()) {
            Self::Proxy(Arc::new(error))
        } else if let Some(tls) = io_errors().find_map(|io| io.get_ref()?.downcast_ref()) {
            Self::Tls(rustls::Error::clone(tls))
        } else if io_errors().any(|io| io.kind() == io::ErrorKind::InvalidData) {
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

    /// The error as the failure of reading the machine at `address`.
    pub fn at(&self, address: IpAddr) -> Failure {
        self.reading_machine(&format!("the machine at {address}"))
    }

    /// The error as the failure of reading `what` from an endpoint.
    pub fn reading(&self, what: &str) -> Failure {
        let remedy = match self {
            Self::Endpoint(..) => {
                "check that the Talos endpoints can be reached from here, that their certificates \
                 name them (machine.certSANs), and that the talosconfig is this cluster's"
            }
            Self::Denied(_) => {
                "use control plane machines as endpoints, and a talosconfig with the role os:reader"
            }
            Self::Other(_) => "see `talosctl logs apid` on the machine",
            Self::Unavailable(_) | Self::Timeout => "check the Talos endpoints",
        };
        self.to_failure(what, remedy)
    }

    fn reading_machine(&self, what: &str) -> Failure {
        if !self.is_unanswered() {
            return self.reading(what);
        }
        let remedy =
            "check that the machine is up and that the control plane reaches its port 50000";
        Failure { kind: FailureKind::MachineUnreachable, ..self.to_failure(what, remedy) }
    }

    fn reading_through_omni(&self, what: &str) -> Failure {
        let remedy = match self {
            Self::Endpoint(_, EndpointError::Unauthenticated(_)) => {
                "Omni does not say why: if `talos-reconciler doctor` finds the key and the clock in \
                 order, the key was removed or is another Omni's (`omnictl serviceaccount list`)"
            }
            Self::Endpoint(..) => {
                "check that Omni can be reached from here, and that the system or the talosconfig's \
                 `ca` trusts its certificate"
            }
            Self::Denied(_) => "give the Omni service account the role Reader on this cluster",
            Self::Other(_) => "see Omni's log, and `talosctl logs apid`",
            Self::Unavailable(_) | Self::Timeout => {
                "check in Omni that the machine is connected, and is in the cluster that the \
                 talosconfig names; a new machine can be unknown for a moment"
            }
        };
        self.to_failure(&format!("{what} through Omni"), remedy)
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
        if self.is_omni() { error.reading_through_omni(what) } else { error.reading(what) }
    }

    /// `error` as the failure of reading `what` from a Node's machine.
    pub fn machine_failure(&self, error: &ReadError, what: &str) -> Failure {
        let direct = error.reading_machine(what);
        if self.is_omni() {
            return Failure { kind: direct.kind, ..error.reading_through_omni(what) };
        }
        direct
    }
}
