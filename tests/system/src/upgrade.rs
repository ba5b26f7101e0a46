//! `helm upgrade` and `helm uninstall`.

use anyhow::{Result, ensure};
use test_bed::{Scratch, eventually};

use crate::assets::REPOSITORY;
use crate::machine::Port;
use crate::shell::sh;
use crate::site::{IMAGE_REPOSITORY, RELEASE, Site};

const RELEASED: &str = "b74f95e67e316aeca2dc2f06b9a93b593b31f358";

pub async fn from_the_released_chart(site: &mut Site) -> Result<()> {
    let files = Scratch::new()?;
    let export = r#"git -c safe.directory='*' -C "$1" archive "$2" infra/chart | tar -x -C "$3""#;
    sh(export, &[&REPOSITORY, &RELEASED, &files.path()])?;
    let wait = ["--wait", "--wait-for-jobs", "--timeout=100s"];
    // Only this version's image is there, and the released chart must work with it too.
    let tag = concat!("--set=image.tag=", env!("CARGO_PKG_VERSION"));
    let image = format!("--set=image.repository={IMAGE_REPOSITORY}");
    site.install_with("helm", &files.join("infra/chart"), &[&wait[..], &[&image, tag]].concat())
        .await?
        .exited(0)?;

    let refusal = site.install(&["--reuse-values"]).await?.exited(1)?;
    ensure!(refusal.stderr.contains("helm get values"), "{refusal:?}");

    let saved = site.run("helm", &["get", "values", RELEASE, "--output=yaml"]).await?.exited(0)?;
    let values = format!("--values={}", files.write("values.yaml", saved.stdout)?);
    // The second upgrade stays within this version.
    for values in [&values, "--reuse-values"] {
        site.install(&[&wait[..], &[values]].concat()).await?.exited(0)?;
    }
    site.wake_by(Port::KubePrism).await.map(drop)
}

/// Events remain, until they expire.
pub async fn uninstalling_leaves_nothing(site: &mut Site) -> Result<()> {
    site.run("helm", &["uninstall", RELEASE]).await?.exited(0)?;
    let kinds = site.run("kubectl", &["api-resources", "--verbs=list", "--output=name"]).await?;
    let kinds = Vec::from_iter(kinds.stdout.lines().filter(|kind| !kind.starts_with("events")));
    let list = ["get", &kinds.join(","), "--all-namespaces", "--output=name"];
    let mut left = Vec::new();
    let collected = eventually("the garbage collector", async || {
        let objects = site.run("kubectl", &list).await?.exited(0)?.stdout;
        left = objects.lines().filter(|name| name.contains(RELEASE)).map(str::to_owned).collect();
        Ok(left.is_empty().then_some(()))
    });
    ensure!(collected.await.is_ok(), "these are left: {left:?}");
    Ok(())
}
