//! What each test starts from: the product, its own simulator and service account, and a cluster.

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result};
use serde_json::Value;
use talos_sim::{Credentials, Fault, Machine, Simulator};
use test_bed::{
    Account, Api, ApiProxy, Cluster, Kubelet, Node, Output, Product, Request, eventually, unique,
};
pub use test_bed::{batch, created};

/// The label that tells one test's Nodes from the others' in the shared cluster.
const OWNER: &str = "example.com/test";

pub const PLATFORM: &str = "node.cloudprovider.kubernetes.io/platform";

pub struct World<'a> {
    pub cluster: &'a Cluster,
    /// The administrator's client.
    pub api: Api,
    pub talos: Simulator,
    /// The identity under which the product runs.
    pub account: Account,
    pub product: Product,
    id: String,
    members: AtomicU32,
}

/// A machine in the simulator, and its kubelet.
pub struct Member {
    pub name: String,
    pub ip: String,
    pub kubelet: Kubelet,
}

impl<'a> World<'a> {
    /// In the shared cluster.
    pub async fn new() -> Result<Self> {
        Self::on(Cluster::shared().await?).await
    }

    pub async fn on(cluster: &'a Cluster) -> Result<Self> {
        Self::running(cluster, "").await
    }

    /// With these controllers and only their rights. Empty leaves the product to its default.
    pub async fn running(cluster: &'a Cluster, controllers: &str) -> Result<Self> {
        let account =
            cluster.account_for(if controllers.is_empty() { "*" } else { controllers }).await?;
        let talos = Simulator::start().await?;
        let mut product = Product::new(&account.kubeconfig, &talos.talosconfig())?;
        if !controllers.is_empty() {
            product.set("TALOS_RECONCILER_CONTROLLERS", controllers);
        }
        let (api, id) = (cluster.admin()?, unique("node"));
        Ok(Self { cluster, api, talos, account, product, id, members: AtomicU32::new(0) })
    }

    /// Boots a machine: bare metal with one private address, unless `edit` changes that. Its Node is
    /// not registered yet. Names sort in the order of booting.
    pub fn boot(&self, edit: impl FnOnce(Machine) -> Machine) -> Result<Member> {
        let number = self.members.fetch_add(1, Ordering::Relaxed) + 1;
        let name = format!("{}-{number:04}", self.id);
        // Worlds share a cluster, in which two machines with one address get different providerIDs.
        static MACHINES: AtomicU32 = AtomicU32::new(1);
        let offset = MACHINES.fetch_add(1, Ordering::Relaxed);
        let ip = Ipv4Addr::from(Ipv4Addr::new(10, 0, 64, 0).to_bits() + offset).to_string();
        self.talos.add(&ip, edit(Machine::metal(&name, &[&format!("{ip}/16")])));
        let kubelet = self.cluster.kubelet(&name, &ip)?.label(OWNER, &self.id);
        Ok(Member { name, ip, kubelet })
    }

    /// Boots a machine and registers its Node.
    pub async fn join_as(&self, edit: impl FnOnce(Machine) -> Machine) -> Result<Member> {
        let member = self.boot(edit)?;
        member.kubelet.register().await?;
        Ok(member)
    }

    /// The same, for plain bare metal.
    pub async fn join(&self) -> Result<Member> {
        self.join_as(|machine| machine).await
    }

    /// The label selector for this world's Nodes.
    pub fn selector(&self) -> String {
        format!("{OWNER}={}", self.id)
    }

    pub async fn node(&self, member: &Member) -> Result<Node> {
        self.api.node(&member.name).await
    }

    /// Patches a Node as the administrator.
    pub async fn patch(&self, member: &Member, patch: Value) -> Result<Node> {
        self.api.patch(&member.path(), &patch).await.map(Node)
    }

    /// Runs `reconcile -o json` with these arguments.
    pub async fn reconcile(&self, args: &[&str]) -> Result<Output> {
        self.product.run(&[&["reconcile", "-o", "json"], args].concat()).await
    }

    /// Reconciles one Node, expects `outcome` and its exit status, and gives the result.
    pub async fn expect(&self, member: &Member, outcome: &str) -> Result<Value> {
        let output = self.reconcile(&[&member.name]).await?.exited((outcome == "failed").into())?;
        let result = result_for(&output.json()?, &member.name)?;
        assert_eq!(result["outcome"], outcome, "{output:?}");
        Ok(result)
    }

