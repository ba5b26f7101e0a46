//! The reason `disposable`.

use anyhow::Context;
use test_bed::{Options, PROVIDED_IP, eventually};

use super::budget::Site;
use super::*;
use crate::load::trigger::{Running, Trigger};
use crate::node::recipes::{boot_named, recipe};
use crate::world::{assert_mentions, result_for};

pub(super) const LABEL: &str = "node-restriction.kubernetes.io/talos-reconciler-delete-after";
const RECORD: &str = "talos-reconciler/owned";
const DIGEST: &str = "node-restriction.kubernetes.io/talos-reconciler-owned";
/// An empty variable leaves the product to its default.
const DEFAULT_REASONS: &str = "";

fn labelled(value: &str) -> Value {
    json!({"metadata": {"labels": {LABEL: value}}})
}

pub(super) async fn mark(world: &World<'_>, member: &Member, value: &str) -> Result<()> {
    world.patch(member, labelled(value)).await.map(drop)
}

async fn join_named(world: &World<'_>, name: &str) -> Result<Member> {
    let member = boot_named(world, name, |machine| machine)?;
    member.kubelet.register().await?;
    world.expect(&member, "initialized").await?;
    Ok(member)
}

/// A Node that outlives the test, and the watch that began when it registered.
struct Witness {
    member: Member,
    since: String,
}

impl Witness {
    async fn new(world: &World<'_>) -> Result<Self> {
        let member = join_named(world, "witness").await?;
        Ok(Self { since: world.node(&member).await?.version().into(), member })
    }

    /// The names of the Nodes that the watch has seen deleted, in order.
    async fn deletions(&self, world: &World<'_>) -> Result<Vec<String>> {
        // The history ends at the newest stored Node, which must come after every deletion.
        let stamp = json!({"metadata": {"annotations": {"seen": Timestamp::now()}}});
        world.patch(&self.member, stamp).await?;
        let history = world.api.node_history(&self.since).await?;
        let deletions = history.iter().filter(|version| version.is_deletion);
        Ok(deletions.map(|version| version.node.name().into()).collect())
    }
}

#[tokio::test]
async fn each_node_goes_at_its_own_time_through_every_trigger_and_two_processes() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let mut site = Site::new(&cluster, DEFAULT_REASONS).await?;
    site.world.product.configure(&format!(
        "transformations:
          - nodeSelector: [matchExpressions: [{{key: nodeName, operator: Regexp, values: [^pool-]}}]]
            labels: {{{LABEL}: '{{{{ trimPrefix \"pool-\" .NodeName }}}}m'}}"
    ))?;
    let world = &site.world;
    let witness = Witness::new(world).await?;
    // One Node becomes due for each trigger. The last one never does.
    let limits = Vec::from_iter((15..).step_by(5).take(Trigger::ALL.len() + 1));
    let names = Vec::from_iter(limits.iter().map(|minutes| format!("pool-{minutes}")));
    for name in names.iter().map(String::as_str).chain(["unmarked"]) {
        switch_off(world, &join_named(world, name).await?).await?;
    }
    let all_gone = Timestamp::now();

    for (round, trigger) in Trigger::ALL.into_iter().enumerate() {
        site.set_clock(all_gone + Duration::from_secs(limits[round] * 60 + 5));
        let nodes = site.unreachable().await?;
        let mut pair = [trigger.start(world).await?, trigger.start(world).await?];
        for running in &mut pair {
            running.announce(&nodes).await?;
        }
        let deleted = eventually("a Node to be deleted", async || {
            // The proxy shares this thread.
            tokio::time::sleep(Duration::from_millis(250)).await;
            Ok((site.unreachable().await?.len() < nodes.len()).then_some(()))
        });
        deleted.await.with_context(|| String::from_iter(pair.iter().map(Running::log)))?;
        // A wrong deletion would have been decided together with the right one.
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert_eq!(witness.deletions(world).await?, names[..=round], "{trigger:?}");
    }
    Ok(())
}

