//! Runs the examples in the manual, taken from its own pages.

use anyhow::{Context, Result};
use reconciler_model::keys;
use serde_json::{Map, Value, json};
use talos_sim::Machine;
use test_bed::{Node, Product, Recording};

use crate::cli::explain::offline;
use crate::credentials::omni::behind_omni;
use crate::node::optional_facts::{GPU_TAINT, SAVED, gpus, in_omni};
use crate::world::{Member, World, assert_mentions, aws};

const RECIPES: &str = include_str!("../../../docs/recipes.md");

/// The config under this heading.
pub fn recipe(heading: &str) -> Result<&'static str> {
    let mut sections = RECIPES.split("\n## ");
    let section = sections.find_map(|section| section.strip_prefix(heading)?.strip_prefix('\n'));
    let block = section.context("no such recipe")?.split("```").nth(1);
    block.and_then(|block| block.strip_prefix("yaml\n")).context("the recipe has no config")
}

/// A world whose config is the recipe with this heading.
pub async fn cooking(heading: &str) -> Result<World<'static>> {
    let mut world = World::new().await?;
    world.product.configure(recipe(heading)?)?;
    Ok(world)
}

/// As [`World::boot`], for a rule that selects by name. The name must be unique in the cluster.
pub fn boot_named(
    world: &World<'_>,
    name: &str,
    edit: impl FnOnce(Machine) -> Machine,
) -> Result<Member> {
    let ip = world.boot(|machine| edit(Machine { nodename: name.into(), ..machine }))?.ip;
    Ok(Member { name: name.into(), kubelet: world.cluster.kubelet(name, &ip)?, ip })
}

async fn served(world: &World<'_>, edit: impl FnOnce(Machine) -> Machine) -> Result<Node> {
    let member = world.join_as(edit).await?;
    world.expect(&member, "initialized").await?;
    world.node(&member).await
}

async fn assert_waits(world: &World<'_>, edit: impl FnOnce(Machine) -> Machine) -> Result<()> {
    let member = world.join_as(edit).await?;
    let output = world.reconcile(&[&member.name, "--timeout=3s"]).await?.exited(1)?;
    assert_eq!(output.json()?["results"][0]["error"]["retryable"], true);
    assert_eq!(world.node(&member).await?.provider_id(), None);
    Ok(())
}

#[tokio::test]
async fn every_recipe_passes_a_strict_check_and_initialises_a_recorded_machine() -> Result<()> {
    let mut product = Product::new("", "")?;
    let machine = Recording::named("metal")?;
    let headings = Vec::from_iter(RECIPES.lines().filter_map(|line| line.strip_prefix("## ")));
    assert!(!headings.is_empty());
    // The recording has none of the optional facts, so they are added under its `node:`.
    let asked_at =
        machine.yaml.lines().find(|line| line.starts_with("node:")).context("no node")?;
    let facts = format!("{}---\n{}", machine.yaml, SAVED.replace("node: 10.0.0.11", asked_at));
    for heading in headings {
        let config = recipe(heading)?;
        product.configure(config)?;
        product.run(&["check", "--strict"]).await?.exited(0).context(heading)?;
        let output = offline(config, &facts, &[&machine.nodename]).await?;
        assert_mentions(output.exited(0).context(heading)?.stdout, &["+ spec.providerID"]);
    }
    Ok(())
}

#[tokio::test]
async fn roles_follow_the_nodes_name_and_not_the_platforms_hostname() -> Result<()> {
    let world = cooking("Roles by name").await?;
    let hostname = |name: &'static str| {
        move |machine: Machine| machine.platform(|platform| platform.hostname = name.into())
    };
    let web = boot_named(&world, "web-07", hostname("talos-vm-4101"))?;
    web.kubelet.register().await?;
    world.expect(&web, "initialized").await?;
    let web = world.node(&web).await?;
    assert_eq!(
        [web.label("node-role.kubernetes.io/web"), web.label("example.com/number")],
        [Some(""), Some("07")]
    );
    let other = served(&world, hostname("web-08")).await?;
    assert_eq!(other.label("node-role.kubernetes.io/web"), None);
    Ok(())
}

