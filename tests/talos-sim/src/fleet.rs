//! The machines behind the endpoints, their faults, and counts of the calls to them.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;
use tonic::Status;

use crate::lock::lock;
use crate::machine::Machine;
use crate::rate::RateLimit;
use crate::resources::{Ranges, Resources};

/// What is wrong with a machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fault {
    /// Nothing.
    #[default]
    None,
    /// The endpoint cannot reach it: UNAVAILABLE at once.
    Down,
    /// Calls get no answer for as long as the fault lasts.
    Hung,
    /// Each call takes this much longer.
    Slow(Duration),
    /// It has no resource of this type: NOT_FOUND, or an empty list.
    Missing(&'static str),
}

struct Host {
    addresses: Vec<String>,
    machine: Machine,
    resources: Mutex<Arc<Resources>>,
    fault: watch::Sender<Fault>,
}

struct State {
    /// The machine that a control plane endpoint runs on.
    control_plane: Arc<Host>,
    hosts: HashMap<String, Arc<Host>>,
    ranges: Ranges,
    delay: Duration,
    calls_for: HashMap<String, u64>,
    /// The number of Get and List calls, by resource type.
    reads: BTreeMap<String, u64>,
}

/// A machine that has answered.
pub(crate) struct Reached {
    pub resources: Arc<Resources>,
    pub fault: Fault,
}

pub(crate) struct Fleet {
    state: Mutex<State>,
    in_flight: AtomicU64,
    pub most_in_flight: AtomicU64,
    pub calls: AtomicU64,
    pub connections: AtomicU64,
    pub rate: RateLimit,
}

/// Counts a call as in flight until it is answered or cancelled.
pub(crate) struct InFlight<'a>(&'a AtomicU64);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Host {
    fn new(addresses: Vec<String>, machine: Machine, ranges: &Ranges) -> Arc<Self> {
        let resources = Mutex::new(Arc::new(Resources::new(&machine, ranges)));
        Arc::new(Self { addresses, machine, resources, fault: watch::Sender::default() })
    }
}

impl State {
    fn remove(&mut self, address: &str) {
        let Some(host) = self.hosts.remove(address) else { return };
        host.fault.send_replace(Fault::Down);
        for address in &host.addresses {
            self.hosts.remove(address);
        }
    }
}

impl Fleet {
    pub fn new() -> Self {
        let ranges = Ranges::default();
        let own = Machine { control_plane: true, ..Machine::metal("endpoint", &["127.0.0.1/8"]) };
        let state = State {
            control_plane: Host::new(Vec::new(), own, &ranges),
            hosts: HashMap::new(),
            ranges,
            delay: Duration::ZERO,
            calls_for: HashMap::new(),
            reads: BTreeMap::new(),
        };
        Self {
            state: Mutex::new(state),
            in_flight: 0.into(),
            most_in_flight: 0.into(),
            calls: 0.into(),
            connections: 0.into(),
            rate: RateLimit::default(),
        }
    }

    pub fn add(&self, addresses: Vec<String>, machine: Machine) {
        let mut state = lock(&self.state);
        let host = Host::new(addresses, machine, &state.ranges);
        host.addresses.iter().for_each(|address| state.remove(address));
        state.hosts.extend(host.addresses.iter().map(|address| (address.clone(), host.clone())));
    }

    pub fn remove(&self, address: &str) {
        lock(&self.state).remove(address);
    }

    pub fn set_fault(&self, address: &str, fault: Fault) {
        let host = lock(&self.state).hosts.get(address).cloned();
        host.unwrap_or_else(|| panic!("no machine has address {address}"))
            .fault
            .send_replace(fault);
    }

    pub fn set_control_plane_fault(&self, fault: Fault) {
        lock(&self.state).control_plane.fault.send_replace(fault);
    }

    pub fn set_delay(&self, delay: Duration) {
        lock(&self.state).delay = delay;
    }

    pub fn set_control_plane(&self, machine: Machine) {
        let mut state = lock(&self.state);
        let machine = Machine { control_plane: true, ..machine };
        state.control_plane = Host::new(Vec::new(), machine, &state.ranges);
    }

    pub fn edit_ranges(&self, edit: impl FnOnce(&mut Ranges)) {
        let mut state = lock(&self.state);
        let mut ranges = state.ranges.clone();
        edit(&mut ranges);
        for host in state.hosts.values().chain([&state.control_plane]) {
            *lock(&host.resources) = Arc::new(Resources::new(&host.machine, &ranges));
        }
        state.ranges = ranges;
    }

    pub fn calls_for(&self, address: &str) -> u64 {
        lock(&self.state).calls_for.get(address).copied().unwrap_or_default()
    }

    pub fn count_read(&self, kind: &str) {
        *lock(&self.state).reads.entry(kind.into()).or_default() += 1;
    }

    pub fn take_reads(&self) -> BTreeMap<String, u64> {
        std::mem::take(&mut lock(&self.state).reads)
    }

    /// The labels in Omni of the machine with this UUID.
    pub fn omni_labels(&self, uuid: &str) -> Option<BTreeMap<String, String>> {
        let state = lock(&self.state);
        let host = state.hosts.values().find(|host| host.machine.system.uuid == uuid)?;
        Some(host.machine.omni_labels.clone())
    }

    /// Whether `name` is an address or the nodename of the machine at `address`.
    pub fn is_name_of(&self, address: &str, name: &str) -> bool {
        lock(&self.state).hosts.get(address).is_some_and(|host| {
            host.machine.nodename == name || host.addresses.iter().any(|own| own == name)
        })
    }

    /// The first address of the machine with this nodename, UUID or first address, as in Omni.
    pub fn resolve(&self, name: &str) -> Option<String> {
        lock(&self.state).hosts.values().find_map(|host| {
            let Machine { nodename, system, .. } = &host.machine;
            let first = host.addresses.first()?;
            [nodename, &system.uuid, first]
                .iter()
                .any(|known| *known == name)
                .then(|| first.clone())
        })
    }

    pub fn begin_call(&self) -> InFlight<'_> {
        self.calls.fetch_add(1, Relaxed);
        self.most_in_flight.fetch_max(self.in_flight.fetch_add(1, Relaxed) + 1, Relaxed);
        InFlight(&self.in_flight)
    }

    /// Waits as long as the machine at `address` takes. No address means the control plane's own.
    pub async fn reach(&self, address: Option<&str>) -> Result<Reached, Status> {
        let (host, delay) = self.look_up(address);
        self.rate.admit().await;
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        let unavailable = || {
            let address = address.unwrap_or_default();
            Status::unavailable(format!("connection error: dial {address}: no route to host"))
        };
        let host = host.ok_or_else(unavailable)?;
        let mut faults = host.fault.subscribe();
        let fault =
            faults.wait_for(|fault| *fault != Fault::Hung).await.map_or(Fault::Down, |f| *f);
        match fault {
            Fault::Down => return Err(unavailable()),
            Fault::Slow(delay) => tokio::time::sleep(delay).await,
            Fault::None | Fault::Hung | Fault::Missing(_) => {}
        }
        Ok(Reached { resources: lock(&host.resources).clone(), fault })
    }

    fn look_up(&self, address: Option<&str>) -> (Option<Arc<Host>>, Duration) {
        let mut state = lock(&self.state);
        let Some(address) = address else {
            return (Some(state.control_plane.clone()), state.delay);
        };
        *state.calls_for.entry(address.into()).or_default() += 1;
        (state.hosts.get(address).cloned(), state.delay)
    }
}
