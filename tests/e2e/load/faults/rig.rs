//! A private cluster and a simulated Talos, which the product reaches only through proxies.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use fastrand::Rng;
use serde_json::Value;
use talos_sim::{Credentials, Fault, Machine, Simulator};
use test_bed::{Account, Api, Cluster, Node, Options, Process, Product, Wire};

use super::fleet::{self, CONFIG, Host};
use super::promises::{self, Broken};
use super::proxy::Proxy;
use super::rival::Rival;
use super::tally::Tally;
use crate::ipam::allocator;
use crate::lifecycle::budget::preempted;
use crate::world::{PLATFORM, World};

const CONTROLLERS: &str = "cloud-node,node-ipam-controller,cloud-node-lifecycle";

pub struct Rig {
    pub cluster: Cluster,
    /// The administrator's client, which no fault but a restart touches.
    pub api: Api,
    pub proxy: Proxy,
    pub talos: Simulator,
    pub wire: Wire,
    pub product: Product,
    pub rival: Rival,
    pub tally: Tally,
    pub rng: Rng,
    /// The machine that has each number now.
    pub present: HashMap<usize, Host>,
    /// The machine of every Node that there ever was, by its uid.
    hosts: HashMap<String, Host>,
    account: Account,
    /// A resourceVersion from before the first Node.
    beginning: String,
}

impl Rig {
    pub async fn start(seed: u64) -> Result<Self> {
        // etcd then keeps every version, for `broken_promises` to read.
        let apiserver_flags = vec!["--etcd-compaction-interval=0".into()];
        let cluster = Cluster::start(Options { apiserver_flags, ..Options::default() }).await?;
        let World { api, talos, mut product, .. } = allocator(&cluster, CONTROLLERS).await?;
        let account = cluster.relay_account_for(CONTROLLERS).await?;
        product.configure(CONFIG)?;
        talos.set_ranges("10.64.0.0/11", "10.96.0.0/12");
        let (mut rng, tally) = (Rng::with_seed(seed), Tally::default());
        let list = api.get("/api/v1/nodes").await?;
        let rig = Self {
            beginning: list["metadata"]["resourceVersion"].as_str().context("no version")?.into(),
            proxy: Proxy::start(&cluster, rng.fork(), tally.clone()).await?,
            wire: Wire::to(talos.endpoint()).await?,
            rival: Rival::new(api.clone()),
            present: HashMap::new(),
            hosts: HashMap::new(),
            cluster,
            api,
            talos,
            product,
            tally,
            rng,
            account,
        };
        rig.product.home.write("kubeconfig", rig.rotate_token().await?)?;
        rig.issue_talosconfig()?;
        Ok(rig)
    }

    /// Revokes the product's token, and gives a kubeconfig with a new one.
    pub async fn rotate_token(&self) -> Result<String> {
        let name = self.account.user.rsplit(':').next().unwrap_or_default();
        self.proxy.admit_only(&self.cluster.existing_account("kube-system", name).await?)
    }

    pub fn issue_talosconfig(&self) -> Result<()> {
        let endpoints = Some(vec![self.wire.address.to_string()]);
        let config = self.talos.talosconfig_with(Credentials { endpoints, ..Default::default() });
        self.product.home.write("talosconfig", config).map(drop)
    }

    /// Boots a new machine, which registers the Node with this number. Where there was one before,
    /// it either takes that one's address or leaves it running under the same name.
    pub async fn register(&mut self, number: usize) -> Result<()> {
        let serial = self.hosts.len() as u32 + 1;
        let inherited = self.present.remove(&number).filter(|_| self.rng.bool());
        let ip = inherited.map_or_else(|| Host::fresh_ip(serial), |old| old.ip);
        let host = Host { name: fleet::name(number), ip, serial };
        self.talos.add(&host.ip, host.booted());
        let node = self.cluster.kubelet(&host.name, &host.ip)?.register().await?;
        self.hosts.insert(node.uid().into(), host.clone());
        self.present.insert(number, host);
        Ok(())
    }

    /// Registers the Nodes of spot machines that are gone. Each is due for deletion.
    pub async fn register_preempted(&self) -> Result<()> {
        for (name, ip) in fleet::preempted() {
            self.talos.add(&ip, Machine::metal(&name, &[]));
            self.talos.set(&ip, Fault::Down);
            let manifest = self.cluster.kubelet(&name, &ip)?.manifest;
            self.api.create("/api/v1/nodes", &preempted(manifest)).await?;
        }
        Ok(())
    }

    /// Deletes the preempted Nodes that are left, and says how many the product had deleted.
    pub async fn clear_preempted(&self) -> Result<usize> {
        let left = self.api.delete(&format!("/api/v1/nodes?labelSelector={PLATFORM}=gcp")).await?;
        Ok(fleet::preempted().count() - left["items"].as_array().context("no list")?.len())
    }

    /// The uid of the Node that has this number now.
    pub fn uid(&self, number: usize) -> Option<&String> {
        let serial = self.present[&number].serial;
        self.hosts.iter().find_map(|(uid, host)| (host.serial == serial).then_some(uid))
    }

    /// Deletes a Node, and has another machine register it again.
    pub async fn replace(&mut self, number: usize) -> Result<()> {
        self.api.delete(&fleet::path(&fleet::name(number))).await?;
        self.register(number).await
    }

    pub fn reconcile(&self, number: usize) -> Result<Process> {
        self.product.spawn(&["reconcile", &fleet::name(number)])
    }

    /// One sweep, in which nothing may fail.
    pub async fn sweep(&self) -> Result<Value> {
        self.product.run(&["reconcile", "--all", "-o", "json"]).await?.exited(0)?.json()
    }

    /// The numbers of the Nodes that still have the taint.
    pub async fn unreleased(&self) -> Result<Vec<usize>> {
        let nodes = self.api.list("/api/v1/nodes").await?.into_iter().map(Node);
        nodes.filter(|node| !node.is_released()).map(|node| fleet::number(node.name())).collect()
    }

    /// Checks every version that any Node has had.
    pub async fn broken_promises(&mut self) -> Result<Vec<Broken>> {
        // A cache begins anew with each restart. Without it, a watch is served from etcd's history.
        self.cluster.add_apiserver_flag("--watch-cache=false");
        self.cluster.restart_apiserver().await?;
        let mut history = self.api.node_history(&self.beginning).await?;
        history.retain(|version| version.node.label(PLATFORM) != Some("gcp"));
        let changes = self.rival.changes();

        let seen: HashSet<_> = history.iter().map(|it| it.node.revision()).collect();
        let uids: HashSet<_> = history.iter().map(|it| it.node.uid()).collect();
        let is_whole = changes.values().flatten().all(|change| seen.contains(&change.version));
        assert!(is_whole && uids.len() == self.hosts.len(), "the history has gaps");
        println!("checked {} versions of {} Nodes", history.len(), uids.len());
        Ok(promises::check(&history, &self.hosts, &changes))
    }
}
