//! The handle that tests hold.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use prost::Message;
use talos_proto::specs::ArgValues;

use crate::api::{Api, Role};
use crate::credentials::{Authority, Credentials};
use crate::endpoint::Endpoint;
use crate::fleet::{Fault, Fleet};
use crate::gateway::Gateway;
use crate::lock::lock;
use crate::machine::Machine;
use crate::omni::Omni;

/// The ways in which Talos has sent `extraArgs`.
#[derive(Clone, Copy, Debug)]
pub enum ArgEncoding {
    /// And all earlier versions.
    Talos1_12,
    Talos1_13Beta,
    /// And later versions.
    Talos1_13,
}

/// A Talos cluster, as its API shows it. It outlives the runtime that started it, and stops on drop.
pub struct Simulator {
    fleet: Arc<Fleet>,
    authority: Mutex<Authority>,
    endpoints: Mutex<Vec<Endpoint>>,
    server_names: Mutex<Vec<&'static str>>,
}

impl Simulator {
    /// Starts one control plane endpoint on a free loopback port, with no machines behind it.
    pub async fn start() -> Result<Self> {
        let simulator = Self {
            fleet: Arc::new(Fleet::new()),
            authority: Mutex::new(Authority::new()?),
            endpoints: Mutex::default(),
            // The last reaches loopback too, but is not exempt from `HTTPS_PROXY`.
            server_names: Mutex::new(vec!["127.0.0.1", "localhost", "0.0.0.0"]),
        };
        simulator.open(Api::new(simulator.fleet.clone(), Role::ControlPlane))?;
        Ok(simulator)
    }

    /// Puts a machine at these comma-separated addresses, in place of any that had one of them.
    pub fn add(&self, ips: &str, machine: Machine) {
        self.fleet.add(split(ips), machine);
    }

    /// Takes away the machine that has this address, from all its addresses.
    pub fn remove(&self, ip: &str) {
        self.fleet.remove(ip);
    }

    /// Gives the machine that has this address a fault, at all its addresses.
    pub fn set(&self, ip: &str, fault: Fault) {
        self.fleet.set_fault(ip, fault);
    }

    /// Gives a fault to the calls that the endpoint answers for itself.
    pub fn set_control_plane_fault(&self, fault: Fault) {
        self.fleet.set_control_plane_fault(fault);
    }

    /// Makes every call take this much longer.
    pub fn set_delay(&self, delay: Duration) {
        self.fleet.set_delay(delay);
    }

    /// Has the endpoints together take up this many calls a second. The rest wait in order.
    pub fn set_rate(&self, calls_per_second: u32) {
        self.fleet.rate.set(calls_per_second);
    }

    /// Replaces the cluster's pod and service ranges, each a comma-separated list.
    pub fn set_ranges(&self, pods: &str, services: &str) {
        self.fleet.edit_ranges(|ranges| {
            ranges.pods = split(pods);
            ranges.services = split(services);
        });
    }

    /// Gives the control plane the sizes of a Node's pod CIDRs, as Talos 1.14 has them.
    pub fn set_mask_sizes(&self, ipv4: i32, ipv6: i32) {
        self.fleet.edit_ranges(|ranges| {
            ranges.controller_manager.node_cidr_mask_size_ipv4 = ipv4;
            ranges.controller_manager.node_cidr_mask_size_ipv6 = ipv6;
        });
    }

    /// Replaces `controllerManager.extraArgs`.
    pub fn set_extra_args(&self, encoding: ArgEncoding, args: &[(&str, &str)]) {
        self.fleet.edit_ranges(|ranges| {
            let config = &mut ranges.controller_manager;
            config.old_extra_args.clear();
            config.extra_args.clear();
            for &(name, value) in args {
                let list = ArgValues { values: vec![value.into()] };
                match encoding {
                    ArgEncoding::Talos1_12 => {
                        _ = config.old_extra_args.insert(name.into(), value.into())
                    }
                    ArgEncoding::Talos1_13Beta => {
                        _ = config.old_extra_args.insert(name.into(), list.encode_to_vec())
                    }
                    ArgEncoding::Talos1_13 => _ = config.extra_args.insert(name.into(), list),
                }
            }
        });
    }

    /// Replaces the cluster's ID, which is otherwise the same for every simulator.
    pub fn set_cluster_id(&self, id: &str) {
        self.fleet.edit_ranges(|ranges| ranges.cluster_id = id.into());
    }

