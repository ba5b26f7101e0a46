//! Talos's own replies, from `tests/data/recordings`, through the real binary.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use talos_sim::{Call, Replay, Script};
use test_bed::{Cluster, EndpointRecording, Node, NodeFields, Options, Recording};

use crate::cli::explain::offline;
use crate::world::{Member, World, assert_mentions, result_for};

/// Points the product at an endpoint that follows `script`.
fn replay(world: &World<'_>, script: Script) -> Result<Replay> {
    let replay = Replay::start(script)?;
    world.product.home.write("talosconfig", replay.talosconfig()?)?;
    Ok(replay)
}

/// The script of a control plane with these machines behind it.
fn control_plane(recordings: &[Recording]) -> Result<Script> {
    let mut script = Script::from([(None, EndpointRecording::load()?.itself)]);
    for Recording { node_ips, calls, .. } in recordings {
        script.extend(node_ips.iter().map(|ip| (Some(ip.clone()), calls.clone())));
    }
    Ok(script)
}

async fn register(world: &World<'_>, recording: &Recording) -> Result<Member> {
    let (name, ip) = (recording.nodename.clone(), recording.node_ips[0].clone());
    let kubelet = world.cluster.kubelet(&name, &recording.node_ips.join(","))?;
    kubelet.register().await?;
    Ok(Member { name, ip, kubelet })
}

