//! Commands that an operator runs beside an installation.

use anyhow::Result;
use serde_json::{Value, json};
use talos_sim::{Machine, Simulator};
use test_bed::{Cluster, Options, Product, free_address};

use super::{LEASES, RULE, TYPO, laptop, sweep_as};
use crate::cli::doctor::doctor;
use crate::triggers::fence;
use crate::world::{Member, World, assert_mentions, aws};

const IPAM: [&str; 4] = [
    "--controllers=*,node-ipam-controller",
    "--allocate-node-cidrs",
    "--node-cidr-mask-size-ipv4=26",
    "--claim-namespace=kube-system",
];

/// Another Talos cluster, which has a machine with the name and the address of `member`.
async fn other_cluster(member: &Member) -> Result<Simulator> {
    let (other, machine) = (Simulator::start().await?, Machine::metal(&member.name, &[]));
    let machine = aws(machine).address("eth0", &format!("{}/16", member.ip));
    other.add(&member.ip, machine.system(|it| it.uuid = uuid('b')));
    other.set_cluster_id("other");
    Ok(other)
}

fn uuid(last: char) -> String {
    format!("4c4c4544-0042-3510-8052-b4c04f4e373{last}")
}

async fn assert_refused(product: &Product, member: &Member, words: &[&str]) -> Result<()> {
    let output = product.run(&["reconcile", &member.name]).await?.exited(1)?;
    assert_mentions(output.stdout, words);
    Ok(())
}

#[tokio::test]
async fn a_command_without_a_config_does_what_the_installation_would() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let world = World::on(&cluster).await?;
    sweep_as(&world, "ours", RULE, &IPAM).await?.exited(0)?;
    sweep_as(&world, "approver", "", &["--controllers=node-csr-approval"]).await?.exited(0)?;
    let (laptop, database, other) = (laptop(&world)?, world.join().await?, world.join().await?);

    let explained = laptop.run(&["explain", &database.name]).await?.exited(0)?;
    assert_mentions(explained.stdout, &["+ spec.taints[example.com/database:NoSchedule]"]);
    let checks = doctor(&laptop, "--installation=ours").await?;
    checks.has("controllers", "ok", &["cloud-node,node-ipam-controller"]);
    checks.has("last-sweep", "ok", &["0 failed"]);
    checks.has("talos-cluster", "ok", &[]);

    let output = laptop.run(&["reconcile", &database.name]).await?.exited(0)?;
    assert_mentions(output.stderr, &["the ConfigMap kube-system/ours", "node-ipam-controller"]);
    let node = world.node(&database).await?;
    assert!(node.is_released());
    assert_mentions(&node.0["spec"], &["example.com/database", "/26"]);

    // A flag counts even where it gives the default.
    laptop.run(&["reconcile", &other.name, "--controllers=cloud-node"]).await?.exited(0)?;
    let spec = world.node(&other).await?.0["spec"].take();
    assert_mentions(&spec, &["example.com/database"]);
    assert_eq!(spec["podCIDR"], Value::Null);

    // One size for all families replaces the installation's size for IPv4.
    let sized = ["reconcile", "--dry-run", &other.name, "--node-cidr-mask-size=27"];
    assert_mentions(laptop.run(&sized).await?.exited(0)?.stdout, &["/27"]);

    let own = ["reconcile", &other.name, "--cloud-config", &laptop.home.write("own", "{}")?];
    assert_mentions(laptop.run(&own).await?.exited(0)?.stderr, &["not the installed config"]);
    let misnamed = laptop.run(&["reconcile", "--all", "--installation=our"]).await?.exited(2)?;
    assert_mentions(misnamed.stderr, &["kube-system/our is missing"]);

    sweep_as(&world, "ours", TYPO, &[]).await?.exited(2)?;
    doctor(&laptop, "").await?.has("config", "failed", &["ConfigMap kube-system/ours", "line 2"]);
    Ok(())
}