    /// Replaces the machine that the control plane endpoints run on.
    pub fn set_control_plane(&self, machine: Machine) {
        self.fleet.set_control_plane(machine);
    }

    /// The calls received so far by all endpoints, answered or not.
    pub fn calls(&self) -> u64 {
        self.fleet.calls.load(Relaxed)
    }

    /// The number of Get and List calls for each resource type, since this was last called.
    pub fn take_reads(&self) -> BTreeMap<String, u64> {
        self.fleet.take_reads()
    }

    /// The calls routed to this very address so far, whether or not a machine has it.
    pub fn calls_for(&self, ip: &str) -> u64 {
        self.fleet.calls_for(ip)
    }

    /// The TCP connections accepted so far by all endpoints.
    pub fn connections(&self) -> u64 {
        self.fleet.connections.load(Relaxed)
    }

    /// The most calls that have waited for an answer at one time.
    pub fn most_in_flight(&self) -> u64 {
        self.fleet.most_in_flight.load(Relaxed)
    }

    /// The address of the first endpoint.
    pub fn endpoint(&self) -> SocketAddr {
        lock(&self.endpoints)[0].address
    }

    /// Starts another endpoint for the same machines.
    pub async fn add_endpoint(&self, role: Role<'_>) -> SocketAddr {
        self.open(Api::new(self.fleet.clone(), role)).expect("cannot add a Talos endpoint")
    }

    /// Starts an endpoint that wants this user and password, and no client certificate.
    pub fn add_basic_auth_endpoint(&self, username: &str, password: &str) -> Result<SocketAddr> {
        self.open_gateway(Gateway::Basic(format!("{username}:{password}")))
    }

    /// Puts `omni` in front of the machines, on an endpoint of its own.
    pub fn add_omni(&self, omni: Arc<Omni>) -> Result<SocketAddr> {
        self.open_gateway(Gateway::Omni(omni))
    }

    /// The authority behind the endpoints' certificates, as PEM.
    pub fn ca(&self) -> String {
        lock(&self.authority).certificate()
    }

    /// A talosconfig for an `os:reader` of the first endpoint. Each has a new key.
    pub fn talosconfig(&self) -> String {
        self.talosconfig_with(Credentials::default())
    }

    /// A talosconfig made to order.
    pub fn talosconfig_with(&self, credentials: Credentials) -> String {
        let endpoint = self.endpoint().to_string();
        lock(&self.authority)
            .talosconfig(credentials, endpoint)
            .expect("cannot issue a talosconfig")
    }

    /// Stops the first endpoint and closes its connections. The other endpoints go on.
    pub async fn stop(&self) {
        lock(&self.endpoints)[0].stop();
    }

    /// Starts the first endpoint afresh on the same port, whether or not it was stopped.
    pub async fn restart(&self) {
        self.serve(&mut lock(&self.endpoints)[0]).expect("cannot restart the Talos endpoint");
    }

    /// Replaces the certificate authority: connections close, and earlier talosconfigs are refused.
    pub fn rotate_ca(&self) {
        *lock(&self.authority) = Authority::new().expect("cannot make a certificate authority");
        self.renew_certificates();
    }

    /// Replaces the names in the endpoints' certificates. Connections close.
    pub fn set_server_names(&self, names: &[&'static str]) {
        *lock(&self.server_names) = names.to_vec();
        self.renew_certificates();
    }

    fn renew_certificates(&self) {
        for endpoint in lock(&self.endpoints).iter_mut().filter(|endpoint| endpoint.is_running()) {
            self.serve(endpoint).expect("cannot restart a Talos endpoint");
        }
    }

    fn open_gateway(&self, gateway: Gateway) -> Result<SocketAddr> {
        let mut api = Api::new(self.fleet.clone(), Role::ControlPlane);
        api.gateway = Some(Arc::new(gateway));
        self.open(api)
    }

    fn open(&self, api: Api) -> Result<SocketAddr> {
        let mut endpoint = Endpoint::reserve(api)?;
        self.serve(&mut endpoint)?;
        let address = endpoint.address;
        lock(&self.endpoints).push(endpoint);
        Ok(address)
    }

    fn serve(&self, endpoint: &mut Endpoint) -> Result<()> {
        let tls = lock(&self.authority).server_tls(&lock(&self.server_names))?;
        endpoint.start(tls.client_auth_optional(!endpoint.wants_certificate()))
    }
}

fn split(list: &str) -> Vec<String> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty()).map(Into::into).collect()
}
