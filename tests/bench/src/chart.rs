//! The chart's default under real kubelets. The system test does the measuring.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use test_bed::Options;
use tokio::process::Command;
use tokio::time::sleep;

use crate::results::{Samples, Table};
use crate::rig::Rig;
use crate::{Args, peer};

/// How long upstream's writes are counted.
const UPSTREAM_WINDOW: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
struct Wake {
    pulled: Vec<f64>,
    pulled_empty_pods: Vec<f64>,
    restarts: Vec<f64>,
    alone: Vec<f64>,
    empty_pods: Vec<f64>,
    behind_hung: Vec<f64>,
    peak_mib: f64,
}

#[derive(Deserialize)]
struct Idle {
    seconds: f64,
    writes: f64,
    seconds_with_a_pod: f64,
}

pub async fn wake(args: &Args, table: &mut Table) -> Result<()> {
    let wake: Wake = system_test(&format!("--measure={}", args.rounds)).await?;
    let [alone, empty_pods, behind_hung] =
        [wake.alone, wake.empty_pods, wake.behind_hung].map(|times| Samples::all(times, "s"));
    let measure = "Registration to release, default chart";
    table.add(measure, &alone, ("the limit", &Samples::of(3., "s")), 1.);
    table.add(measure, &alone, ("two empty pods in turn", &empty_pods), 1.25);
    let [pulled, pulled_empty_pods, restarts] =
        [wake.pulled, wake.pulled_empty_pods, wake.restarts].map(|times| Samples::all(times, "s"));
    let against = ("two empty pods, the first one pulled", &pulled_empty_pods);
    table.add("Registration to release, image pulled", &pulled, against, 1.25);
    let measure = "A kubelet's restart to its addresses and certificate";
    table.add(measure, &restarts, ("the limit", &Samples::of(5., "s")), 1.);
    if let Some(binary) = &args.peer {
        let theirs = system_test(&format!("--measure-upstream={}", binary.display())).await?;
        table.add(measure, &restarts, ("upstream", &Samples::of(theirs, "s")), 1.);
    }
    table.add("Behind 100 hung machines, default chart", &behind_hung, ("alone", &alone), 1.5);
    let peak = Samples::of(wake.peak_mib, "MiB");
    let limit = Samples::of(12., "MiB");
    table.add("Peak memory of the wake pod's process", &peak, ("the limit", &limit), 1.);
    Ok(())
}

pub async fn idle(args: &Args, table: &mut Table) -> Result<()> {
    let upstream = async {
        match &args.peer {
            Some(binary) => Ok(("upstream's chart", upstream_writes_an_hour(binary).await?)),
            None => Ok(("a Lease renewed every 2 s", 1800.)),
        }
    };
    let (idle, (against, theirs)) = tokio::try_join!(system_test("--measure-idle"), upstream)?;
    let Idle { seconds, writes, seconds_with_a_pod } = idle;
    let [ours, theirs] =
        [writes * 3600. / seconds, theirs].map(|count| Samples::of(count, "writes"));
    table.add("API writes an hour, default chart, idle", &ours, (against, &theirs), 0.25);
    table.note(format!(
        "The idle chart had a pod, the sweep's, for {seconds_with_a_pod} of {seconds} s."
    ));
    Ok(())
}

async fn system_test<T: DeserializeOwned>(flag: &str) -> Result<T> {
    let mut command = Command::new(test_bed::built_binary("system-test")?);
    let process = command.arg(flag).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let output = process.wait_with_output().await?;
    ensure!(output.status.success(), "the system test failed");
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// With its chart's controllers and leader election, once it leads.
async fn upstream_writes_an_hour(binary: &Path) -> Result<f64> {
    let rig = Rig::start(Options::default()).await?;
    let binding = json!({
        "metadata": {"name": "upstream"},
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "User", "name": rig.account.user}],
    });
    rig.api.create("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", &binding).await?;
    let node = rig.join().await?;
    // Only a service account's requests are in the audit log.
    let kubeconfig = format!("--kubeconfig={}", rig.product.home.join("kubeconfig"));
    let flags = [&kubeconfig, "--controllers=node-csr-approval", "--leader-elect=true"];
    let _upstream = peer::start(binary, &rig, "global:", &flags)?;
    rig.api.released(node.name()).await?;
    sleep(Duration::from_secs(5)).await;
    let writes = || {
        let requests = rig.cluster.requests(&rig.account)?;
        anyhow::Ok(requests.iter().filter(|request| request.is_write()).count())
    };
    let before = writes()?;
    sleep(UPSTREAM_WINDOW).await;
    Ok((writes()? - before) as f64 * 3600. / UPSTREAM_WINDOW.as_secs_f64())
}
