//! The simulator shares its `.proto` files with the product, so the real talosctl checks it.

use std::process::Command;

use anyhow::Result;
use serde_json::{Deserializer, Value, json};
use talos_sim::{Credentials, Fault, Machine, Role, Simulator};
use test_bed::programs::{self, TALOSCTL};
use test_bed::{Output, Process, Scratch};

const IP: &str = "10.0.0.11";

async fn simulator() -> Result<Simulator> {
    let machine = Machine::metal("one", &["fd00::11/64", "10.0.0.11/24"])
        .vip("eth0", "10.0.0.5")
        .platform(|p| (p.hostname, p.spot) = ("one.example.com".into(), true))
        .system(|s| s.serial_number = "007".into());
    let talos = Simulator::start().await?;
    talos.add(IP, Machine { control_plane: true, ..machine });
    Ok(talos)
}

async fn talosctl(talosconfig: &str, args: &[&str]) -> Result<Output> {
    talosctl_at(IP, talosconfig, args).await
}

/// Runs the real talosctl on the machine at `ip`.
pub async fn talosctl_at(ip: &str, talosconfig: &str, args: &[&str]) -> Result<Output> {
    let home = Scratch::new()?;
    let mut command = Command::new(programs::find(&TALOSCTL).await?);
    command.env("HOME", home.path()).env("TALOSCONFIG", home.write("talosconfig", talosconfig)?);
    Process::spawn(command.args(["--nodes", ip]).args(args))?.wait().await
}

/// The specs that `talosctl get` prints.
async fn get(talos: &Simulator, what: &[&str]) -> Result<Vec<Value>> {
    let args = [&["get", "--output=json"], what].concat();
    let output = talosctl(&talos.talosconfig(), &args).await?.exited(0)?;
    let resources = Deserializer::from_str(&output.stdout).into_iter::<Value>();
    resources.map(|resource| Ok(resource?["spec"].take())).collect()
}

async fn refusal(talosconfig: &str) -> Result<String> {
    Ok(talosctl(talosconfig, &["get", "nodename"]).await?.exited(1)?.stderr)
}

#[tokio::test]
async fn talosctl_reads_the_version() -> Result<()> {
    let talos = simulator().await?;
    let output = talosctl(&talos.talosconfig(), &["version"]).await?.exited(0)?;
    let (_, server) = output.stdout.split_once("Server:").unwrap();
    assert!(server.contains("v1.12.6"), "{output:?}");
    assert_eq!(talos.calls_for(IP), 1);
    Ok(())
}

#[tokio::test]
async fn talosctl_gets_each_single_resource() -> Result<()> {
    let talos = simulator().await?;
    let (pods, services) = ("10.244.0.0/16", "10.96.0.0/12");
    for (what, spec) in [
        (
            ["platformmetadata", "platformmetadata"],
            json!({"platform": "metal", "hostname": "one.example.com", "spot": true}),
        ),
        (["systeminformation", "systeminformation"], json!({"serialnumber": "007"})),
        (["hostnamestatus", "hostname"], json!({"hostname": "one", "domainname": "example.com"})),
        (["nodename", "nodename"], json!({"nodename": "one"})),
        (["nodeipconfig", "kubelet"], json!({"excludeSubnets": [pods, services, "10.0.0.5"]})),
        (
            ["controllermanagerconfig", "kube-controller-manager"],
            json!({"cloudProvider": "external", "podCIDRs": [pods], "serviceCIDRs": [services]}),
        ),
    ] {
        assert_eq!(get(&talos, &what).await?, [spec]);
    }
    Ok(())
}

#[tokio::test]
async fn talosctl_lists_addresses() -> Result<()> {
    let talos = simulator().await?;
    let statuses = get(&talos, &["addressstatuses"]).await?;
    let addresses: Vec<_> = statuses.iter().map(|spec| &spec["address"]).collect();
    assert_eq!(addresses, ["10.0.0.11/24", "10.0.0.5/32", "fd00::11/64"]);
    assert_eq!(statuses[2]["flags"], "permanent");
    let specs = get(&talos, &["addressspecs", "--namespace=network-config"]).await?;
    assert_eq!(specs.last(), Some(&json!({"address": "10.0.0.5/32", "linkName": "eth0"})));
    Ok(())
}

#[tokio::test]
async fn talosctl_is_told_that_a_machine_is_down() -> Result<()> {
    let talos = simulator().await?;
    talos.set(IP, Fault::Down);
    let error = refusal(&talos.talosconfig()).await?;
    assert!(error.contains("Unavailable") && error.contains(IP), "{error}");
    Ok(())
}

#[tokio::test]
async fn talosctl_is_not_forwarded_by_a_worker() -> Result<()> {
    let talos = simulator().await?;
    talos.add("10.0.0.12", Machine::metal("two", &[]));
    let endpoints = Some(vec![talos.add_endpoint(Role::Worker("10.0.0.12")).await.to_string()]);
    let talosconfig = talos.talosconfig_with(Credentials { endpoints, ..Credentials::default() });
    let error = refusal(&talosconfig).await?;
    assert!(error.contains("PermissionDenied"), "{error}");
    Ok(())
}

#[tokio::test]
async fn talosctl_makes_no_call_with_credentials_from_an_old_ca() -> Result<()> {
    let talos = simulator().await?;
    let old = talos.talosconfig();
    talos.rotate_ca();
    let error = refusal(&old).await?;
    assert!(error.contains("certificate"), "{error}");
    assert_eq!(talos.calls(), 0);
    Ok(())
}
