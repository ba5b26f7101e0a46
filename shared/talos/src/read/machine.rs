//! Finds a Node's machine, and reads the resources that make up a [`Machine`].

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use futures::future::{OptionFuture, join_all};
use ipnet::IpNet;
use reconciler_model::{Failure, LinkAddress, Machine, Node, Platform, Step, System};
use talos_proto::{Located, specs};
use tokio::time::{Instant, timeout};

use super::if_known;
use crate::client::{Channel, READ_TIMEOUT, first_success};
use crate::{ReadError, Talos, omni};

/// How long to wait for an address before the next is tried as well. This is long enough to fail
/// over to another endpoint first.
const NEXT_ADDRESS_DELAY: Duration = Duration::from_secs(2);
/// The time that an endpoint gets in addition to `READ_TIMEOUT`, to connect and to answer a version
/// call.
const PROBE_MARGIN: Duration = Duration::from_secs(4);

/// The address or the name by which an endpoint reached a machine. Later reads use the same one,
/// because another of the Node's addresses could lead to another machine.
#[derive(Clone, Debug)]
pub struct Route(pub(super) String);

impl Talos {
    /// Reads the machine of `node`: the first at one of `addresses` that passes `accept`. Omni is
    /// asked for it by name.
    ///
    /// # Panics
    /// If `addresses` is empty.
    pub async fn locate(
        &self,
        node: &Node,
        addresses: &[IpAddr],
        for_certificate: bool,
        accept: impl Fn(&Machine) -> Result<(), Failure>,
        deadline: Instant,
    ) -> Result<(Machine, Route), Failure> {
        let is_omni = self.is_omni();
        let accept = &accept;
        let attempt = |target: String| async move {
            let what = format!("the machine {}{target}", if is_omni { "" } else { "at " });
            let machine = self.read(&target, for_certificate, deadline).await;
            let machine = machine.map_err(|error| self.machine_failure(&error, &what))?;
            if is_omni {
                omni::check_address(&machine, addresses)?;
            }
            accept(&machine).map(|()| (machine, Route(target)))
        };
        let found = if is_omni {
            // All names stand for one machine, so the next is tried only when one has failed.
            first_success(omni::names(node).map(attempt).collect(), READ_TIMEOUT).await
        } else {
            let attempts = addresses.iter().map(IpAddr::to_string).map(attempt).collect();
            first_success(attempts, NEXT_ADDRESS_DELAY + self.latency()).await
        };
        found.map_err(|mut failures: Vec<Failure>| {
            // Prefer a retryable failure, since that address may still answer. Through Omni, a
            // failed identity check is more useful still.
            let has_answered = |failure: &Failure| is_omni && failure.step == Step::CheckIdentity;
            let answered = failures.iter().position(has_answered);
            let retryable = failures.iter().position(Failure::is_retryable);
            failures.swap_remove(answered.or(retryable).unwrap_or(0))
        })
    }

    /// Reads the machine that the endpoints know by the address or the name `target`.
    async fn read(
        &self,
        target: &str,
        for_certificate: bool,
        deadline: Instant,
    ) -> Result<Machine, ReadError> {
        let result = self.call(|channel| machine(channel, target, for_certificate), deadline).await;
        if matches!(result, Err(ReadError::Timeout)) {
            self.observe_hang();
        }
        result
    }

    /// Asks every endpoint for the machine at `address`.
    ///
    /// `None` means that no endpoint reaches the machine, and that at least one of them is known to
    /// be healthy. That endpoint reported the machine as unavailable or timed out, and then
    /// answered a version call. An outage on our side is an error. So is any call through Omni,
    /// which gives the same answer for a broken tunnel as for a dead machine.
    pub async fn probe_machine(
        &self,
        address: IpAddr,
        deadline: Instant,
    ) -> Result<Option<Machine>, Failure> {
        let failure = |error| self.machine_failure(&error, &format!("the machine at {address}"));
        if self.is_omni() {
            return Err(failure(ReadError::Other(
                "Omni cannot tell whether a machine is gone".into(),
            )));
        }
        let target = &address.to_string();
        let ask = |channel: Channel| async move {
            let read = timeout(READ_TIMEOUT, machine(channel.clone(), target, false)).await;
            match read.inspect_err(|_| self.observe_hang()).unwrap_or(Err(ReadError::Timeout)) {
                Err(error) if error.is_unanswered() => channel.version().await.map(|_| None),
                result => result.map(Some),
            }
        };
        let deadline = deadline.min(Instant::now() + READ_TIMEOUT + PROBE_MARGIN);
        let answers =
            join_all(self.endpoints.iter().map(|client| client.call(ask, deadline))).await;
        let weight = |answer: &Result<_, _>| match answer {
            Ok(Some(_)) => 0,
            // Something answered at the address, so the machine cannot count as gone.
            Err(ReadError::Other(_)) => 1,
            Ok(None) => 2,
            Err(ReadError::Denied(_)) => 4,
            Err(_) => 3,
        };
        answers.into_iter().min_by_key(weight).unwrap_or(Err(ReadError::Timeout)).map_err(failure)
    }