#[tokio::test]
async fn saved_facts_take_the_nodes_name_from_the_command() -> Result<()> {
    let facts = "node: 10.0.0.1\nmetadata: {type: PlatformMetadatas.talos.dev}\n\
                 spec: {platform: nocloud, hostname: talos-vm-4101}";
    let output = offline(recipe("Roles by name")?, facts, &["web-1", "-o=json"]).await?;
    let story = output.exited(0)?.json()?;
    assert_eq!(story["facts"]["NodeName"], "web-1");
    assert_eq!(story["rules"][0]["sets"]["label example.com/number"], "1");
    Ok(())
}

#[tokio::test]
async fn gpu_machines_are_tainted() -> Result<()> {
    let world = cooking("GPU taints").await?;
    let nodes = [
        served(&world, |machine| {
            aws(machine).platform(|platform| platform.instance_type = "g6.xlarge".into())
        })
        .await?,
        served(&world, |machine| {
            machine.system(|system| system.product_name = "PowerEdge XE9680".into())
        })
        .await?,
        served(&world, aws).await?,
        // Another cloud's ordinary machines have names like those of AWS's GPU machines.
        served(&world, |machine| {
            machine.platform(|platform| platform.instance_type = "g6-standard-2".into())
        })
        .await?,
    ];
    let taint = "nvidia.com/gpu=present:NoSchedule".to_owned();
    assert_eq!(nodes.map(|node| node.taints().contains(&taint)), [true, true, false, false]);
    Ok(())
}

#[tokio::test]
async fn nvidia_machines_are_tainted_and_labelled_by_pci_id() -> Result<()> {
    let world = cooking("NVIDIA GPUs by PCI ID").await?;
    let gpu = served(&world, gpus).await?;
    assert_eq!(
        (gpu.label("example.com/gpus"), gpu.taints().contains(&GPU_TAINT.into())),
        (Some("2"), true)
    );
    assert_eq!(gpu.label("nvidia.com/gpu.present"), Some("true"));
    // A management controller's display, and an NVIDIA device that is not a GPU.
    let other =
        served(&world, |machine| machine.pci(0x1a03, 0x2000, 0x0300).pci(0x10de, 0x22a3, 0x0680))
            .await?;
    assert_eq!(
        (other.label("example.com/gpus"), other.taints().contains(&GPU_TAINT.into())),
        (None, false)
    );
    Ok(())
}

#[tokio::test]
async fn a_new_node_waits_for_the_agent() -> Result<()> {
    let node = served(&cooking("Wait for an agent").await?, |machine| machine).await?;
    assert_mentions(node.taints().join(" "), &["example.com/disks-not-ready"]);
    Ok(())
}

#[tokio::test]
async fn an_omni_machine_set_becomes_a_role() -> Result<()> {
    let mut world = cooking("Roles from Omni machine sets").await?;
    behind_omni(&mut world).await?;
    let labels = [("omni.sidero.dev/machine-set", "prod-storage"), ("site", "ams 1")];
    let storage = served(&world, in_omni(1, &labels)).await?;
    let worker =
        served(&world, in_omni(2, &[("omni.sidero.dev/machine-set", "prod-workers")])).await?;
    for (node, expected) in [(storage, [Some(""), Some("ams-1")]), (worker, [None, None])] {
        let keys = ["node-role.kubernetes.io/storage", "topology.kubernetes.io/zone"];
        assert_eq!(keys.map(|key| node.label(key)), expected);
    }
    Ok(())
}

#[tokio::test]
async fn the_version_labels_follow_an_upgrade() -> Result<()> {
    let world = cooking("Labels from the Talos version").await?;
    let member = world.join().await?;
    let keys = ["example.com/talos-minor", "example.com/talos-supported"];
    world.expect(&member, "initialized").await?;
    let node = world.node(&member).await?;
    assert_eq!(keys.map(|key| node.label(key)), [Some("1.12"), Some("false")]);

    let status = json!({"status": {"nodeInfo": {"osImage": "Talos (v1.14.0-rc.1)"}}});
    member.kubelet.api.patch(&format!("{}/status", member.path()), &status).await?;
    world.expect(&member, "updated").await?;
    let node = world.node(&member).await?;
    assert_eq!(keys.map(|key| node.label(key)), [Some("1.14"), Some("true")]);
    Ok(())
}

