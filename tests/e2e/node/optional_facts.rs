//! The facts that are read only when a rule names them. Their recipes run in `recipes`.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use reconciler_model::OptionalFact;
use serde_json::{Value, json};
use talos_sim::{Machine, Omni, OmniRole, PciScan};
use test_bed::eventually;

use crate::cli::explain::offline;
use crate::credentials::omni::{behind_omni, register};
use crate::harness::simulator::talosctl_at;
use crate::node::recipes::{cooking, recipe};
use crate::world::{Member, World, assert_mentions, outcomes, registrations};

pub const GPU_TAINT: &str = "nvidia.com/gpu=present:NoSchedule";
pub const SAVED: &str = include_str!("../../data/optional-facts.yaml");
const BASIC: &str = include_str!("../../data/facts.yaml");
const GPU_RECIPE: &str = "NVIDIA GPUs by PCI ID";
const PCI: &str = "PCIDevices.hardware.talos.dev";

/// Adds two NVIDIA GPUs. They come after so many other devices that a slow scan is late with them.
pub fn gpus(machine: Machine) -> Machine {
    let machine = (0..100).fold(machine, |machine, _| machine.pci(0x8086, 0x347a, 0x0604));
    machine.pci(0x10de, 0x2330, 0x0302).pci(0x10de, 0x2330, 0x0302)
}

/// Gives a machine a UUID that ends in `number`, and these labels in Omni's cluster.
pub fn in_omni(number: u8, labels: &[(&str, &str)]) -> impl FnOnce(Machine) -> Machine {
    move |mut machine| {
        let labels = [("omni.sidero.dev/cluster", Omni::CLUSTER)].iter().chain(labels);
        machine.omni_labels = labels.map(|&(key, value)| (key.into(), value.into())).collect();
        machine.system(|system| system.uuid = format!("42000000-aaaa-4bbb-8ccc-{number:012}"))
    }
}

/// Puts a GPU machine in this state behind the Node of `member`.
fn reboot(world: &World<'_>, member: &Member, pci_scan: PciScan) {
    let machine = gpus(Machine::metal(&member.name, &[&format!("{}/16", member.ip)]));
    world.talos.add(&member.ip, Machine { pci_scan, ..machine });
}

/// A config with an annotation for each of `facts`.
fn naming(facts: impl IntoIterator<Item = OptionalFact>) -> String {
    let templates =
        facts.into_iter().map(|fact| (fact.name(), format!("{{{{ .{} }}}}", fact.name())));
    json!({"transformations": [{"annotations": BTreeMap::from_iter(templates)}]}).to_string()
}

#[tokio::test]
async fn a_watch_never_sees_a_gpu_node_released_without_its_taint() -> Result<()> {
    let world = cooking(GPU_RECIPE).await?;
    let recorder = world.api.record_nodes().await?;
    let member = world.join().await?;
    let server = world.product.serve(&[]).await?;
    for (scan, evidence) in [(PciScan::NotStarted, "udevd"), (PciScan::Running, "still changing")] {
        reboot(&world, &member, scan);
        let batch = registrations(&[&member]);
        let (error, reply) =
            tokio::try_join!(world.expect_failure(&member), server.post("/audit", &batch))?;
        assert_mentions(&error, &["PCI devices", evidence]);
        assert_eq!(error["retryable"], true);
        assert_eq!(reply.status, 503);
    }
    reboot(&world, &member, PciScan::Done);
    eventually("the release", async || {
        server.post("/audit", &registrations(&[&member])).await?;
        Ok(world.node(&member).await?.is_released().then_some(()))
    })
    .await?;

    // The recipe enforces taints, so a sweep that believed a short list would remove this one.
    let sweep = ["-l", &world.selector()];
    for scan in [PciScan::NotStarted, PciScan::Running] {
        reboot(&world, &member, scan);
        assert_eq!(outcomes(&world.reconcile(&sweep).await?.exited(1)?.json()?), ["failed"]);
    }
    reboot(&world, &member, PciScan::Done);
    assert_eq!(outcomes(&world.reconcile(&sweep).await?.exited(0)?.json()?), ["unchanged"]);

    let versions = recorder.versions(&member.name).await?;
    let released = Vec::from_iter(versions.iter().filter(|node| node.is_released()));
    assert!(!released.is_empty());
    assert!(released.iter().all(|node| node.taints().contains(&GPU_TAINT.into())));
    Ok(())
}

#[tokio::test]
async fn a_device_taints_its_node_whatever_version_the_config_states() -> Result<()> {
    let rules = "transformations:
      - nodeSelector: [matchExpressions: [{key: 'pciDevices.10de:*:03', operator: Exists}]]
        taints: {nvidia.com/gpu: 'present:NoSchedule'}";
    let mut world = World::new().await?;
    for settings in ["", "reconciler: {version: 1}", "reconciler: {version: 2}"] {
        world.product.configure(&format!("{settings}\n{rules}"))?;
        let member = world.join_as(gpus).await?;
        world.expect(&member, "initialized").await?;
        assert!(world.node(&member).await?.taints().contains(&GPU_TAINT.into()), "{settings}");
    }
    Ok(())
}