    /// Expects one Node to fail and to stay as it was, and gives the error.
    pub async fn expect_failure(&self, member: &Member) -> Result<Value> {
        let before = self.node(member).await?;
        let mut result = self.expect(member, "failed").await?;
        assert_eq!(self.node(member).await?, before);
        Ok(result["error"].take())
    }

    /// Has the product use `account` from now on.
    pub fn run_as(&mut self, account: Account) -> Result<()> {
        self.product.home.write("kubeconfig", &account.kubeconfig)?;
        self.account = account;
        Ok(())
    }

    /// Has the product reach the apiserver through `proxy`.
    pub fn connect_through(&self, proxy: &ApiProxy) -> Result<()> {
        self.product.home.write("kubeconfig", proxy.kubeconfig(&self.account)?).map(drop)
    }

    /// Replaces the product's talosconfig.
    pub fn issue_talosconfig(&self, credentials: Credentials) -> Result<String> {
        self.product.home.write("talosconfig", self.talos.talosconfig_with(credentials))
    }

    /// Runs `work`, holds it at its first call to the machine, and lets it go on after `meanwhile`.
    pub async fn interrupt<T>(
        &self,
        member: &Member,
        work: impl Future<Output = Result<T>>,
        meanwhile: impl Future<Output = Result<()>>,
    ) -> Result<T> {
        let calls = self.talos.calls_for(&member.ip);
        self.talos.set(&member.ip, Fault::Hung);
        let interruption = async {
            let called = async || Ok((self.talos.calls_for(&member.ip) > calls).then_some(()));
            eventually("a call to the machine", called).await?;
            meanwhile.await?;
            self.talos.set(&member.ip, Fault::None);
            Ok(())
        };
        Ok(tokio::try_join!(work, interruption)?.0)
    }

    /// All that the product has asked of the apiserver, apart from recording Normal Events.
    pub fn requests(&self) -> Result<Vec<Request>> {
        let mut requests = self.cluster.requests(&self.account)?;
        requests.retain(|request| !request.is_normal_event);
        Ok(requests)
    }

    /// The resources that the product has written to, in order.
    pub fn writes(&self) -> Result<Vec<String>> {
        let writes = self.requests()?.into_iter().filter(Request::is_write);
        Ok(writes.map(|request| request.resource).collect())
    }

    #[track_caller]
    pub fn assert_nothing_was_called(&self) {
        assert_eq!(self.requests().expect("the audit log is readable"), []);
        assert_eq!(self.talos.calls(), 0);
    }
}

impl Member {
    pub fn path(&self) -> String {
        format!("/api/v1/nodes/{}", self.name)
    }

    /// The providerID that it gets on bare metal.
    pub fn metal_id(&self) -> String {
        format!("talos://metal/{}", self.ip)
    }
}

/// Makes a machine an AWS spot instance with a public address.
pub fn aws(machine: Machine) -> Machine {
    machine.address("external", "203.0.113.30/32").platform(|platform| {
        platform.platform = "aws".into();
        platform.region = "eu-west-1".into();
        platform.zone = "eu-west-1a".into();
        platform.instance_type = "m7g.large".into();
        platform.provider_id = AWS_ID.into();
        platform.spot = true;
    })
}

pub const AWS_ID: &str = "aws:///eu-west-1a/i-00000000000000abc";

/// A batch with the registration of each of these.
pub fn registrations(members: &[&Member]) -> Value {
    batch(members.iter().map(|member| created(&member.name)))
}

/// One object's entry in a report.
pub fn result_for(report: &Value, name: &str) -> Result<Value> {
    let result = results(report).find(|result| result["name"] == name);
    result.cloned().with_context(|| format!("no result for {name} in {report}"))
}

/// The outcomes in a report, in the order of the objects' names.
pub fn outcomes(report: &Value) -> Vec<&str> {
    let mut results: Vec<_> = results(report).collect();
    results.sort_by_key(|result| result["name"].as_str());
    results.iter().filter_map(|result| result["outcome"].as_str()).collect()
}

fn results(report: &Value) -> impl Iterator<Item = &Value> {
    report["results"].as_array().into_iter().flatten()
}

/// Asserts that `text` has each of `words`, in any case.
#[track_caller]
pub fn assert_mentions(text: impl ToString, words: &[&str]) {
    let text = text.to_string();
    for word in words {
        assert!(text.to_lowercase().contains(&word.to_lowercase()), "{word:?} is not in: {text}");
    }
}