    /// The machine at `address`, and the ID that its kubelet reports as `machineID`, or an empty one.
    ///
    /// The role `os:reader` may not read `/etc/machine-id`. But Talos makes that file from the node
    /// identity, which a reader may have.
    pub async fn machine_with_id(
        &self,
        address: IpAddr,
        deadline: Instant,
    ) -> Result<(Machine, String), Failure> {
        let target = address.to_string();
        let identity = self.get::<specs::NodeIdentity>(Some(&target), deadline);
        let (machine, identity) = tokio::try_join!(self.read(&target, false, deadline), identity)
            .map_err(|error| {
            self.machine_failure(&error, &format!("the machine at {address}"))
        })?;
        Ok((
            machine,
            identity.and_then(|identity| machine_id_of(&identity.node_id)).unwrap_or_default(),
        ))
    }

    /// Counts a timeout as an error. An abandoned call never ends, so it cannot count itself.
    fn observe_hang(&self) {
        (self.observer)(specs::PlatformMetadata::NAME, None);
    }
}

/// Reads a machine. All calls go out together, so this costs one round trip.
async fn machine(
    channel: Channel,
    target: &str,
    for_certificate: bool,
) -> Result<Machine, ReadError> {
    let node = Some(target);
    // Every call is awaited, so that each is counted and no stream is reset.
    let (platform, addresses, nodename, system, hostname, node_ips, held, configured) = tokio::join!(
        channel.get::<specs::PlatformMetadata>(node),
        channel.list::<specs::AddressStatus>(node),
        channel.get::<specs::Nodename>(node),
        channel.get::<specs::SystemInformation>(node),
        OptionFuture::from(
            for_certificate.then(|| Box::pin(channel.get::<specs::HostnameStatus>(node)))
        ),
        OptionFuture::from(for_certificate.then(|| Box::pin(channel.get::<specs::NodeIp>(node)))),
        channel.list::<specs::AddressSpec>(node),
        channel.get::<specs::NodeIpConfig>(node),
    );
    let platform = platform?.map(to_platform).unwrap_or_default();
    let excluded = if_known(configured)?.unwrap_or_default().exclude_subnets;
    let node_ips = if_known(node_ips.unwrap_or(Ok(None)))?.unwrap_or_default().addresses;
    let held = if_known(held)?.into_iter();
    let held = held.filter_map(|(id, spec)| Some((id, spec.address?.to_parts()?.0)));
    Ok(Machine {
        optional: Default::default(),
        platform,
        addresses: addresses?.into_iter().filter_map(|(_, status)| to_address(status)).collect(),
        nodename: nodename?.unwrap_or_default().nodename,
        system: system?.map(to_system).unwrap_or_default(),
        hostnames: hostname.unwrap_or(Ok(None))?.map(to_hostnames).unwrap_or_default(),
        node_ips: node_ips.iter().filter_map(specs::Addr::to_ip).collect(),
        excluded_ranges: ranges(&excluded),
        vips: vips(held, &excluded),
    })
}

pub(crate) fn ranges(texts: &[String]) -> Vec<IpNet> {
    texts.iter().filter_map(|text| text.parse().ok()).collect()
}

fn to_hostnames(
    specs::HostnameStatus { hostname, domainname }: specs::HostnameStatus,
) -> Vec<String> {
    let full = (!domainname.is_empty()).then(|| format!("{hostname}.{domainname}"));
    std::iter::once(hostname).chain(full).collect()
}

/// The role `os:reader` may not read the VIP configuration, but a VIP shows in two other places.
/// The machine that holds it has an address spec for it. Every machine that could hold it excludes
/// it from its node IPs.
pub(crate) fn vips(
    address_specs: impl IntoIterator<Item = (String, IpAddr)>,
    exclude_subnets: &[String],
) -> Vec<IpAddr> {
    let held = address_specs.into_iter().filter(|(id, _)| id.starts_with("vip/")).map(|(_, ip)| ip);
    let excluded = exclude_subnets.iter().filter_map(|text| text.parse().ok());
    let vips = BTreeSet::from_iter(held.chain(excluded).map(|ip| ip.to_canonical()));
    vips.into_iter().collect()
}

