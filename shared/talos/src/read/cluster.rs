//! What the endpoints say about themselves and about their cluster.

use std::collections::BTreeMap;

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use prost::Message;
use reconciler_model::{Failure, Network, Step};
use talos_proto::specs::{
    ArgValues, ClusterInfo, ControllerManagerConfig, KubePrismEndpoints, Nodename,
};
use tokio::time::Instant;

use super::if_known;
use super::machine::ranges;
use crate::client::{Channel, EndpointClient, READ_TIMEOUT};
use crate::{Endpoint, ReadError, Talos};

impl Talos {
    /// The cluster's ID. From Talos 1.14, a cluster without discovery has none.
    pub async fn cluster_id(&self, deadline: Instant) -> Result<Option<String>, Failure> {
        let info = self.get::<ClusterInfo>(None, deadline).await;
        let info = info.map_err(|error| self.failure(&error, "which Talos cluster this is"))?;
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
    ) -> Result<bool, Failure> {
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
                Err(error) => result = Err(self.failure(&error, "whether it is a control plane")),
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
        match answer {
            Ok(Some(version)) => Ok(version),
            Ok(None) => {
                let cause = format!("endpoint {endpoint} is a worker, which forwards no request");
                Err(failure(cause, "use only control plane machines as endpoints"))
            }
            Err(error) if self.is_omni() => Err(self.failure(&error, "a control plane")),
            Err(error @ ReadError::Endpoint(..)) => {
                Err(failure(error.to_string(), self.remedy(&error)))
            }
            Err(error) => {
                Err(failure(format!("endpoint {endpoint}: {error}"), self.remedy(&error)))
            }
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