#[tokio::test]
async fn a_proxmox_vm_gets_all_that_the_csi_driver_needs() -> Result<()> {
    let world = cooking("Proxmox").await?;
    let vm = |serial: &'static str| {
        move |machine: Machine| {
            machine.platform(|platform| platform.zone = "pve-2".into()).system(|system| {
                system.manufacturer = "QEMU".into();
                system.product_name = "Standard PC (Q35 + ICH9, 2009)".into();
                system.serial_number = serial.into();
            })
        }
    };
    for (serial, id, zone) in [
        ("i=4101;z=pve-1", "proxmox://pve-a/4101", "pve-1"),
        ("h=web-2;i=4102", "proxmox://pve-a/4102", "pve-2"),
    ] {
        let node = served(&world, vm(serial)).await?;
        assert_eq!(node.provider_id(), Some(id));
        assert_eq!(
            [keys::REGION[0], keys::ZONE[0], "example.com/model"].map(|key| node.label(key)),
            ["pve-a", zone, "Standard-PC-Q35-ICH9-2009"].map(Some)
        );
    }
    assert_waits(&world, vm("h=web-1")).await?;
    // The driver takes only a number.
    assert_waits(&world, vm("i=iid-4103")).await
}

#[tokio::test]
async fn a_cluster_api_machine_gets_its_uuid() -> Result<()> {
    let world = cooking("Cluster API").await?;
    let uuid = "4c4c4544-0042-3510-8052-b4c04f4e3732";
    let node = served(&world, |machine| machine.system(|system| system.uuid = uuid.into())).await?;
    assert_eq!(node.provider_id(), Some(&*format!("sidero://{uuid}")));
    Ok(())
}

#[tokio::test]
async fn a_vsphere_vm_gets_the_uuid_in_its_serial() -> Result<()> {
    let world = cooking("vSphere").await?;
    let vm = |serial: &'static str| {
        move |machine: Machine| {
            machine
                .platform(|platform| platform.platform = "vmware".into())
                .system(|system| system.serial_number = serial.into())
        }
    };
    let node = served(&world, vm("VMware-42 01 02 03 04 05 06 07-08 09 0a 0b 0c 0d 0E 0f")).await?;
    assert_eq!(node.provider_id(), Some("vsphere://42010203-0405-0607-0809-0a0b0c0d0e0f"));
    assert_waits(&world, vm("None")).await
}

#[tokio::test]
async fn another_controllers_node_is_left_alone() -> Result<()> {
    let world = cooking("Beside another cloud controller").await?;
    let mut theirs = world.boot(|machine| machine)?;
    theirs.kubelet = theirs.kubelet.label("example.com/cloud", "hcloud");
    let before = theirs.kubelet.register().await?;
    world.expect(&theirs, "skipped").await?;
    assert_eq!(world.node(&theirs).await?, before);
    served(&world, |machine| machine).await.map(drop)
}

#[tokio::test]
async fn each_function_gives_what_the_manual_says() -> Result<()> {
    let rows =
        include_str!("../../../docs/rules.md").lines().filter(|line| line.starts_with("| `{{"));
    let mut templates = Map::new();
    let mut expected = Map::new();
    for (number, row) in rows.enumerate() {
        let cells: Vec<_> = row.split('`').collect();
        templates.insert(format!("a{number}"), cells[1].into());
        expected.insert(format!("annotation a{number}"), cells[3].into());
    }
    let config = json!({"transformations": [{"annotations": templates}]}).to_string();
    let facts =
        "node: 10.0.0.1\nmetadata: {type: PlatformMetadatas.talos.dev}\nspec: {platform: metal}";
    let story = offline(&config, facts, &["web-01", "-o=json"]).await?.exited(0)?.json()?;
    assert_eq!((expected.len(), &story["rules"][0]["sets"]), (22, &Value::Object(expected)));
    Ok(())
}
