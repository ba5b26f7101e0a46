//! Why a machine could not be read.

use std::error::Error;
use std::net::IpAddr;

use reconciler_model::{Failure, Retry, Step, causes};
use tonic::{Code, Status};

/// How the cause of a [`ReadError::Endpoint`] starts when the endpoint was reached.
pub(crate) const REFUSED: &str = "it refuses our credentials";
const SILENT_MACHINE: &str =
    "check that the machine is up and that the control plane reaches its port 50000";

/// Why a call failed. The variant says whose fault it is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    /// The endpoint itself cannot be reached, or refuses our credentials.
    #[error("{0}")]
    Endpoint(String),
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

impl From<Status> for ReadError {
    fn from(status: Status) -> Self {
        // Only a status that tonic made from a transport error has a source.
        if let Some(source) = status.source() {
            return Self::Endpoint(causes(source));
        }
        let message = status.message().chars().take(300).collect::<String>().replace('\n', " ");
        match status.code() {
            Code::Unavailable => Self::Unavailable(message),
            Code::PermissionDenied => Self::Denied(message),
            // Talos itself never says this. What stands in front of it does.
            Code::Unauthenticated => Self::Endpoint(format!("{REFUSED}: {message}")),
            Code::DeadlineExceeded => Self::Timeout,
            code => Self::Other(format!("{code:?}: {message}")),
        }
    }
}

impl ReadError {
    /// Whether `failure` was made from [`ReadError::Unavailable`] or [`ReadError::Timeout`].
    /// A [`Failure`] has no field that could keep the variant.
    pub fn is_silence(failure: &Failure) -> bool {
        failure.remedy == SILENT_MACHINE
    }

    /// The error as the failure of reading the machine at `address`.
    pub fn at(&self, address: IpAddr) -> Failure {
        self.reading(&format!("the machine at {address}"))
    }

    /// The error as the failure of reading `what`.
    pub fn reading(&self, what: &str) -> Failure {
        let (retry, remedy) = match self {
            Self::Endpoint(_) => (
                Retry::Afresh,
                "check that the Talos endpoints can be reached from here, that their certificates \
                 name them (machine.certSANs), and that the talosconfig is this cluster's",
            ),
            Self::Denied(_) => (
                Retry::Never,
                "use control plane machines as endpoints, and a talosconfig with the role os:reader",
            ),
            Self::Other(_) => (Retry::Later, "see `talosctl logs apid` on the machine"),
            Self::Unavailable(_) | Self::Timeout => (Retry::Later, SILENT_MACHINE),
        };
        Failure::passing(Step::ReadMachine, format!("cannot read {what}: {self}"), remedy)
            .retried(retry)
    }
}
