//! A machine: a real kubelet and containerd in namespaces of their own, and the ports that Talos
//! would serve there.

use std::collections::HashMap;
use std::fs::File;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::AsFd;
use std::process::Command;

use anyhow::{Result, anyhow};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde_json::json;
use test_bed::{Cluster, Process, Scratch, Wire};

use crate::assets::{Assets, PAUSE_IMAGE};
use crate::shell::sh;

pub const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

/// What a machine can listen on, besides its kubelet's port.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Port {
    ApiServer,
    KubePrism,
    /// The `kubernetes` Service, as kube-proxy would provide it.
    Service,
    Talos,
    /// The Service `talos.default`, which leads to any control plane's Talos API.
    TalosService,
    /// The kubelet's own way to the API server, so that a test can close all the others.
    ForKubelet,
}

impl Port {
    fn address(self) -> &'static str {
        match self {
            Self::ApiServer => "127.0.0.1:6443",
            Self::KubePrism => "127.0.0.1:7445",
            Self::Service => "10.96.0.1:443",
            Self::Talos => "0.0.0.0:50000",
            Self::TalosService => "10.96.0.2:50000",
            Self::ForKubelet => "127.0.0.1:7446",
        }
    }
}

/// Dropping it switches it off.
pub struct Machine {
    pub name: String,
    pub ip: String,
    /// The images that it has before its kubelet starts.
    pub images: Vec<String>,
    process: Option<Process>,
    wires: HashMap<Port, Wire>,
    home: Scratch,
}

impl Machine {
    /// Makes the network that all machines join. Call it once.
    pub fn make_network() -> Result<()> {
        // Without an address of its own, the bridge borrows a machine's, and loses it with that one.
        let script = "
            mount --types tmpfs tmpfs /run
            ip link set lo up
            ip link add lan address 02:00:00:00:00:01 type bridge
            ip address add 10.5.0.1/24 dev lan
            ip link set lan up
            printf '%s\\n' '127.0.0.1 localhost' '10.5.0.1 registry.example.com' >/run/hosts
            mount --bind /run/hosts /etc/hosts";
        sh(script, &[]).map(drop)
    }

    /// Connects a machine to that network. Nothing runs on it yet.
    pub fn new(name: &str, ip: &str) -> Result<Self> {
        let script = r#"
            ip netns add "$1"
            ip link add name "$1" type veth peer name eth0 netns "$1"
            ip link set dev "$1" master lan up
            ip -netns "$1" address add "$2/24" dev eth0
            ip -netns "$1" address add 10.96.0.1/32 dev lo
            ip -netns "$1" address add 10.96.0.2/32 dev lo
            ip -netns "$1" link set eth0 up
            ip -netns "$1" link set lo up"#;
        sh(script, &[&name, &ip])?;
        let (name, ip, home) = (name.into(), ip.into(), Scratch::new()?);
        Ok(Self { name, ip, images: Vec::new(), process: None, wires: HashMap::new(), home })
    }

    /// Has `port` on this machine lead to `server`.
    pub fn open(&mut self, port: Port, server: SocketAddr) -> Result<()> {
        let namespace = File::open(format!("/run/netns/{}", self.name))?;
        // A socket stays in the namespace of the thread that made it.
        let bind = move || {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
            TcpListener::bind(port.address())
        };
        let listener = std::thread::spawn(bind).join().map_err(|_| anyhow!("cannot bind"))??;
        self.wires.insert(port, Wire::from(listener, server)?);
        Ok(())
    }

    pub async fn close(&mut self, port: Port) {
        self.wires.remove(&port);
        // The socket closes when its aborted task next runs.
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }

