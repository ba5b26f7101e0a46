//! The Nodes that are never deleted, although every reason is on.

use reconciler_model::{DeletionReason, keys};
use test_bed::{Moto, free_address};

use super::disposable::mark;
use super::superseded::restart_renamed;
use super::*;
use crate::world::{assert_mentions, result_for};

const GONE: &str = "looks gone";

fn all_reasons() -> String {
    Vec::from_iter(DeletionReason::ALL.iter().map(|reason| reason.name())).join(",")
}

/// A case's name, its Node, and the words that the Node's result must have. Without any words, the
/// Node must not be reported as gone.
type Case = (&'static str, Member, &'static [&'static str]);

async fn assert_all_are_kept(world: &World<'_>, cases: &[Case]) -> Result<()> {
    let report = sweep(world, &["--max-node-deletions=100"]).await?;
    for (case, member, words) in cases {
        let result = result_for(&report, &member.name)?;
        assert!(exists(world, member).await?, "{case}: {result}");
        let reason = result["reason"].to_string();
        assert!(words.iter().all(|word| reason.contains(word)), "{case}: {result}");
        assert_eq!(reason.contains(GONE), words.contains(&GONE), "{case}: {result}");
        assert!(!world.node(member).await?.taints().concat().contains("out-of-service"), "{case}");
    }
    assert!(world.requests()?.iter().all(|request| request.verb != "delete"));
    Ok(())
}

async fn mark_control_plane(world: &World<'_>, member: &Member) -> Result<()> {
    let labels = json!({"node-role.kubernetes.io/control-plane": ""});
    world.patch(member, json!({"metadata": {"labels": labels}})).await.map(drop)
}

async fn mark_keep(world: &World<'_>, member: &Member) -> Result<()> {
    let annotations = json!({"talos-reconciler/keep": "true"});
    world.patch(member, json!({"metadata": {"annotations": annotations}})).await.map(drop)
}

/// Identifiers whose UUID no other case has.
fn unique(uuid: &'static str) -> Identifiers {
    Identifiers { uuid, ..FIRST }
}

#[tokio::test]
async fn silence_and_forged_identifiers_delete_no_node() -> Result<()> {
    let Later { world, _proxy } = &Later::new(&all_reasons()).await?;
    let mut cases: Vec<Case> = Vec::new();

    let member = join_metal(world, unique("4c4c4544-0042-3510-8052-a00000000001")).await?;
    switch_off(world, &member).await?;
    cases.push(("switched off", member, &[GONE, "silent since", "cannot read the machine"]));

    let member = join_metal(world, unique("4c4c4544-0042-3510-8052-a00000000002")).await?;
    taint_unreachable(world, &member).await?;
    cases.push(("cut off from Kubernetes", member, &[]));

    let member = join_metal(world, unique("4c4c4544-0042-3510-8052-a00000000003")).await?;
    taint_unreachable(world, &member).await?;
    world.talos.set(&member.ip, Fault::Hung);
    cases.push(("cut off altogether", member, &[GONE, "no answer in time"]));

    let member = join_metal(world, unique("4c4c4544-0042-3510-8052-a00000000004")).await?;
    restart_renamed(world, &member, SECOND, true).await?;
    cases.push(("another machine has its address", member, &[GONE, "has the nodename"]));

    // The victims are switched off, so that only the forger's machine can expose the forgery.
    for (case, victims, forgers_own) in [
        (
            "its UUID and machine ID are forged",
            unique("4c4c4544-0042-3510-8052-a00000000005"),
            SECOND,
        ),
        (
            "its UUID is forged by a clone of its disk",
            unique("4c4c4544-0042-3510-8052-a00000000006"),
            unique("4c4c4544-0042-3510-8052-a00000000060"),
        ),
        (
            "its machine ID is forged",
            unique("4c4c4544-0042-3510-8052-a00000000007"),
            Identifiers { uuid: "4c4c4544-0042-3510-8052-a00000000007", ..SECOND },
        ),
    ] {
        let victim = join_metal(world, victims).await?;
        switch_off(world, &victim).await?;
        let mut forger = world.boot(|machine| forgers_own.give_to(machine))?;
        victims.claim(&mut forger);
        register_ready(&mut forger).await?;
        cases.extend([(case, victim, &[GONE, "does not confirm"][..]), (case, forger, &[])]);
    }

    let mut victim =
        world.boot(|machine| unique("4c4c4544-0042-3510-8052-a00000000008").give_to(machine))?;
    unique("4c4c4544-0042-3510-8052-a00000000008").claim(&mut victim);
    register_ready(&mut victim).await?;
    let mut forger = world.boot(|machine| SECOND.give_to(machine))?;
    SECOND.claim(&mut forger);
    register_ready(&mut forger).await?;
    world.expect(&forger, "initialized").await?;
    // Only now, because a Node that reports another UUID is not initialised.
    let forged = json!({"status": {"nodeInfo": victim.kubelet.manifest["status"]["nodeInfo"]}});
    world.api.patch(&format!("/api/v1/nodes/{}/status", forger.name), &forged).await?;
    switch_off(world, &forger).await?;
    cases.push(("a forger that is switched off", forger, &[GONE]));

    let member = join_metal(world, unique("4c4c4544-0042-3510-8052-a00000000009")).await?;
    restart_renamed(world, &member, unique("4c4c4544-0042-3510-8052-a00000000009"), false).await?;
    mark_control_plane(world, &member).await?;
    cases.push(("a renamed control plane", member, &[GONE, "etcd member"]));

    let member = join_metal(world, unique("4c4c4544-0042-3510-8052-a00000000010")).await?;
    restart_renamed(world, &member, unique("4c4c4544-0042-3510-8052-a00000000010"), false).await?;
    mark_keep(world, &member).await?;
    cases.push(("renamed, with the keep annotation", member, &[]));

    let member = join_metal(world, unique("4c4c4544-0042-3510-8052-a00000000011")).await?;
    restart_renamed(world, &member, unique("4c4c4544-0042-3510-8052-a00000000011"), false).await?;
    heartbeat(world, &member, Duration::from_mins(1)).await?;
    cases.push(("renamed a minute ago", member, &[]));

    assert_all_are_kept(world, &cases).await
}

#[tokio::test]
async fn a_disposable_node_stays_until_it_has_been_gone_for_its_time() -> Result<()> {
    let Later { world, _proxy } = &Later::new(&all_reasons()).await?;
    let gone = async |value: &str| {
        let member = world.join().await?;
        world.expect(&member, "initialized").await?;
        mark(world, &member, value).await?;
        switch_off(world, &member).await?;
        anyhow::Ok(member)
    };
    let mut cases: Vec<Case> = vec![
        ("not due", gone("1h").await?, &[GONE, "will be deleted 1h after"]),
        ("a huge duration", gone("1000000000h").await?, &[GONE, "will be deleted"]),
        ("zero", gone("0s").await?, &[GONE, "at least 1m"]),
        ("no unit", gone("5").await?, &[GONE, "is ignored"]),
        ("no value", gone("").await?, &[GONE, "is ignored"]),
    ];

    let member = gone("1m").await?;
    world.talos.set(&member.ip, Fault::None);
    cases.push(("its machine answers", member, &[]));

    let member = gone("1m").await?;
    world.patch(&member, json!({"spec": {"taints": null}})).await?;
    cases.push(("Kubernetes does not call it unreachable", member, &[]));

    let member = gone("5m").await?;
    heartbeat(world, &member, Duration::from_mins(1)).await?;
    cases.push(("heard from a minute ago", member, &[]));

    let member = gone("5m").await?;
    let added = format!("{:.0}", Timestamp::now() + LATER);
    let taint = json!({"key": keys::UNREACHABLE, "effect": "NoSchedule", "timeAdded": added});
    world.patch(&member, json!({"spec": {"taints": [taint]}})).await?;
    cases.push(("silent while the control plane was down", member, &[GONE, "will be deleted"]));

    let member = gone("1m").await?;
    mark_control_plane(world, &member).await?;
    cases.push(("a control plane", member, &[GONE, "etcd member"]));

    let member = gone("1m").await?;
    mark_keep(world, &member).await?;
    cases.push(("the keep annotation", member, &[]));

    assert_all_are_kept(world, &cases).await
}

#[tokio::test]
async fn nothing_but_a_terminated_instance_of_a_silent_worker_deletes_a_node() -> Result<()> {
    let (Later { world, _proxy }, moto) =
        (&mut Later::new(&all_reasons()).await?, Moto::shared().await?);
    moto.serve(&mut world.product);
    let world = &*world;
    let silent_after = async |action: &str| {
        let instance = moto.instance().await?;
        let member = join_ec2(world, &instance).await?;
        moto.change_instance(action, &instance).await?;
        switch_off(world, &member).await?;
        anyhow::Ok(member)
    };
    let mut cases: Vec<Case> = vec![
        ("stopped", silent_after("StopInstances").await?, &[GONE, "is stopped"]),
        ("running, but cut off", silent_after("RebootInstances").await?, &[GONE, "is running"]),
    ];

    let member = join_ec2(world, "i-0123456789abcdef0").await?;
    switch_off(world, &member).await?;
    cases.push(("unknown to EC2", member, &[GONE, "EC2 does not know"]));

    let member = silent_after("TerminateInstances").await?;
    mark_control_plane(world, &member).await?;
    cases.push(("a terminated control plane", member, &[GONE, "etcd member"]));

    let member = silent_after("TerminateInstances").await?;
    mark_keep(world, &member).await?;
    let terminated_id = world.node(&member).await?.provider_id().map(str::to_owned);
    cases.push(("terminated, with the keep annotation", member, &[]));

    let forge = async |machine: fn(Machine) -> Machine| {
        let mut forger = world.boot(machine)?;
        forger.kubelet.manifest["spec"]["providerID"] = json!(terminated_id);
        forger.kubelet.register().await?;
        world.expect(&forger, "initialized").await?;
        taint_unreachable(world, &forger).await?;
        anyhow::Ok(forger)
    };
    cases.push(("a forged providerID, and a machine that answers", forge(aws).await?, &[]));

    let member = forge(aws).await?;
    moto.change_instance("StopInstances", &moto.instance_at(&member.ip).await?).await?;
    world.talos.set(&member.ip, Fault::Down);
    cases.push(("a forged providerID on a stopped instance", member, &[GONE, "Node's address"]));

    let member = silent_after("TerminateInstances").await?;
    moto.instance_at(&member.ip).await?;
    cases.push(("taken over by an instance that is cut off", member, &[GONE, "Node's address"]));

    let member = forge(|machine| machine).await?;
    world.talos.set(&member.ip, Fault::Down);
    cases.push(("a forged providerID on bare metal that is off", member, &[GONE]));

    let member = forge(aws).await?;
    world.talos.set(&member.ip, Fault::Down);
    heartbeat(world, &member, Duration::ZERO).await?;
    cases.push(("a forged providerID, and a Lease that is renewed", member, &[]));

    assert_all_are_kept(world, &cases).await
}

#[tokio::test]
async fn a_node_fails_and_stays_while_ec2_or_talos_cannot_be_asked() -> Result<()> {
    let (Later { world, _proxy }, moto) =
        (&mut Later::new(&all_reasons()).await?, Moto::start().await?);
    moto.serve(&mut world.product);
    let instance = moto.instance().await?;
    let member = join_ec2(world, &instance).await?;
    moto.change_instance("TerminateInstances", &instance).await?;
    switch_off(world, &member).await?;

    world.talos.stop().await;
    assert_mentions(world.expect_failure(&member).await?, &["endpoint"]);
    world.talos.restart().await;

    moto.restrict(&mut world.product, &["sqs:SendMessage"]).await?;
    let refused = world.expect_failure(&member).await?;
    assert_mentions(&refused, &["cannot ask EC2", &instance, "403", "ec2:DescribeInstances"]);
    assert_eq!(refused["retryable"], false);

    Moto::serve_at(free_address()?, &mut world.product);
    let down = world.expect_failure(&member).await?;
    assert_mentions(&down, &["cannot ask EC2", "VPC endpoint"]);
    assert_eq!(down["retryable"], true);

    world.product.env.retain(|variable, _| !variable.contains("ACCESS_KEY"));
    assert_mentions(world.expect_failure(&member).await?, &["no AWS credentials"]);
    Ok(())
}
