//! The reason `superseded`.

use talos_sim::Machine;

use super::*;
use crate::world::{assert_mentions, result_for};

/// Starts the machine of `old` under a new name, at its old address if it `keeps_address`.
pub(super) async fn restart_renamed(
    world: &World<'_>,
    old: &Member,
    identifiers: Identifiers,
    keeps_address: bool,
) -> Result<Member> {
    switch_off(world, old).await?;
    let mut new = world.boot(|machine| identifiers.give_to(machine))?;
    if keeps_address {
        let machine = Machine::metal(&new.name, &[&format!("{}/16", old.ip)]);
        world.talos.add(&old.ip, identifiers.give_to(machine));
        let annotations = &mut new.kubelet.manifest["metadata"]["annotations"];
        annotations["alpha.kubernetes.io/provided-node-ip"] = old.ip.clone().into();
    }
    identifiers.claim(&mut new);
    register_ready(&mut new).await?;
    Ok(new)
}

#[tokio::test]
async fn a_renamed_machine_loses_its_old_node_once_the_reason_is_on() -> Result<()> {
    let Later { world, _proxy } = &Later::new("superseded").await?;
    let old = join_metal(world, FIRST).await?;
    let new = restart_renamed(world, &old, FIRST, false).await?;

    let lists = || {
        let requests = world.requests()?.into_iter();
        anyhow::Ok(requests.filter(|it| it.verb == "list" && it.resource == "nodes").count())
    };
    let before = lists()?;
    world
        .reconcile(&[&old.name, "--node-deletion-reasons=preempted,terminated"])
        .await?
        .exited(0)?;
    assert_eq!((lists()? - before, world.talos.calls_for(&new.ip)), (0, 0));

    let dry_run = sweep(world, &["--dry-run"]).await?;
    assert_eq!(result_for(&dry_run, &old.name)?["outcome"], "deleted");
    let capped = sweep(world, &["--max-node-deletions=0"]).await?;
    assert_mentions(&result_for(&capped, &old.name)?["reason"], &["--max-node-deletions"]);
    assert!(exists(world, &old).await?);

    assert_eq!(result_for(&sweep(world, &[]).await?, &old.name)?["outcome"], "deleted");
    assert!(!exists(world, &old).await? && exists(world, &new).await?);
    let events = events(world, &old, "DeletingNode").await?;
    assert_mentions(events.concat(), &["superseded", &new.name, "UUID and machine ID"]);
    Ok(())
}

#[tokio::test]
async fn a_reinstalled_machine_loses_its_old_node_when_the_new_one_is_ready() -> Result<()> {
    let Later { world, _proxy } = &mut Later::new("superseded").await?;
    // Under this setting the new machine passes for the old Node's own, as it has the same UUID.
    world.product.configure("reconciler: {identity: name-or-uuid}")?;
    let reinstalled = Identifiers { uuid: "4c4c4544-0042-3510-8052-000000000003", ..SECOND };
    let old = join_metal(world, Identifiers { identity: FIRST.identity, ..reinstalled }).await?;
    let new = restart_renamed(world, &old, reinstalled, true).await?;

    let path = format!("{}/status", new.path());
    for (status, stays) in [("False", true), ("True", false)] {
        let conditions = json!([{"type": "Ready", "status": status}]);
        new.kubelet.api.patch(&path, &json!({"status": {"conditions": conditions}})).await?;
        world.reconcile(&[&old.name]).await?.exited(0)?;
        assert_eq!(exists(world, &old).await?, stays);
    }
    assert_mentions(events(world, &old, "DeletingNode").await?.concat(), &["UUID and address"]);
    Ok(())
}

#[tokio::test]
async fn a_machine_that_returns_to_its_first_name_loses_its_second_node() -> Result<()> {
    let Later { world, _proxy } = &Later::new("superseded").await?;
    let identifiers = Identifiers { uuid: "4c4c4544-0042-3510-8052-000000000004", ..FIRST };
    let first = join_metal(world, identifiers).await?;
    let second = restart_renamed(world, &first, identifiers, true).await?;
    // The second name was in use for a minute, as the product sees it.
    let last_heard = Timestamp::now() + Duration::from_mins(1);
    heartbeat(world, &second, LATER - Duration::from_mins(1)).await?;
    taint_unreachable(world, &second).await?;
    world.patch(&first, json!({"spec": {"taints": null}})).await?;

    let machine = Machine::metal(&first.name, &[&format!("{}/16", first.ip)]);
    let clone = Identifiers { identity: SECOND.identity, ..identifiers };
    let half_a_minute = Duration::from_secs(30);
    for (case, own, ready_since, stays) in [
        ("both ran at once", identifiers, last_heard - half_a_minute, true),
        ("the kubelet forges the machine ID", clone, last_heard + half_a_minute, true),
        ("renamed back", identifiers, last_heard + half_a_minute, false),
    ] {
        world.talos.add(&first.ip, own.give_to(machine.clone()));
        let since = format!("{ready_since:.0}");
        let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": since});
        let status = json!({"status": {"conditions": [ready]}});
        first.kubelet.api.patch(&format!("{}/status", first.path()), &status).await?;
        let report = sweep(world, &[]).await?;
        assert_eq!(exists(world, &second).await?, stays, "{case}: {report}");
    }
    assert!(exists(world, &first).await?);
    assert_mentions(events(world, &second, "DeletingNode").await?.concat(), &[&first.name]);
    Ok(())
}
