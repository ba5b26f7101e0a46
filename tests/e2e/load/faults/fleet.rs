//! The machines, and what the Node of each should become.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use anyhow::Result;
use talos_sim::Machine;

use crate::world::PLATFORM;

/// Rules that give each machine a label, an annotation and a taint that no other has.
pub const CONFIG: &str = r#"
transformations:
  - labels: {example.com/serial: "{{ .SerialNumber }}"}
    annotations: {example.com/instance: "vm/{{ .InstanceID }}"}
    taints: {example.com/reserved: "{{ .SerialNumber }}:NoSchedule"}
"#;

pub fn name(number: usize) -> String {
    format!("node-{number:04}")
}

pub fn number(name: &str) -> Result<usize> {
    Ok(name.trim_start_matches("node-").parse()?)
}

/// The names and addresses of the spot machines that are gone.
pub fn preempted() -> impl Iterator<Item = (String, String)> {
    (1..=16).map(|number| (format!("spot-{number}"), format!("10.32.0.{number}")))
}

pub fn path(name: &str) -> String {
    format!("/api/v1/nodes/{name}")
}

/// One machine. A later one may have its name and its address, but never its serial number.
#[derive(Clone)]
pub struct Host {
    pub name: String,
    pub ip: String,
    pub serial: u32,
}

impl Host {
    /// The address that is new with this serial number.
    pub fn fresh_ip(serial: u32) -> String {
        nth(Ipv4Addr::new(10, 0, 0, 0), serial)
    }

    /// The machine before it has read its cloud's metadata.
    pub fn booting(&self) -> Machine {
        Machine::metal(&self.name, &[&format!("{}/12", self.ip)])
            .system(|system| system.serial_number = format!("s{}", self.serial).into())
            .platform(|platform| platform.platform = "hcloud".into())
    }

    pub fn booted(&self) -> Machine {
        self.booting().address("external", &format!("{}/32", self.public_ip())).platform(|it| {
            it.provider_id = self.provider_id();
            it.instance_id = self.serial.to_string();
            it.zone = format!("zone-{}", self.serial);
        })
    }

    pub fn provider_id(&self) -> String {
        format!("hcloud://{}", self.serial)
    }

    /// All else that its Node must have, by the keys of [`fields`](super::promises::fields).
    pub fn facts(&self) -> BTreeMap<String, String> {
        let Self { name, ip, serial } = self;
        let addresses = format!("InternalIP={ip} ExternalIP={} Hostname={name}", self.public_ip());
        BTreeMap::from([
            ("addresses".into(), addresses),
            (format!("label {PLATFORM}"), "hcloud".into()),
            ("label topology.kubernetes.io/zone".into(), format!("zone-{serial}")),
            ("label example.com/serial".into(), format!("s{serial}")),
            ("annotation example.com/instance".into(), format!("vm/{serial}")),
            ("taint example.com/reserved".into(), format!("s{serial}:NoSchedule")),
        ])
    }

    fn public_ip(&self) -> String {
        nth(Ipv4Addr::new(198, 18, 0, 0), self.serial)
    }
}

fn nth(first: Ipv4Addr, n: u32) -> String {
    Ipv4Addr::from(first.to_bits() + n).to_string()
}
