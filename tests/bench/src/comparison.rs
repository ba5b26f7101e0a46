//! The Node that upstream makes of each case, beside ours.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::Value;
use test_bed::{Case, Node, Options};
use tokio::time::{sleep, timeout};

use crate::peer;
use crate::rig::Rig;

/// Upstream does not say that it has failed; it only never releases the Node.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(4);

type Fields = BTreeMap<String, String>;

/// Prints each difference, and fails on one that the case does not announce.
pub async fn print(binary: &Path) -> Result<()> {
    let mut rig = Rig::start(Options::default()).await?;
    let (cases, mut surprises) = (Case::all()?, Vec::new());
    println!("\n| Case | Field | Ours | Upstream |\n|---|---|---|---|");
    for case in &cases {
        let name = &case.node.name;
        rig.product.configure(&case.config)?;
        case.set_up(&rig.cluster, &rig.talos).await?;
        rig.product.run(&["reconcile", name]).await?;
        let ours = fields(&rig.api.node(name).await?);
        rig.clear().await?;

        case.set_up(&rig.cluster, &rig.talos).await?;
        let upstream = peer::start(binary, &rig, &case.config, &[])?;
        _ = timeout(RELEASE_TIMEOUT, rig.api.released(name)).await;
        // It sets the addresses after the release.
        sleep(Duration::from_millis(500)).await;
        drop(upstream);
        let theirs = fields(&rig.api.node(name).await?);
        rig.clear().await?;

        let keys: BTreeSet<_> = ours.keys().chain(theirs.keys()).collect();
        for key in keys.into_iter().filter(|key| ours.get(*key) != theirs.get(*key)) {
            let show = |fields: &Fields| {
                fields.get(key).map_or("none".into(), |value| format!("`{value}`"))
            };
            println!("| {} | {key} | {} | {} |", case.name, show(&ours), show(&theirs));
        }
        if (ours == theirs) != (case.upstream == "same") {
            surprises.push(&case.name);
        }
    }
    ensure!(surprises.is_empty(), "upstream did not do what these cases say: {surprises:?}");
    let same = cases.iter().filter(|case| case.upstream == "same").count();
    println!(
        "\nThe other {same} of {} cases give the same Node, apart from our ownership record.",
        cases.len()
    );
    Ok(())
}

fn fields(node: &Node) -> Fields {
    let mut fields = Fields::new();
    fields.extend(node.provider_id().map(|id| ("providerID".into(), id.into())));
    fields.insert("addresses".into(), node.addresses().join(", "));
    fields.insert("taints".into(), Vec::from_iter(BTreeSet::from_iter(node.taints())).join(", "));
    for map in ["labels", "annotations"] {
        let entries = node.0["metadata"][map].as_object().into_iter().flatten();
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let shared = entries.filter(|(key, _)| !key.contains("talos-reconciler"));
        fields.extend(shared.map(|(key, value)| (format!("{map}[{key}]"), text(value))));
    }
    fields
}