/// Runs `check` on every recording, and reports all that fail.
async fn for_each(check: impl AsyncFn(&Recording) -> Result<()>) -> Result<()> {
    let (recordings, mut failures) = (Recording::all()?, Vec::new());
    assert_eq!(
        recordings.len(),
        31,
        "a recording was lost, or docs/testing.md needs its new count"
    );
    for recording in &recordings {
        let failure = check(recording).await.err();
        failures.extend(failure.map(|error| format!("{}: {error:#}", recording.name)));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
    Ok(())
}

fn is_beta(label: &str) -> bool {
    label.contains("beta.kubernetes.io/")
}

/// What a Node has gained since it registered as `before`.
fn written(before: &Node, node: &Node) -> NodeFields {
    let labels = node.0["metadata"]["labels"].as_object().into_iter().flatten();
    NodeFields {
        waits: !node.is_released(),
        provider_id: node.provider_id().map(String::from),
        labels: labels
            .filter(|(key, _)| before.label(key).is_none() && !is_beta(key))
            .filter_map(|(key, value)| Some((key.clone(), value.as_str()?.into())))
            .collect(),
        addresses: node.addresses(),
    }
}

/// What an explanation says that a new Node would gain.
fn foretold(explanation: &Value) -> NodeFields {
    let waits = explanation["error"]["retryable"] == true;
    let mut fields = NodeFields { waits, ..NodeFields::default() };
    for change in explanation["changes"].as_array().into_iter().flatten() {
        let [field, to] = ["field", "to"].map(|key| change[key].as_str().unwrap_or_default());
        let label = field.strip_prefix("metadata.labels[").and_then(|key| key.strip_suffix(']'));
        match (field, label) {
            ("spec.providerID", _) => fields.provider_id = Some(to.into()),
            ("status.addresses", _) => fields.addresses = to.split(", ").map(Into::into).collect(),
            (_, Some(key)) if !is_beta(key) => _ = fields.labels.insert(key.into(), to.into()),
            _ => {}
        }
    }
    fields
}

#[tokio::test]
async fn every_machine_gives_its_node_and_gets_its_certificate() -> Result<()> {
    // The Nodes' names are recorded too, so they cannot be kept apart from other tests' names.
    let cluster = Cluster::start(Options::default()).await?;
    let world = World::running(&cluster, "cloud-node,node-csr-approval").await?;
    let _talos = replay(&world, control_plane(&Recording::all()?)?)?;
    for_each(async |recording| {
        let member = register(&world, recording).await?;
        let before = world.node(&member).await?;
        let output = world.reconcile(&[&member.name]).await?;
        let (result, node) =
            (result_for(&output.json()?, &member.name)?, world.node(&member).await?);
        let fields = written(&before, &node);
        ensure!(fields == recording.expect, "{fields:?} is not {:?}: {result}", recording.expect);
        if fields.waits {
            ensure!(node == before && result["error"]["retryable"] == true, "{result}");
            return output.exited(1).map(drop);
        }
        output.exited(0)?;

        // A kubelet asks for a certificate with every address of its Node.
        let names = fields.addresses.iter().filter_map(|address| address.split('=').nth(1));
        let csr = member.kubelet.ask_for(&Vec::from_iter(names)).await?;
        let report = world.reconcile(&[&member.name]).await?.json()?;
        ensure!(result_for(&report, &csr)?["outcome"] == "approved", "{report}");
        ensure!(world.node(&member).await? == node, "the second run changed the Node: {report}");
        Ok(())
    })
    .await
}

async fn explained(recording: &Recording, yaml: &str) -> Result<Value> {
    let output = offline("", yaml, &[&recording.nodename, "-o=json"]).await?;
    output.exited(recording.expect.waits.into())?.json()
}

#[tokio::test]
async fn what_talosctl_printed_foretells_the_same_node() -> Result<()> {
    for_each(async |recording| {
        // This machine's own address is nowhere in talosctl's output, so an operator has to add it.
        let yaml = match recording.name.as_str() {
            "metal-ptp" => recording.yaml.replace(PEER, &format!("{PEER}    local: 192.0.2.18\n")),
            _ => recording.yaml.clone(),
        };
        let fields = foretold(&explained(recording, &yaml).await?);
        ensure!(fields == recording.expect, "{fields:?} is not {:?}", recording.expect);
        Ok(())
    })
    .await
}

const OPTIONAL_FACTS: &str = "
reconciler: {version: 2}
transformations:
  - annotations: {machine: '{{ .MachineType }} {{ .TalosVersion }}'}
  - nodeSelector: [matchExpressions: [{key: 'pciDevices.1002:*:03', operator: Exists}]]
    annotations: {gpu: amd}
  - nodeSelector: [matchExpressions: [{key: extensions.iscsi-tools, operator: Exists}]]
    annotations: {iscsi: '{{ index .Extensions \"iscsi-tools\" }}'}
";

#[tokio::test]
async fn booted_machines_give_the_same_optional_facts_live_and_saved() -> Result<()> {
    let mut world = World::new().await?;
    world.product.configure(OPTIONAL_FACTS)?;
    for (name, devices, annotations) in [
        ("booted-qemu-worker", 12, json!(["worker v1.13.9", "amd", "v0.2.0"])),
        // It has no PCI bus, no SMBIOS and no extensions.
        ("booted-uml-controlplane", 0, json!(["controlplane v1.13.9", null, null])),
    ] {
        let recording = Recording::named(name)?;
        let _talos = replay(&world, control_plane(std::slice::from_ref(&recording))?)?;
        let ip = recording.node_ips[0].clone();
        let mut kubelet = world.cluster.kubelet(&recording.nodename, &ip)?;
        kubelet.manifest["status"]["nodeInfo"]["osImage"] = "Talos (v1.13.9)".into();
        kubelet.register().await?;
        let member = Member { name: recording.nodename.clone(), ip, kubelet };

        let live = world.product.run(&["explain", "-o=json", &member.name]).await?;
        let live = live.exited(0)?.json()?;
        let saved = offline(OPTIONAL_FACTS, &recording.yaml, &[&member.name, "-o=json"]).await?;
        let saved = saved.exited(0)?.json()?;
        assert_eq!(saved["facts"], live["facts"], "{name}");
        assert_eq!(saved["rules"], live["rules"], "{name}");
        let facts = live["facts"].as_object().context("there are no facts")?;
        assert_eq!(facts.keys().filter(|fact| fact.starts_with("PCIDevices.")).count(), devices);

        world.expect(&member, "initialized").await?;
        let node = world.node(&member).await?.0;
        let written = ["machine", "gpu", "iscsi"].map(|key| &node["metadata"]["annotations"][key]);
        assert_eq!(json!(written), annotations, "{name}");
    }
    Ok(())
}

const PEER: &str = "    address: 192.0.2.17/32\n";

#[tokio::test]
async fn explain_does_not_take_a_point_to_point_peer_for_the_machine() -> Result<()> {
    let recording = Recording::named("metal-ptp")?;
    let explanation = explained(&recording, &recording.yaml).await?;
    let addresses = vec!["InternalIP=10.0.0.12".into(), "Hostname=ptp-1".into()];
    assert_eq!(foretold(&explanation), NodeFields { addresses, ..recording.expect });
    let mut addresses = explanation["addresses"].as_array().into_iter().flatten();
    let peer = addresses
        .find(|address| address["address"] == "192.0.2.17/32")
        .context("it is not listed")?;
    assert_eq!(peer["kept"], false);
    assert_mentions(&peer["reason"], &["point-to-point"]);
    assert_mentions(&explanation["notes"], &["`local:"]);
    Ok(())
}

fn error(situation: &str) -> Result<Vec<Call>> {
    EndpointRecording::load()?.errors.remove(situation).context("no such error was recorded")
}

#[tokio::test]
async fn each_error_is_reported_with_its_remedy() -> Result<()> {
    for (situation, retryable, cause, remedy) in [
        ("worker as endpoint, other node", false, "no request forwarding", "control plane"),
        ("role os:etcd:backup", false, "not authorized", "os:reader"),
        ("no machine at the address", true, "no route to host", "the machine is up"),
        ("nothing listens at the address", true, "connection refused", "port 50000"),
    ] {
        let world = World::new().await?;
        let (member, mut script) = (world.join().await?, control_plane(&[])?);
        script.insert(Some(member.ip.clone()), error(situation)?);
        let _talos = replay(&world, script)?;
        let failure = world.expect_failure(&member).await?;
        assert_eq!(failure["retryable"], retryable, "{situation}: {failure}");
        assert_mentions(&failure["cause"], &[cause]);
        assert_mentions(&failure["remedy"], &[remedy]);
    }
    Ok(())
}

#[tokio::test]
async fn a_type_that_an_older_talos_lacks_keeps_no_node_waiting() -> Result<()> {
    let (world, mut recording) = (World::new().await?, Recording::named("vmware")?);
    let call = recording.calls.iter_mut().find(|call| call.name == "nodeipconfig");
    call.context("it was not recorded")?.status =
        error("type that this version lacks")?.remove(0).status;
    let member = register(&world, &recording).await?;
    let _talos = replay(&world, control_plane(&[recording])?)?;
    world.expect(&member, "initialized").await.map(drop)
}

#[tokio::test]
async fn doctor_tells_a_control_plane_from_a_worker() -> Result<()> {
    let world = World::new().await?;
    for (itself, words) in [
        (EndpointRecording::load()?.itself, "v1.13.9"),
        (error("worker as endpoint, itself")?, "is a worker"),
    ] {
        let _talos = replay(&world, Script::from([(None, itself)]))?;
        assert_mentions(world.product.run(&["doctor", "--timeout=10s"]).await?.stdout, &[words]);
    }
    Ok(())
}