#[tokio::test]
async fn a_config_that_cannot_be_read_stops_a_release_unless_that_is_overridden() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let world = World::on(&cluster).await?;
    let mut function = laptop(&world)?;
    function.configure(RULE)?;
    function.set("TALOS_RECONCILER_STATUS_LEASE", "function");
    function.lambda().await?.invoke(&json!({"all": true})).await?;
    let (laptop, member) = (laptop(&world)?, world.join().await?);
    let before = world.node(&member).await?;

    assert_refused(&laptop, &member, &["cannot be read", "--cloud-config", "--installation=none"])
        .await?;
    doctor(&laptop, "").await?.has("installation", "warning", &["--cloud-config"]);
    let newer =
        json!({"metadata": {"annotations": {"talos-reconciler/status": r#"{"version": 2}"#}}});
    world.api.patch(&format!("{LEASES}/function"), &newer).await?;
    assert_refused(&laptop, &member, &["version 2"]).await?;
    sweep_as(&world, "second", "reconciler: {nodeSelector: a=b}", &[]).await?.exited(0)?;
    assert_refused(&laptop, &member, &["function, second", "--installation"]).await?;
    assert_eq!(world.node(&member).await?, before);

    laptop.run(&["reconcile", &member.name, "--installation=none"]).await?.exited(0)?;
    assert!(world.node(&member).await?.is_released());
    Ok(())
}

#[tokio::test]
async fn another_clusters_talosconfig_is_refused_and_doctor_examines_the_workloads() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let world = World::on(&cluster).await?;
    sweep_as(&world, "ours", RULE, &[]).await?.exited(0)?;
    let (mut laptop, member) = (laptop(&world)?, world.join().await?);
    let (before, other) = (world.node(&member).await?, other_cluster(&member).await?);
    laptop.home.write("talosconfig", other.talosconfig())?;
    for has_config in [false, true] {
        if has_config {
            laptop.configure(RULE)?;
        }
        for command in ["reconcile", "explain"] {
            let output = laptop.run(&[command, &member.name]).await?.exited(2)?;
            assert_mentions(output.stderr, &["another cluster's", "--talos-context"]);
        }
    }
    other.set_cluster_id("");
    assert_mentions(laptop.run(&["reconcile", &member.name]).await?.exited(2)?.stderr, &["no ID"]);
    other.set_cluster_id("other");
    assert_eq!(world.node(&member).await?, before);

    let labels = json!({"app.kubernetes.io/name": "renamed", "app.kubernetes.io/instance": "ours"});
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]});
    let spec = json!({"schedule": "@daily", "suspend": true, "jobTemplate": {"spec": {"template": {"spec": pod}}}});
    let cron_job = json!({"metadata": {"name": "sweep", "labels": labels}, "spec": spec});
    world.api.create("/apis/batch/v1/namespaces/kube-system/cronjobs", &cron_job).await?;
    let checks = doctor(&laptop, "--sweep-overdue-after=1ms").await?;
    checks.has("talos-cluster", "failed", &["other", "simulator"]);
    checks.has("cronjob", "failed", &["kube-system/sweep is suspended"]);
    checks.has("last-sweep", "failed", &["last worked"]);
    Ok(())
}

#[tokio::test]
async fn without_a_lease_the_machines_uuids_show_another_cluster() -> Result<()> {
    let mut world = World::new().await?;
    world.product.configure(&fence(&world))?;
    let mut member = world.boot(|machine| machine.system(|it| it.uuid = uuid('a')))?;
    member.kubelet.manifest["status"]["nodeInfo"]["systemUUID"] = uuid('A').into();
    member.kubelet.register().await?;
    doctor(&world.product, "").await?.has("talos-cluster", "ok", &[]);
    world.reconcile(&[&member.name, "--dry-run"]).await?.exited(0)?;

    let other = other_cluster(&member).await?;
    world.product.home.write("talosconfig", other.talosconfig())?;
    doctor(&world.product, "").await?.has("talos-cluster", "failed", &[&member.name, "UUID"]);
    assert_mentions(&world.expect_failure(&member).await?["cause"], &["another UUID"]);
    Ok(())
}

#[tokio::test]
async fn a_context_can_be_chosen() -> Result<()> {
    let world = World::new().await?;
    let mut config: Value = serde_json::from_str(&world.account.kubeconfig)?;
    let dead =
        json!({"name": "dead", "cluster": {"server": format!("https://{}", free_address()?)}});
    config["clusters"] = json!([config["clusters"][0], dead]);
    let context = json!({"name": "dead", "context": {"cluster": "dead", "user": "test-bed"}});
    config["contexts"] = json!([config["contexts"][0], context]);
    config["current-context"] = "dead".into();
    world.product.home.write("kubeconfig", config.to_string())?;

    let member = world.join().await?;
    world.reconcile(&[&member.name, "--context=test-bed"]).await?.exited(0)?;
    assert!(world.node(&member).await?.is_released());
    for command in [&["reconcile", "--all"][..], &["setup", "kubeconfig"], &["relay"]] {
        let output =
            world.product.run(&[command, &["--context=test"]].concat()).await?.exited(2)?;
        assert_mentions(output.stderr, &[r#"no context "test""#, "test-bed"]);
    }
    Ok(())
}

#[tokio::test]
async fn a_talosconfig_variable_that_names_no_file_is_refused() -> Result<()> {
    let mut world = World::new().await?;
    world.product.home.write(".talos/config", world.talos.talosconfig())?;
    world.product.set("TALOSCONFIG", "staging.yaml");
    let output = world.reconcile(&[&world.join().await?.name]).await?.exited(2)?;
    assert_mentions(output.stderr, &["staging.yaml", "No such file"]);
    assert!(world.writes()?.is_empty());
    Ok(())
}
