//! What every part measures on: a cluster, a simulator, the product, and Nodes to order.

use std::cell::Cell;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use reqwest::Method;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use talos_sim::{Machine, Simulator};
use test_bed::{Account, Api, Cluster, Node, Options, PROVIDED_IP, Product};

/// A Talos call within one data centre, and from a function in another.
pub const DELAYS: [Duration; 2] = [Duration::ZERO, Duration::from_millis(20)];
pub const NODES: &str = "/api/v1/nodes";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const EXTERNAL_IP: &str = "203.0.113.30";

pub struct Rig {
    pub cluster: Cluster,
    pub api: Api,
    pub talos: Simulator,
    /// The identity of both the product and the floor.
    pub account: Account,
    pub product: Product,
    template: Value,
    count: Cell<u32>,
}

impl Rig {
    pub async fn start(options: Options<'_>) -> Result<Self> {
        Self::running("cloud-node", options).await
    }

    pub async fn running(controllers: &str, options: Options<'_>) -> Result<Self> {
        let cluster = Cluster::start(Options { fsync: true, ..options }).await?;
        let (talos, account) =
            (Simulator::start().await?, cluster.relay_account_for(controllers).await?);
        let mut product = Product::new(&account.kubeconfig, &talos.talosconfig())?;
        product.set("TALOS_RECONCILER_CONTROLLERS", controllers);
        let mut review: Value = serde_json::from_str(include_str!(
            "../../data/admission-review-mutating-node-create.json"
        ))?;
        let template = review["request"]["object"].take();
        Ok(Self {
            api: cluster.admin()?,
            cluster,
            talos,
            account,
            product,
            template,
            count: Cell::new(0),
        })
    }

    /// Gives later Nodes a list of images, as a kubelet that has run for a while reports. They then
    /// have about 22 KB.
    pub fn use_large_nodes(&mut self) {
        let image = |number: u32| {
            let digest = hex::encode(Sha256::digest(number.to_be_bytes()));
            let name = format!("registry.example.com/team-{number}/{}", "service-".repeat(14));
            json!({"names": [format!("{name}@sha256:{digest}"), format!("{name}:v1")], "sizeBytes": 1 << 27})
        };
        self.template["status"]["images"] = (0..46).map(image).collect();
    }

    /// Boots an AWS machine, whose public address makes both writes necessary, and gives the Node
    /// that its kubelet would register. Names sort in the order of booting.
    pub fn boot(&self) -> Node {
        let number = self.count.replace(self.count.get() + 1);
        let (name, ip) =
            (format!("node-{number:06}"), Ipv4Addr::from_bits(0x0a00_0001 + number).to_string());
        let machine =
            Machine::metal(&name, &[&format!("{ip}/8"), "fe80::1/64"]).address("lo", "127.0.0.1/8");
        let machine = machine.address("external", &format!("{EXTERNAL_IP}/32")).platform(|it| {
            (it.platform, it.region, it.zone) =
                ("aws".into(), "eu-west-1".into(), "eu-west-1a".into());
            (it.instance_type, it.provider_id) =
                ("m7g.large".into(), format!("aws:///eu-west-1a/{name}"));
        });
        let uuid = format!("60f4a89a-537d-5139-a70b-{number:012}");
        self.talos.add(&ip, machine.system(|system| system.uuid.clone_from(&uuid)));

        let mut node = self.template.clone();
        node["metadata"]["name"] = json!(name);
        node["metadata"]["annotations"][PROVIDED_IP] = json!(ip);
        node["status"]["nodeInfo"]["systemUUID"] = json!(uuid);
        node["status"]["addresses"] =
            json!([{"type": "InternalIP", "address": ip}, {"type": "Hostname", "address": name}]);
        Node(node)
    }

    pub async fn join(&self) -> Result<Node> {
        self.api.create(NODES, &self.boot().0).await.map(Node)
    }

    pub async fn join_many(&self, count: usize) -> Result<Vec<Node>> {
        stream::iter(0..count).map(|_| self.join()).buffered(16).try_collect().await
    }

    /// Fails unless every Node is released, so that no time is reported for work that was not done.
    pub async fn check_all_released(&self) -> Result<()> {
        for node in self.api.list(NODES).await?.into_iter().map(Node) {
            ensure!(
                node.is_released() && node.provider_id().is_some(),
                "{} is not done",
                node.name()
            );
        }
        Ok(())
    }

    /// Deletes every Node.
    pub async fn clear(&self) -> Result<()> {
        self.api.request(Method::DELETE, NODES).send().await?.error_for_status()?.bytes().await?;
        Ok(())
    }
}

/// The address of the machine of a Node from [`Rig::boot`].
pub fn address_of(node: &Node) -> &str {
    node.annotation(PROVIDED_IP).unwrap_or_default()
}

/// The CPU seconds so far of this process (the simulator and the floor), of the children that it
/// has waited for (the product), and of the whole machine.
pub fn cpu_seconds() -> Result<[f64; 3]> {
    let sum = |line: &str, fields: &[usize]| {
        let ticks: Vec<f64> = line.split_whitespace().map(|it| it.parse().unwrap_or(0.)).collect();
        fields.iter().filter_map(|field| ticks.get(*field)).sum::<f64>() / 100.
    };
    let (own, all) =
        (std::fs::read_to_string("/proc/self/stat")?, std::fs::read_to_string("/proc/stat")?);
    Ok([sum(&own, &[13, 14]), sum(&own, &[15, 16]), sum(&all, &[1, 2, 3, 6, 7])])
}