    /// Starts containerd, and then the kubelet, which registers its Node.
    pub fn boot(
        &mut self,
        cluster: &Cluster,
        assets: &Assets,
        is_control_plane: bool,
    ) -> Result<()> {
        self.open(Port::ForKubelet, cluster.address())?;
        let (home, user) = (&self.home, format!("system:node:{}", self.name));
        let credentials = cluster.authority().client(&user, Some("system:nodes"))?;
        let kubeconfig = cluster.certificate_kubeconfig(&credentials);
        let server = cluster.address().to_string();
        home.write("kubeconfig", kubeconfig.replace(&server, Port::ForKubelet.address()))?;
        home.write("os-release", "PRETTY_NAME=\"Talos (v1.12.6)\"\n")?;
        home.write("containerd.toml", containerd_config(home))?;
        let ca = home.write("ca.crt", cluster.authority().certificate())?;
        home.write("kubelet.json", kubelet_config(&ca, is_control_plane))?;

        let mut command = Command::new("nsenter");
        command.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        command.arg(format!("--net=/run/netns/{}", self.name));
        command.args(["unshare", "--mount", "--pid", "--uts", "--ipc", "--fork", "--kill-child"]);
        command.args(["--mount-proc", "bash", "-c", include_str!("machine.sh"), "machine"]);
        command.arg(home.path()).arg(&assets.0).arg(self.images.join(" ")).arg(&self.ip);
        command.arg("--cloud-provider=external").arg(format!("--hostname-override={}", self.name));
        self.process = Some(Process::spawn(&command)?);
        Ok(())
    }

    /// Any network makes the Node ready. No plugin is run, since all pods use the host network.
    pub fn install_cni(&self) -> Result<()> {
        let network =
            json!({"cniVersion": "0.4.0", "name": "test", "plugins": [{"type": "loopback"}]});
        self.home.write("cni/test.conflist", network.to_string()).map(drop)
    }

    /// Kills containerd. The kubelet goes on reporting.
    pub fn stop_runtime(&self) -> Result<()> {
        Ok(std::fs::write(self.home.join("commands"), "stop-runtime\n")?)
    }

    /// Gives the machine another address, and restarts its kubelet without a serving certificate.
    pub fn restart_kubelet(&mut self, ip: &str) -> Result<()> {
        let script = r#"
            ip -netns "$1" address del "$2/24" dev eth0
            ip -netns "$1" address add "$3/24" dev eth0"#;
        sh(script, &[&self.name, &self.ip, &ip])?;
        self.ip = ip.into();
        Ok(std::fs::write(self.home.join("commands"), format!("restart-kubelet {ip}\n"))?)
    }

    /// What the kubelet has logged.
    pub fn log(&self) -> String {
        self.process.as_ref().map(Process::stderr).unwrap_or_default()
    }
}

fn containerd_config(home: &Scratch) -> String {
    let (cni, runc) = (home.join("cni"), home.join("runc-rootless"));
    format!(
        r#"version = 2
        disabled_plugins = ["io.containerd.internal.v1.opt"]
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{PAUSE_IMAGE}"
        disable_cgroup = true
        disable_apparmor = true
        restrict_oom_score_adj = true
        cni.conf_dir = "{cni}"
        [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
        runtime_type = "io.containerd.runc.v2"
        options.BinaryName = "{runc}"
        "#
    )
}

fn kubelet_config(ca: &str, is_control_plane: bool) -> String {
    let taint = is_control_plane.then(|| json!({"key": CONTROL_PLANE, "effect": "NoSchedule"}));
    let config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": ca}},
        "serverTLSBootstrap": true,
        "registerWithTaints": Vec::from_iter(taint),
        // The rest keeps it from changing the host, and from judging the host's disk and memory.
        "protectKernelDefaults": true,
        "cgroupsPerQOS": false,
        // Without cgroups, the kubelet panics in that code.
        "featureGates": {"InPlacePodVerticalScaling": false},
        "enforceNodeAllocatable": [],
        "oomScoreAdj": 0,
        "failSwapOn": false,
        "makeIPTablesUtilChains": false,
        "volumePluginDir": "/run/volume-plugins",
        "resolvConf": "",
        "evictionHard": {"memory.available": "1Mi"},
        "imageGCHighThresholdPercent": 100,
    });
    config.to_string()
}
