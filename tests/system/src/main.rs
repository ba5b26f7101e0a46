//! `cargo system-test`: a published release, under real kubelets. It needs root.
//!
//! It finds its programs first, and then starts itself again in new namespaces, from which there is
//! no route out. When that process ends, the kernel removes all that it has made.

mod assets;
mod boot;
mod install;
mod keep;
mod machine;
mod manual;
mod measure;
mod operating;
mod publish;
mod shell;
mod sick_control_plane;
mod site;
mod talos_accounts;
mod upgrade;
mod wake;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use test_bed::{Options, Scratch};

use crate::assets::{Assets, REPOSITORY};
use crate::site::Site;

/// Installs the chart in a cluster with real kubelets, and tests it there
#[derive(Parser)]
struct Args {
    /// After the installation, run only the scenarios whose names contain one of these
    #[arg(value_name = "FILTER", group = "mode")]
    filters: Vec<String>,

    /// The image that `infra/package` has built, beside its other archives [default: in dist]
    #[arg(long, value_name = "FILE")]
    image: Option<PathBuf>,

    /// Test nothing, and leave a cluster with nothing published or installed running until Ctrl-C
    #[arg(long, group = "mode")]
    keep: bool,

    /// Only register this many Nodes, and print how long they waited
    #[arg(long, value_name = "N", group = "mode")]
    measure: Option<usize>,

    /// Only count the pods and the API writes of an idle installation
    #[arg(long, group = "mode")]
    measure_idle: bool,

    /// Only restart a kubelet beside this binary of upstream, and print how long it waited
    #[arg(long, value_name = "PATH", group = "mode")]
    measure_upstream: Option<PathBuf>,

    /// Where the first process has put the programs and the images
    #[arg(long, hide = true)]
    assets: Option<PathBuf>,

    /// The id of `unshare`, which is in the new network namespace
    #[arg(long, hide = true, default_value_t = 0)]
    outer_process: u32,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    let args = Args::parse();
    let Some(assets) = args.assets else { return isolate(args).await };
    if args.measure_idle {
        println!("{}", measure::idle(Assets(assets)).await?);
        return Ok(ExitCode::SUCCESS);
    }
    let mut site = Site::start(Assets(assets), Options::with_mutating_policies()).await?;
    let print = |figures| println!("{figures}");
    let result = match (args.measure, args.measure_upstream) {
        (Some(count), _) => measure::wake(&mut site, count).await.map(print),
        (_, Some(binary)) => measure::upstream_restart(&mut site, &binary).await.map(print),
        _ if args.keep => keep::run(&mut site, args.outer_process).await,
        _ => scenarios(&mut site, &args.filters).await,
    };
    if result.is_err() {
        site.describe().await;
    }
    result.map(|()| ExitCode::SUCCESS)
}

/// Each goes on from the state that the one before it leaves.
async fn scenarios(site: &mut Site, filters: &[String]) -> Result<()> {
    let is_chosen = |name: &str| {
        filters.is_empty()
            || name.starts_with("install::starts")
            || filters.iter().any(|filter| name.contains(filter))
    };
    macro_rules! run {
        ($($scenario:path,)*) => {$(
            let name = stringify!($scenario);
            if is_chosen(name) {
                let started = std::time::Instant::now();
                $scenario(site).await.context(name)?;
                println!("{name} ... ok ({:.0?})", started.elapsed());
            }
        )*};
    }
    site.publish().await?;
    run!(
        install::starts_a_cluster_that_has_no_cni,
        publish::a_failed_run_leaves_no_tag_and_can_be_run_again,
        publish::a_release_is_signed_and_whole,
        install::leaves_no_pod,
        wake::a_new_worker_pulls_the_published_image_by_its_digest,
        wake::a_new_node_is_released_within_5_seconds_and_the_pods_go,
        wake::works_without_kubeprism,
        wake::its_token_can_do_one_thing,
        boot::a_new_address_and_a_certificate_are_right_within_5_seconds,
        operating::no_sick_node_fails_an_upgrade_or_a_sweep,
        operating::a_worker_that_is_off_fails_no_upgrade_rollback_or_sweep,
        operating::an_image_that_does_not_exist_fails_the_upgrade,
        operating::a_typo_fails_the_upgrade_and_the_good_config_stays,
        operating::a_typo_that_gets_in_shows_on_the_node_and_the_pod,
        sick_control_plane::the_only_one_is_cordoned,
        sick_control_plane::its_address_has_changed,
        sick_control_plane::its_talos_api_is_down,
        sick_control_plane::a_second_is_cordoned_or_lacks_its_api_server_or_its_runtime,
        upgrade::uninstalling_leaves_nothing,
        upgrade::from_the_released_chart,
        upgrade::uninstalling_leaves_nothing,
        publish::its_plain_manifests_release_a_node,
        manual::getting_started,
        manual::migrating_and_then_changing_a_rule,
    );
    Ok(())
}

async fn isolate(args: Args) -> Result<ExitCode> {
    ensure!(rustix::process::geteuid().is_root(), "a kubelet needs root: run this with sudo");
    let work = Scratch::new()?;
    let image = args.image.map(std::path::absolute).transpose()?;
    let dist = image.as_deref().and_then(Path::parent);
    let dist = dist.map_or(Path::new(REPOSITORY).join("dist"), Path::to_owned);
    let assets = Assets::gather(work.path().join("assets"), &dist).await?;
    // With `setpriv`, the cluster ends even if only this process is killed.
    let status = Command::new("sh")
        .args(["-c", r#"exec setpriv --pdeathsig KILL unshare "$@" --outer-process=$$"#, "sh"])
        .args(["--net", "--mount", "--pid", "--uts", "--ipc", "--fork", "--kill-child"])
        .args(["--mount-proc", "--propagation", "private"])
        .arg(std::env::current_exe()?)
        .args(std::env::args_os().skip(1))
        .arg("--assets")
        .arg(assets.0)
        .env("TMPDIR", work.path())
        .status()
        .context("cannot run unshare")?;
    Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
