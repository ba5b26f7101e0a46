//! What the chart gives an operator to see that it works. `infra/alerts/check` tests the alerts.

use anyhow::Result;
use serde_json::{Value, json};
use test_bed::{Cluster, Options, Product, Server};

use super::pod::Pod;
use super::workloads::install;
use super::{pod_spec, text};
use crate::cli::doctor::doctor;
use crate::world::{World, assert_mentions};

#[tokio::test]
async fn the_sweep_may_write_its_own_lease_alone_and_leads_a_command_to_the_config() -> Result<()> {
    const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
    let cluster = Cluster::start(Options::default()).await?;
    let world = World::on(&cluster).await?;
    let values = json!({"transformations": [{"labels": {"ruled": "yes"}}], "logFormat": "json"});
    let release = install(&world, values).await?;
    let kubeconfig = std::fs::read_to_string(cluster.admin_kubeconfig()?)?;
    let (laptop, member) =
        (Product::new(&kubeconfig, &world.talos.talosconfig())?, world.join().await?);
    laptop.run(&["reconcile", &member.name]).await?.exited(0)?;
    assert_eq!(world.node(&member).await?.label("ruled"), Some("yes"), "before the first sweep");
    doctor(&laptop, "").await?.has("last-sweep", "warning", &["since it was installed"]);

    let mut sweep = pod_spec(&release.object("CronJob").await?).clone();
    let lease = release.object("Lease").await?["metadata"]["name"].take();
    let pod = Pod::prepare(&world, &sweep).await?;
    // The second sweep has to create it.
    for _ in 0..2 {
        assert_eq!(pod.start()?.wait().await?.exited(0)?.stdout, "", "JSON logs have no table");
        let checks = doctor(&laptop, "").await?;
        for check in ["last-sweep", "talos-cluster", "cronjob", "wake-trigger"] {
            checks.has(check, "ok", &[]);
        }
        world.api.delete(&format!("{LEASES}/{}", text(&lease))).await?;
    }

    sweep["containers"][0]["args"].as_array_mut().into_iter().for_each(|args| {
        args.push("--status-lease=other".into());
    });
    let output = Pod::prepare(&world, &sweep).await?.start()?.wait().await?.exited(0)?;
    assert_mentions(output.stderr, &["was not renewed", "403"]);
    Ok(())
}

#[tokio::test]
async fn the_relays_probes_and_its_pod_monitor_lead_to_its_port() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let world = World::on(&cluster).await?;
    let metrics = json!({"enabled": true, "port": 9000, "podMonitor": {"enabled": true}});
    let release = install(&world, json!({"relay": {"enabled": true, "metrics": metrics}})).await?;
    let (relay, monitor) =
        (release.object("Deployment").await?, release.object("PodMonitor").await?);
    assert_eq!(monitor["spec"]["selector"], relay["spec"]["selector"]);

    let spec = pod_spec(&relay)
        .to_string()
        .replace("--metrics-listen=:9000", "--metrics-listen=127.0.0.1:0");
    let spec: Value = serde_json::from_str(&spec)?;
    let container = &spec["containers"][0];
    assert_mentions(&container["args"], &["127.0.0.1:0"]);
    assert_eq!(container["ports"], json!([{"name": "metrics", "containerPort": 9000}]));
    assert_eq!(monitor["spec"]["podMetricsEndpoints"], json!([{"port": "metrics"}]));
    let pod = Pod::prepare(&world, &spec).await?;
    let server = Server::attach(pod.start()?, "", None).await?;
    for probe in ["livenessProbe", "readinessProbe"] {
        assert_eq!(container[probe]["httpGet"]["port"], "metrics");
        assert_eq!(server.get(text(&container[probe]["httpGet"]["path"])).await?.status, 200);
    }
    Ok(())
}
