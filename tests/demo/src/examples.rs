//! The machines that join the demo's cluster.

use talos_sim::Machine;

pub const METAL: &str = "rack1-cp1";

pub struct Example {
    /// What is notable about the machine.
    pub story: &'static str,
    /// Its kubelet's `--node-ip`.
    pub ips: &'static str,
    pub machine: Machine,
}

pub fn all() -> [Example; 3] {
    [aws_spot(), metal_with_a_vip(), azure()]
}

fn aws_spot() -> Example {
    let machine = Machine::default()
        .named("ip-10-0-3-10")
        .address("eth0", "10.0.3.10/24")
        .address("external", "203.0.113.30/32")
        .platform(|p| {
            p.platform = "aws".into();
            p.hostname = "ip-10-0-3-10.eu-west-1.compute.internal".into();
            p.region = "eu-west-1".into();
            p.zone = "eu-west-1a".into();
            p.instance_type = "m7g.large".into();
            p.provider_id = "aws:///eu-west-1a/i-0a1b2c3d4e5f60718".into();
            p.spot = true;
        });
    Example { story: "an AWS spot instance", ips: "10.0.3.10", machine }
}

fn metal_with_a_vip() -> Example {
    let machine = Machine::metal(METAL, &["10.0.8.21/24", "fd00:8::21/64", "fe80::21/64"])
        .address("eth1", "198.51.100.21/24")
        .address("eth1", "2001:db8:8::21/64")
        .vip("eth1", "198.51.100.10");
    Example {
        story: "dual-stack metal; it holds the VIP 198.51.100.10, which is not its own to publish",
        ips: "10.0.8.21,fd00:8::21",
        machine,
    }
}

fn azure() -> Example {
    let machine = Machine::default().named("az-1").address("eth0", "10.0.5.10/24").platform(|p| {
        p.platform = "azure".into();
        p.hostname = "az-1".into();
        p.region = "westeurope".into();
        p.zone = "westeurope-2".into();
        p.instance_type = "Standard_D4s_v5".into();
        p.provider_id = "azure:///subscriptions/0000/resourceGroups/Lab-RG\
                         /providers/Microsoft.Compute/virtualMachines/az-1"
            .into();
    });
    Example {
        story: "an Azure VM; its resource group, Lab-RG, must be in lower case",
        ips: "10.0.5.10",
        machine,
    }
}