fn to_address(status: specs::AddressStatus) -> Option<LinkAddress> {
    let (address, length) = status.address?.to_parts()?;
    // On a point-to-point link `address` is the peer's.
    let own = status.local.and_then(|local| local.to_ip()).unwrap_or(address);
    Some(LinkAddress {
        link: status.link_name,
        prefix: IpNet::new(own, length).ok()?,
        flags: status.flags,
    })
}

fn to_platform(spec: specs::PlatformMetadata) -> Platform {
    Platform {
        platform: spec.platform,
        hostname: spec.hostname,
        region: spec.region,
        zone: spec.zone,
        instance_type: spec.instance_type,
        instance_id: spec.instance_id,
        provider_id: spec.provider_id,
        spot: spec.spot,
        internal_dns: spec.internal_dns,
        external_dns: spec.external_dns,
        tags: spec.tags,
    }
}

fn to_system(spec: specs::SystemInformation) -> System {
    let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
    System {
        manufacturer: text(spec.manufacturer),
        product_name: text(spec.product_name),
        version: text(spec.version),
        serial_number: text(spec.serial_number),
        uuid: spec.uuid,
        wake_up_type: spec.wake_up_type,
        sku_number: text(spec.sku_number),
        bios_version: text(spec.bios_version),
    }
}

/// An identity is a number of 256 bits, and the machine ID is its upper half in hex.
///
/// Talos writes the number with its lowest digit first. Each digit holds six bits, except for the
/// values 30 and 31, which hold five. That is how 62 characters are enough.
fn machine_id_of(identity: &str) -> Option<String> {
    const BASE62: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
    let mut upper_half = 0_u128;
    let mut position = 0_u32;
    for character in identity.chars() {
        let digit = BASE62.find(character)?;
        for bit in (0..6).filter(|bit| (digit >> bit) & 1 == 1) {
            if let Some(shift) = (position + bit).checked_sub(128) {
                upper_half |= 1_u128.checked_shl(shift)?;
            }
        }
        position += if matches!(digit, 30 | 31) { 5 } else { 6 };
    }
    (position >= 256).then(|| format!("{upper_half:032x}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ip(text: &str) -> IpAddr {
        text.parse().unwrap()
    }

    #[test]
    fn the_peer_of_a_point_to_point_link_is_not_the_machine() {
        let status = |local| specs::AddressStatus {
            address: Some(specs::Prefix { ip: vec![192, 0, 2, 1], length: 32 }),
            local: Some(specs::Addr { ip: local }),
            ..Default::default()
        };
        assert_eq!(to_address(status(vec![192, 0, 2, 2])).unwrap().ip(), ip("192.0.2.2"));
        assert_eq!(to_address(status(Vec::new())).unwrap().ip(), ip("192.0.2.1"));
    }

    #[test]
    fn a_vip_is_known_by_either_trace() {
        let specs = [
            ("vip/eth0/192.0.2.1/32".into(), ip("192.0.2.1")),
            ("dhcp4/eth0".into(), ip("192.0.2.2")),
        ];
        let excluded = ["10.244.0.0/16".into(), "192.0.2.3".into()];
        assert_eq!(vips(specs, &excluded), [ip("192.0.2.1"), ip("192.0.2.3")]);
    }

    /// The identities were encoded by the Go library that Talos uses.
    #[test]
    fn the_machine_id_is_the_first_half_of_the_identity() {
        for (identity, machine_id) in [
            ("dA6rXYwoRUod4czsfpDIxjFFwbXzJqUOxUvZfPnLQjb", "6e340b9cffb37a989ca544e6bb780a2c"),
            ("Gm9Vkhp62tUSk4jfhtL7LJACwx4S7arrak8fDQy0CAA", "0000b4c900ffe48d575b5da5c6380401"),
            (
                "fffffffffffffffffffffffffffffffffffffffffffffffffffB",
                "ffffffffffffffffffffffffffffffff",
            ),
        ] {
            assert_eq!(machine_id_of(identity).as_deref(), Some(machine_id));
        }
    }

    #[test]
    fn text_that_is_no_identity_gives_no_id() {
        for text in ["", "short", &"-".repeat(43), &"9".repeat(100)] {
            assert_eq!(machine_id_of(text), None, "{text}");
        }
    }
}