#[tokio::test]
async fn a_dry_run_shows_the_taint_and_writes_nothing() -> Result<()> {
    let world = cooking(GPU_RECIPE).await?;
    world.join_as(gpus).await?;
    let report =
        world.reconcile(&["--dry-run", "-l", &world.selector()]).await?.exited(0)?.json()?;
    assert_mentions(&report["results"][0]["changes"], &["nvidia.com/gpu", "example.com/gpus"]);
    assert!(world.writes()?.is_empty());
    Ok(())
}

#[tokio::test]
async fn only_the_facts_that_a_rule_names_cost_a_call() -> Result<()> {
    // What a Node with a rule cost before there were optional facts.
    let before = [
        "AddressSpecs.net.talos.dev",
        "AddressStatuses.net.talos.dev",
        "NodeIPConfigs.kubernetes.talos.dev",
        "Nodenames.kubernetes.talos.dev",
        "PlatformMetadatas.talos.dev",
        "SystemInformations.hardware.talos.dev",
    ];
    let plain = "transformations: [annotations: {all: '{{ len . }}'}]";
    let mut world = World::new().await?;
    for (config, more) in [
        (plain, None),
        (&naming([OptionalFact::TalosVersion]), None),
        (&naming([OptionalFact::MachineType]), Some(("MachineTypes.config.talos.dev", 1))),
        (&naming([OptionalFact::PciDevices]), Some((PCI, 2))),
    ] {
        world.product.configure(config)?;
        let member = world.join_as(gpus).await?;
        world.expect(&member, "initialized").await?;
        let expected = before.map(|kind| (kind, 1)).into_iter().chain(more);
        let expected = BTreeMap::from_iter(expected.map(|(kind, count)| (kind.to_owned(), count)));
        assert_eq!(world.talos.take_reads(), expected, "{config}");
    }
    Ok(())
}

#[tokio::test]
async fn a_talos_that_is_too_old_fails_its_node_and_still_gets_its_certificate() -> Result<()> {
    let cluster = test_bed::Cluster::shared().await?;
    let mut world = World::running(cluster, "cloud-node,node-csr-approval").await?;
    world.product.configure(recipe(GPU_RECIPE)?)?;
    let mut member = world.boot(|machine| Machine { pci_scan: PciScan::Unsupported, ..machine })?;
    member.kubelet.manifest["status"]["nodeInfo"]["osImage"] = "Talos (v1.7.6)".into();
    member.kubelet.register().await?;
    let csr = member.kubelet.ask_for(&[&member.name, &member.ip]).await?;
    let error = world.expect_failure(&member).await?;
    assert_mentions(&error, &["PCIDevices needs Talos 1.8 or later", "v1.7.6", "upgrade"]);
    assert_eq!(error["retryable"], false);
    assert_mentions(&world.api.warnings(&member.name).await?[0]["message"], &["Talos 1.8"]);
    let explained = world.product.run(&["explain", &member.name]).await?.exited(1)?;
    assert_mentions(explained.stdout, &[".Platform", "Talos 1.8"]);
    world.api.approved(&csr).await
}

#[tokio::test]
async fn a_container_and_a_board_without_a_pci_bus_do_not_wait() -> Result<()> {
    let world = cooking(GPU_RECIPE).await?;
    let container = |machine: Machine| Machine {
        pci_scan: PciScan::NotStarted,
        ..machine.platform(|platform| platform.platform = "container".into())
    };
    for (member, reads) in [(world.join_as(container).await?, None), (world.join().await?, Some(2))]
    {
        world.expect(&member, "initialized").await?;
        assert!(!world.node(&member).await?.taints().contains(&GPU_TAINT.into()));
        assert_eq!(world.talos.take_reads().remove(PCI), reads);
    }
    Ok(())
}

#[tokio::test]
async fn the_facts_come_from_the_address_at_which_the_right_machine_answered() -> Result<()> {
    let world = cooking(GPU_RECIPE).await?;
    let mut member = world.boot(gpus)?;
    world.talos.add("10.9.9.9", Machine::metal("stranger", &["10.9.9.9/16"]));
    member.kubelet.manifest["metadata"]["annotations"]["alpha.kubernetes.io/provided-node-ip"] =
        format!("10.9.9.9,{}", member.ip).into();
    member.kubelet.register().await?;
    world.expect(&member, "initialized").await?;
    assert!(world.node(&member).await?.taints().contains(&GPU_TAINT.into()));
    Ok(())
}

