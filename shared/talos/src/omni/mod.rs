//! Talos through Omni, which takes signed calls and forwards them over its tunnels to the machines.

mod key;
mod openpgp;
mod signer;

use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use reconciler_model::{Failure, Machine, Node, Step};
use tokio::time::Instant;
use tonic::body::Body;
use tower::ServiceExt;

pub use self::key::{OmniKey, OmniKeyError};
pub(crate) use self::signer::{ForOmniItself, Signer};
use crate::client::Channel;
use crate::{EndpointError, ReadError, Talos};

/// The type of Omni's resource for a machine. Its ID is the machine's UUID.
pub(crate) const MACHINE_STATUS: &str = "MachineStatuses.omni.sidero.dev";

impl Talos {
    /// Whether calls go through Omni. They then need [`Talos::set_omni_key`].
    pub fn is_omni(&self) -> bool {
        self.config.omni.is_some()
    }

    /// Signs later calls to Omni with `key`.
    pub fn set_omni_key(&self, key: Arc<OmniKey>) {
        if let Some(signer) = &self.config.omni {
            *signer.key.lock() = Some(key);
        }
    }

    /// The key that signs calls to Omni.
    pub fn omni_key(&self) -> Option<Arc<OmniKey>> {
        self.config.omni.as_ref()?.key.lock().clone()
    }

    /// The time on Omni's clock, if it tells. Its gRPC replies have no date, but its web pages do.
    pub async fn omni_time(&self, deadline: Instant) -> Result<Option<Timestamp>, ReadError> {
        let ask = async |Channel { transport, settings }| {
            let mut request = http::Request::new(Body::empty());
            *request.method_mut() = http::Method::HEAD;
            let response = transport.oneshot(request).await;
            let response = response.map_err(|error| {
                ReadError::Endpoint(settings.endpoint.clone(), EndpointError::classify(error))
            })?;
            let date = response.headers().get(http::header::DATE);
            Ok(date.and_then(|date| DateTimeParser::new().parse_timestamp(date).ok()))
        };
        self.call(ask, deadline).await
    }
}

/// The names by which Omni may know the machine of `node`. Addresses are not used, because Omni
/// resolves only one of them.
///
/// The UUID serves if the kubelet overrides its name, or if Omni has yet to learn the name.
pub(crate) fn names(node: &Node) -> impl Iterator<Item = String> {
    let uuid = node.status.node_info.system_uuid.to_lowercase();
    let is_uuid = uuid.len() == 36 && uuid.chars().all(|c| c == '-' || c.is_ascii_hexdigit());
    [node.name().to_owned()].into_iter().chain(is_uuid.then_some(uuid))
}

/// Checks that `machine` has one of the Node's `addresses`. A new machine can reuse a name, and
/// until Omni notices, the earlier machine answers. The Node would then get the earlier machine's
/// providerID permanently.
pub(crate) fn check_address(machine: &Machine, addresses: &[IpAddr]) -> Result<(), Failure> {
    if machine.addresses.iter().any(|own| addresses.contains(&own.ip())) {
        return Ok(());
    }
    Err(Failure::transient(
        Step::CheckIdentity,
        "the machine that Omni knows by this name has none of the Node's addresses",
        "remove the earlier machine of this name from the cluster, or delete the Node if it is \
         the one that is left over",
    ))
}