#[tokio::test]
async fn the_pools_recipe_deletes_no_node_that_its_kubelet_tried_to_mark() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let mut site = Site::new(&cluster, DEFAULT_REASONS).await?;
    let by_name = recipe("An autoscaled pool")?;
    site.world.product.configure(by_name)?;
    let world = &site.world;
    let witness = Witness::new(world).await?;
    let pooled = boot_named(world, "burst-1f3a", |machine| {
        FIRST.give_to(machine).platform(|platform| platform.hostname = "burst-1f3a".into())
    })?;
    pooled.kubelet.register().await?;
    world.expect(&pooled, "initialized").await?;
    let marked = world.node(&pooled).await?;
    assert_eq!(marked.label(LABEL), Some("15m"));

    let refused = |answer: Result<Value>| {
        assert_mentions(format!("{:#}", answer.unwrap_err()), &["not allowed", "node-restriction"]);
    };
    let at_registration = world.boot(|machine| machine)?.kubelet.label(LABEL, "1m");
    refused(at_registration.register().await.map(|node| node.0));
    refused(pooled.kubelet.api.patch(&pooled.path(), &labelled("1m")).await);

    let forger = join_named(world, "forger").await?;
    let digest = json!({"metadata": {"labels": {DIGEST: marked.label(DIGEST)}}});
    for path in [forger.path(), format!("{}/status", forger.path())] {
        refused(forger.kubelet.api.patch(&path, &labelled("1m")).await);
        refused(forger.kubelet.api.patch(&path, &digest).await);
    }
    let annotations = json!({
        LABEL: "1m",
        RECORD: marked.annotation(RECORD),
        "talos.dev/owned-labels": json!([LABEL]).to_string(),
    });
    let forgery = json!({"metadata": {"annotations": annotations}});
    forger.kubelet.api.patch(&forger.path(), &forgery).await?;

    let impostor = join_named(world, "impostor").await?;
    let disguise = json!({
        "metadata": {
            "annotations": {PROVIDED_IP: pooled.ip},
            "labels": {"kubernetes.io/hostname": pooled.name},
        },
        "status": {"nodeInfo": {"systemUUID": FIRST.uuid}},
    });
    impostor.kubelet.api.patch(&format!("{}/status", impostor.path()), &disguise).await?;
    // The name in the recipe holds even where the config lets the impostor pass for that machine.
    for (config, outcome) in [
        (by_name.replace("nodeName", "hostname"), "failed"),
        (format!("{by_name}reconciler: {{identity: name-or-uuid}}"), "updated"),
        (format!("{by_name}reconciler: {{identity: none}}"), "unchanged"),
        (by_name.into(), "failed"),
    ] {
        site.world.product.configure(&config)?;
        let report = site.sweep(&[]).await?;
        assert_eq!(result_for(&report, &impostor.name)?["outcome"], outcome, "{config}{report}");
    }

    let world = &site.world;
    let first_gone = Timestamp::now();
    for member in [&pooled, &forger, &impostor] {
        switch_off(world, member).await?;
    }
    site.set_clock(first_gone + Duration::from_mins(14));
    let early = result_for(&site.sweep(&[]).await?, &pooled.name)?;
    assert_mentions(&early["reason"], &["looks gone", "will be deleted 15m after"]);
    assert_eq!(witness.deletions(world).await?, [""; 0]);

    site.advance(Duration::from_hours(24 * 365));
    site.sweep(&["--node-deletion-reasons=preempted"]).await?;
    site.sweep(&["--max-node-deletions=0"]).await?;
    assert_eq!(witness.deletions(world).await?, [""; 0]);

    site.sweep(&[]).await?;
    assert_eq!(witness.deletions(world).await?, [&*pooled.name]);
    assert_mentions(events(world, &pooled, "DeletingNode").await?.concat(), &["disposable", "15m"]);
    for version in world.api.node_history(&witness.since).await? {
        let node = version.node;
        assert!(node.label(LABEL).is_none() || node.name() == pooled.name, "{}", node.name());
    }
    Ok(())
}

#[tokio::test]
async fn a_node_whose_label_is_removed_at_the_last_moment_stays() -> Result<()> {
    let Later { world, _proxy } = &Later::new("disposable").await?;
    let member = world.join().await?;
    world.expect(&member, "initialized").await?;
    mark(world, &member, "1m").await?;
    taint_unreachable(world, &member).await?;
    // A machine that hangs holds the pass between its decision and its deletion.
    world.talos.set(&member.ip, Fault::Hung);
    let calls = world.talos.calls_for(&member.ip);
    let unmark = async {
        let is_probed = async || Ok((world.talos.calls_for(&member.ip) > calls).then_some(()));
        eventually("the first probe", is_probed).await?;
        world.patch(&member, json!({"metadata": {"labels": {LABEL: null}}})).await?;
        world.talos.set(&member.ip, Fault::Down);
        anyhow::Ok(())
    };
    tokio::try_join!(world.expect(&member, "skipped"), unmark)?;
    assert!(exists(world, &member).await?);
    Ok(())
}

#[tokio::test]
async fn a_bad_duration_is_refused_in_a_rule_and_warned_of_on_a_node() -> Result<()> {
    let Later { world, _proxy } = &mut Later::new(DEFAULT_REASONS).await?;
    let member = world.join().await?;
    world.expect(&member, "initialized").await?;
    mark(world, &member, "15").await?;
    assert_mentions(&world.expect(&member, "unchanged").await?["reason"], &[LABEL, "15m"]);
    let warnings = events(world, &member, "InvalidDeleteAfter").await?;
    assert_mentions(warnings.concat(), &[LABEL, "ignored", "such as 15m"]);

    let rule = |value| format!("transformations: [labels: {{{LABEL}: '{value}'}}]");
    world.product.configure(&rule("30s"))?;
    let output = world.product.run(&["check"]).await?.exited(2)?;
    assert_mentions(output.stdout, &[LABEL, "at least 1m"]);

    world.product.configure(&rule("{{ .Platform }}"))?;
    let new = world.join().await?;
    assert_mentions(world.expect_failure(&new).await?, &["rule 1", "metal", LABEL, "duration"]);
    Ok(())
}