#[tokio::test]
async fn omni_labels_that_cannot_be_read_keep_the_node_and_say_why() -> Result<()> {
    let mut world = World::new().await?;
    world.product.configure(&naming([OptionalFact::OmniLabels]))?;
    let member = world.join_as(in_omni(1, &[])).await?;
    let error = world.expect_failure(&member).await?;
    assert_mentions(&error, &["OmniLabels", "does not go through Omni"]);
    assert_eq!(error["retryable"], false);

    let (omni, key) = behind_omni(&mut world).await?;
    let unassigned = world.join_as(in_omni(2, &[("omni.sidero.dev/cluster", "other")])).await?;
    let error = world.expect_failure(&unassigned).await?;
    assert_mentions(&error, &["no machine with the UUID", "cluster prod"]);
    assert_eq!(error["retryable"], true);

    register(&omni, &key, OmniRole::ClusterReader);
    assert_mentions(world.expect_failure(&member).await?, &["Reader on the whole Omni account"]);
    Ok(())
}

#[tokio::test]
async fn explain_shows_every_fact_live_and_from_saved_output() -> Result<()> {
    let mut world = World::new().await?;
    let config = naming(OptionalFact::ALL.iter().copied());
    world.product.configure(&config)?;
    behind_omni(&mut world).await?;
    let machine = |mut machine: Machine| {
        machine.control_plane = true;
        machine.extensions.insert("iscsi-tools".into(), "v0.2.0".into());
        in_omni(3, &[("site", "ams-1")])(machine.pci(0x8086, 0x29c0, 0x0600))
    };
    let member = world.join_as(machine).await?;
    let live = world.product.run(&["explain", "-o=json", &member.name]).await?.exited(0)?.json()?;
    let saved = offline(&config, &[BASIC, SAVED].concat(), &["web-1", "-o=json"]).await?;
    for (story, version) in [(&live, "v1.12.6"), (&saved.exited(0)?.json()?, "v1.13.9")] {
        for (name, value) in [
            ("TalosVersion", version),
            ("MachineType", "controlplane"),
            ("Extensions.iscsi-tools", "v0.2.0"),
            ("PCIDevices.0000:00:00.0", "8086 29c0 0600"),
            ("OmniLabels.site", "ams-1"),
        ] {
            assert_eq!(story["facts"][name], value, "{story}");
        }
        let facts = story["facts"].as_object().context("no facts")?;
        for fact in OptionalFact::ALL {
            let has_value =
                |(name, value): (&String, &Value)| name.starts_with(fact.name()) && value != "";
            assert!(facts.iter().any(has_value), "{fact:?} is empty in {story}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn what_talosctl_prints_gives_the_same_facts_as_the_api() -> Result<()> {
    use OptionalFact::{Extensions, MachineType, PciDevices};
    let mut world = World::new().await?;
    let config = naming([MachineType, Extensions, PciDevices]);
    world.product.configure(&config)?;
    let extensions = [("zfs".into(), "2.10".into())].into();
    let member = world.join_as(|machine| Machine { extensions, ..gpus(machine) }).await?;
    let live = world.product.run(&["explain", "-o=json", &member.name]).await?.exited(0)?.json()?;
    for format in ["yaml", "json"] {
        let mut facts = String::new();
        for resource in ["platformmetadata", "machinetype", "extensionstatuses", "pcidevices"] {
            let talosconfig = world.talos.talosconfig();
            let args = ["get", resource, "-o", format];
            facts += &talosctl_at(&member.ip, &talosconfig, &args).await?.exited(0)?.stdout;
        }
        let story: Value = offline(&config, &facts, &[&member.name, "-o=json"]).await?.json()?;
        assert_eq!((&story["facts"], &story["error"]), (&live["facts"], &Value::Null), "{format}");
    }
    Ok(())
}

#[tokio::test]
async fn explain_says_which_saved_facts_are_missing_or_unusable() -> Result<()> {
    let mangled = [BASIC, &SAVED.replace("\"0x10de\"", "4318")].concat();
    for (fact, facts, code, words) in [
        (OptionalFact::TalosVersion, BASIC, 1, "talosctl get version -o yaml"),
        (OptionalFact::MachineType, BASIC, 1, "talosctl get machinetype -o yaml"),
        (OptionalFact::OmniLabels, BASIC, 1, "omnictl get machinestatus 42000000-aaaa"),
        (OptionalFact::PciDevices, BASIC, 0, "PCIDevices"),
        (OptionalFact::PciDevices, &mangled, 1, "vendor_id is \"4318\""),
    ] {
        let story =
            offline(&naming([fact]), facts, &["web-1", "-o=json"]).await?.exited(code)?.json()?;
        let said = [&story["notes"], &story["error"]["cause"], &story["error"]["remedy"]];
        let said = said.map(|part| part.as_str().map_or_else(|| part.to_string(), String::from));
        assert_mentions(said.join("\n"), &[words]);
    }
    Ok(())
}
