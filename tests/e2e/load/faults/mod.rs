//! The promises hold under faults. `docs/testing.md` describes the test and how to run it longer.

mod fleet;
mod promises;
mod proxy;
mod rig;
mod rival;
mod storm;
mod tally;
mod triggers;

use std::time::Instant;

use anyhow::Result;
use serde_json::json;
use test_fuzz::setting;

use self::promises::Promise;
use self::proxy::Mode;
use self::rig::Rig;
use self::storm::Storm;
use crate::ipam::assert_settled;
use crate::world::outcomes;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_fault_breaks_a_promise_and_one_sweep_then_settles_all() -> Result<()> {
    let seed = setting("FAULTS_SEED").unwrap_or_else(|| fastrand::u64(..));
    let size = setting("FAULTS_NODES").unwrap_or(60);
    println!("FAULTS_SEED={seed} FAULTS_NODES={size}");
    let mut rig = Rig::start(seed).await?;
    let started = Instant::now();
    let triggers = Storm::new(&mut rig, size).await?.blow().await?;

    println!("{} Nodes are left to the sweep", rig.unreleased().await?.len());
    rig.sweep().await?;
    // The sweep has used up what the faults left of the default budget, five in five minutes.
    let budget = 5 * started.elapsed().as_secs().div_ceil(300) as usize;
    let deleted = rig.clear_preempted().await?;
    assert!((5..=budget).contains(&deleted), "{deleted} Nodes were deleted");
    assert_eq!(rig.unreleased().await?, [0; 0]);
    assert_settled(&rig.api, 1).await?;
    let writes = rig.proxy.writes();
    assert_eq!(outcomes(&rig.sweep().await?), vec!["unchanged"; size]);
    assert_eq!(rig.proxy.writes(), writes);
    triggers.assert_each_recovers(&mut rig).await?;
    rig.proxy.drain().await;
    assert_eq!(rig.broken_promises().await?, []);
    Ok(())
}

#[tokio::test]
async fn each_promise_that_is_broken_on_purpose_is_reported() -> Result<()> {
    let mut rig = Rig::start(0).await?;
    let [sound, half_done, robbed, replaced, overlapping] = [0, 1, 2, 3, 4];
    for number in sound..=overlapping {
        rig.register(number).await?;
    }
    rig.reconcile(sound)?.wait().await?.exited(0)?;

    rig.proxy.set(Mode::SwallowStatus);
    rig.reconcile(half_done)?.wait().await?.exited(0)?;

    rig.proxy.set(Mode::StripVersion);
    let mut run = rig.reconcile(robbed)?;
    let held = rig.proxy.held_write().await;
    rig.rival.add_taint(&fleet::name(robbed)).await?;
    drop(held);
    run.wait().await?.exited(0)?;

    let mut run = rig.reconcile(replaced)?;
    let held = rig.proxy.held_write().await;
    rig.replace(replaced).await?;
    drop(held);
    run.wait().await?.exited(0)?;

    let taken = rig.api.node(&fleet::name(sound)).await?.pod_cidrs()[0].replace("/24", "/25");
    let range = json!({"spec": {"podCIDR": taken, "podCIDRs": [taken]}});
    rig.api.patch(&fleet::path(&fleet::name(overlapping)), &range).await?;

    let broken = rig.broken_promises().await?;
    let found = Vec::from_iter(broken.iter().map(|it| (it.node.clone(), it.promise)));
    let expected = [
        (half_done, Promise::ReleasedComplete),
        (robbed, Promise::NoChangeLost),
        (replaced, Promise::ReleasedComplete),
        (replaced, Promise::OwnFacts),
        (replaced, Promise::OwnProviderId),
        (overlapping, Promise::RangesApart),
    ];
    assert_eq!(found, expected.map(|(number, it)| (fleet::name(number), it)), "{broken:#?}");
    Ok(())
}
