//! What the endpoints say about themselves and about their cluster.

use std::collections::BTreeMap;

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use jiff::Timestamp;
use prost::Message;
use reconciler_model::{Failure, Network, Step};
use rustls::CertificateError::{
    Expired, ExpiredContext, NotValidForName, NotValidForNameContext, NotValidYet,
    NotValidYetContext,
};
use rustls::Error::{AlertReceived, InvalidCertificate};
use talos_proto::specs::{
    ArgValues, ClusterInfo, ControllerManagerConfig, KubePrismEndpoints, Nodename,
};
use tokio::time::Instant;

use super::if_known;
use super::machine::ranges;
use crate::client::{Channel, EndpointClient, READ_TIMEOUT};
use crate::{Endpoint, EndpointError, ReadError, Talos};

const UNREACHABLE: &str = "check that the machine is up and that no firewall closes this port to \
                           us, or take it out of the endpoints";

impl Talos {
    /// The cluster's ID. From Talos 1.14, a cluster without discovery has none.
    pub async fn cluster_id(&self, deadline: Instant) -> Result<Option<String>, ReadError> {
        let info = self.get::<ClusterInfo>(None, deadline).await?;
        Ok(info.map(|info| info.cluster_id).filter(|id| !id.is_empty()))
    }

    /// What the control plane says about the cluster's network.
    pub async fn network(&self, deadline: Instant) -> Result<Network, ReadError> {
        match self.call(network, deadline).await {
            // No endpoint is a control plane machine. Omni always finds one.
            Err(ReadError::Denied(_)) if !self.is_omni() => Ok(Network::default()),
            result => result,
        }
    }

    /// Whether one of the endpoints is a control plane machine with this nodename.
    ///
    /// No call is forwarded, so only an endpoint can claim to be a control plane. The endpoints'
    /// lists of members cannot be trusted either, because each member writes its own entry.
    pub async fn is_control_plane(
        &self,
        nodename: &str,
        deadline: Instant,
    ) -> Result<bool, ReadError> {
        // Omni would forward the call to an arbitrary control plane. Also, the cluster's endpoint
        // then belongs to Omni, and not to a machine.
        if self.is_omni() {
            return Ok(false);
        }
        let deadline = deadline.min(Instant::now() + READ_TIMEOUT);
        let calls = self.endpoints.iter().map(|client| client.call(control_plane_name, deadline));
        let mut answers = FuturesUnordered::from_iter(calls);
        let mut result = Ok(false);
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(Some(name)) if name == nodename => return Ok(true),
                Ok(_) => {}
                Err(error) => result = Err(error),
            }
        }
        result
    }

    /// Every endpoint, with its Talos version or with why machines cannot be read through it. In
    /// normal use, failover hides a broken endpoint until all the others fail too.
    pub async fn check_endpoints(
        &self,
        deadline: Instant,
    ) -> Vec<(Endpoint, Result<String, Failure>)> {
        let deadline = deadline.min(Instant::now() + READ_TIMEOUT);
        let ask = async |client: &EndpointClient| {
            let answer = client.call(control_plane_version, deadline).await;
            (client.endpoint().clone(), self.judge(client.endpoint(), answer))
        };
        join_all(self.endpoints.iter().map(ask)).await
    }

    fn judge(
        &self,
        endpoint: &Endpoint,
        answer: Result<Option<String>, ReadError>,
    ) -> Result<String, Failure> {
        let failure = |cause, remedy| Failure::permanent(Step::ReadMachine, cause, remedy);
        let error = match answer {
            Ok(Some(version)) => return Ok(version),
            Ok(None) => {
                let cause = format!("endpoint {endpoint} is a worker, which forwards no request");
                return Err(failure(cause, "use only control plane machines as endpoints"));
            }
            Err(error) if self.is_omni() => return Err(self.failure(&error, "a control plane")),
            Err(error) => error,
        };
        let remedy = match &error {
            ReadError::Endpoint(_, cause) => {
                return Err(failure(error.to_string(), self.endpoint_remedy(cause)));
            }
            ReadError::Denied(_) => {
                "the certificate's role may not read: make a talosconfig with `talosctl config \
                 new FILE --roles os:reader`"
            }
            ReadError::Other(_) => "see `talosctl logs apid` on the machine",
            ReadError::Unavailable(_) | ReadError::Timeout => UNREACHABLE,
        };
        Err(failure(format!("endpoint {endpoint}: {error}"), remedy))
    }

    fn endpoint_remedy(&self, error: &EndpointError) -> &'static str {
        const CLOCKS: &str = "set the clocks right, here and on the machine";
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
            _ if Timestamp::now() < self.not_before() => CLOCKS,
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

/// The endpoint's Talos version, unless it is a worker.
async fn control_plane_version(channel: Channel) -> Result<Option<String>, ReadError> {
    let version = channel.clone().version().await?;
    Ok(channel.get::<ControllerManagerConfig>(None).await?.map(|_| version))
}

/// The endpoint's nodename, unless it is a worker.
async fn control_plane_name(channel: Channel) -> Result<Option<String>, ReadError> {
    let (manager, nodename) =
        tokio::join!(channel.get::<ControllerManagerConfig>(None), channel.get::<Nodename>(None));
    Ok(manager?.and(nodename?).map(|spec| spec.nodename))
}

async fn network(channel: Channel) -> Result<Network, ReadError> {
    let (manager, prism) = tokio::join!(
        channel.get::<ControllerManagerConfig>(None),
        channel.get::<KubePrismEndpoints>(None),
    );
    let manager = manager?.ok_or_else(|| ReadError::Denied("the endpoint is a worker".into()))?;
    let endpoints = if_known(prism)?.unwrap_or_default().endpoints;
    let mask_size = |bits: i32| u8::try_from(bits).ok().filter(|bits| *bits > 0);
    Ok(Network {
        pods: ranges(&manager.pod_cidrs),
        services: ranges(&manager.service_cidrs),
        endpoint_hosts: endpoints.into_iter().map(|endpoint| endpoint.host).collect(),
        mask_size_ipv4: mask_size(manager.node_cidr_mask_size_ipv4),
        mask_size_ipv6: mask_size(manager.node_cidr_mask_size_ipv6),
        extra_args: extra_args(manager),
    })
}

/// `controllerManager.extraArgs`, whichever way this version of Talos encodes them.
fn extra_args(manager: ControllerManagerConfig) -> BTreeMap<String, Vec<String>> {
    let old = manager.old_extra_args.into_iter().map(|(name, bytes)| {
        // An encoded `ArgValues` starts with the byte of a line feed, and no useful text does.
        let list = ArgValues::decode(&*bytes).ok().filter(|_| bytes.starts_with(b"\n"));
        let text = || vec![String::from_utf8_lossy(&bytes).into_owned()];
        (name, list.map_or_else(text, |list| list.values))
    });
    let new = manager.extra_args.into_iter().map(|(name, list)| (name, list.values));
    // kube-controller-manager takes `_` for `-` in the name of a flag.
    old.chain(new).map(|(name, values)| (name.replace('_', "-"), values)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bytes are from the recording `booted-uml-controlplane`.
    #[test]
    fn the_extra_args_of_a_booted_control_plane_are_read() {
        let bytes = b"R\x17\n\x0cleader-elect\x12\x07\n\x05false";
        let manager = ControllerManagerConfig::decode(&bytes[..]).unwrap();
        assert_eq!(extra_args(manager)["leader-elect"], ["false"]);
    }
}
