//! `infra/publish`, to a registry that the machines pull from.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use test_bed::{Output, Process, Scratch};

use crate::assets::{ARCH, REPOSITORY};
use crate::machine::Port;
use crate::site::{IMAGE_REPOSITORY, REGISTRY, Site};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const REPOSITORIES: [&str; 3] =
    ["talos-reconciler", "talos-reconciler-files", "charts/talos-reconciler"];

/// Somebody who publishes, with a directory and a cosign key of their own.
pub struct Publisher<'a> {
    site: &'a Site,
    home: Scratch,
}

impl<'a> Publisher<'a> {
    pub async fn new(site: &'a Site) -> Result<Self> {
        let publisher = Self { site, home: Scratch::new()? };
        publisher.run("cosign generate-key-pair").await?.exited(0)?;
        Ok(publisher)
    }

    pub async fn publish(&self, registry: &str) -> Result<Output> {
        self.run(&format!("$PUBLISH {registry} --key cosign.key --from $DIST")).await
    }

    async fn run(&self, script: &str) -> Result<Output> {
        let mut command = Command::new("/bin/sh");
        command.args(["-ec", script]).current_dir(self.home.path());
        command.envs(self.site.environment(&self.home)?).env("COSIGN_PASSWORD", "secret");
        command.env("PUBLISH", format!("{REPOSITORY}/infra/publish"));
        Process::spawn(command.env("DIST", self.site.dist()))?.wait().await
    }

    async fn stdout(&self, script: &str) -> Result<String> {
        Ok(self.run(script).await?.exited(0)?.stdout)
    }

    /// How many of a release's repositories under `registry` have the version's tag.
    async fn tags(&self, registry: &str) -> Result<usize> {
        let mut count = 0;
        for repository in REPOSITORIES {
            let digest = format!("crane digest {registry}/{repository}:{VERSION}");
            count += usize::from(self.run(&digest).await?.code == Some(0));
        }
        Ok(count)
    }
}

pub async fn a_failed_run_leaves_no_tag_and_can_be_run_again(site: &mut Site) -> Result<()> {
    let publisher = Publisher::new(site).await?;
    let registry = format!("{REGISTRY}/flaky");
    // The last push, and the first signature.
    for refused in ["/charts/", "/manifests/sha256-"] {
        site.registry.refuse(Some(refused));
        let run = publisher.publish(&registry).await?;
        ensure!(run.code != Some(0) && run.stderr.contains("403"), "{run:?}");
        ensure!(publisher.tags(&registry).await? == 0, "a tag was left");
    }
    site.registry.refuse(None);
    publisher.publish(&registry).await?.exited(0)?;
    ensure!(publisher.tags(&registry).await? == 3);

    let unsigned = publisher.run(&format!("$PUBLISH {registry} --from $DIST")).await?.exited(2)?;
    ensure!(unsigned.stderr.contains("to sign it"), "{unsigned:?}");

    let copy = "mkdir other; ln -s $DIST/talos-reconciler-* $DIST/SHA256SUMS-* other; \
    echo new > other/talos-reconciler-darwin-arm64.tar.gz";
    let added = publisher
        .run(&format!("{copy}; $PUBLISH {registry} --key cosign.key --from other"))
        .await?;
    ensure!(added.stderr.contains("with another talos-reconciler-darwin"), "{added:?}");

    let image = format!("{registry}/talos-reconciler:{VERSION}");
    let other = publisher.stdout(&format!("crane mutate {image} --label other=build")).await?;
    let refusal = publisher.publish(&registry).await?.exited(2)?;
    ensure!(refusal.stderr.contains("already has version"), "{refusal:?}");
    ensure!(other.ends_with(&publisher.stdout(&format!("crane digest {image}")).await?));
    Ok(())
}

/// Runs the commands of the manual's section on it.
pub async fn a_release_is_signed_and_whole(site: &mut Site) -> Result<()> {
    let publisher = Publisher::new(site).await?;
    // Publishing the same binaries again is allowed, here to sign them with this key.
    publisher.publish(REGISTRY).await?.exited(0)?;
    let blocks = crate::manual::section("docs/releases.md", "verify-a-release")?;
    let with_a_key = blocks.iter().find(|block| block.text.contains("cosign.pub"));
    let verify = &with_a_key.context("the manual verifies with no key")?.text;
    publisher.stdout(verify).await?;

    let attested = format!(
        "cosign verify-attestation --key cosign.pub --insecure-ignore-tlog --type spdxjson \
         $(crane digest --full-ref --platform linux/{ARCH} {IMAGE_REPOSITORY}:{VERSION})"
    );
    publisher.stdout(&attested).await?;
    for (program, has, lacks) in [("linux", "clap", "talos-sim"), ("lambda", "kube", "talos-sim")] {
        let sbom = format!("cat talos-reconciler-{program}-{ARCH}.spdx.json");
        let sbom: Value = serde_json::from_str(&publisher.stdout(&sbom).await?)?;
        let packages = sbom["packages"].as_array().context("no packages")?;
        let lists = |name| packages.iter().any(|package| package["name"] == name);
        ensure!(lists(has) && !lists(lacks), "the SBOM of {program} is wrong");
    }

    let digest = publisher.stdout(&format!("crane digest {IMAGE_REPOSITORY}:{VERSION}")).await?;
    let pinned = format!("{IMAGE_REPOSITORY}:{VERSION}@{}", digest.trim());
    for name in ["talos-reconciler", "talos-reconciler-relay"] {
        let images = publisher.stdout(&format!("grep ' image: ' {name}.yaml")).await?;
        ensure!(images.lines().all(|line| line.contains(&pinned)), "{images}");
    }

    publisher.stdout("rm cosign.*; cosign generate-key-pair").await?;
    ensure!(publisher.run(verify).await?.code != Some(0), "another key was accepted");
    Ok(())
}

pub async fn its_plain_manifests_release_a_node(site: &mut Site) -> Result<()> {
    // Its objects are in several namespaces.
    let file = format!("--filename={}/release/talos-reconciler.yaml", site.dist().display());
    site.run("kubectl", &["apply", "--namespace=", &file]).await?.exited(0)?;
    site.wake_by(Port::KubePrism).await?;
    site.run("kubectl", &["delete", "--namespace=", &file]).await?.exited(0).map(drop)
}
