//! The commands of `getting-started.md` and `migration.md`, run by a shell as they are written.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use test_bed::{Block, Page, Process, Scratch};

use crate::assets::REPOSITORY;
use crate::site::{RELEASE, Site};

const GETTING_STARTED: &str = "docs/getting-started.md";
const WEB_ROLE: &str = "node-role.kubernetes.io/web";
/// A line with one of these needs a real Talos, has been run already, or never ends.
const NOT_RUN: [&str; 5] = ["talosctl ", "--server ", "infra/publish", "export PATH", "--watch"];

pub async fn getting_started(site: &mut Site) -> Result<()> {
    site.talos.add("10.5.0.100", talos_sim::Machine::metal("web-1", &["10.5.0.100/24"]));
    site.cluster.kubelet("web-1", "10.5.0.100")?.register().await?;

    Shell::open(site)?.follow(Page::read(GETTING_STARTED)?.blocks).await?;
    let node = site.api.node("web-1").await?;
    ensure!(node.is_released() && node.label(WEB_ROLE).is_some(), "{node:?}");
    Ok(())
}

pub async fn migrating_and_then_changing_a_rule(site: &mut Site) -> Result<()> {
    site.run("helm", &["uninstall", RELEASE, "--wait"]).await?.exited(0)?;
    let chart = format!("{REPOSITORY}/tests/data/upstream-chart");
    let values = format!("--values={REPOSITORY}/tests/data/upstream-values.yaml");
    // The rule in those values needs a cloud.
    let rule = format!(r#"--set-json=transformations=[{{"labels": {{"{WEB_ROLE}": ""}}}}]"#);
    let upstream = ["install", "talos-cloud-controller-manager", &chart, &values, &rule];
    site.run("helm", &upstream).await?.exited(0)?;

    let shell = Shell::open(site)?;
    shell.follow(section("docs/migration.md", "the-procedure")?).await?;
    shell.follow(section(GETTING_STARTED, "change-a-rule")?).await?;
    // Upstream's rule gave the role to every Node, and the new one only to this.
    ensure!(site.api.node("web-1").await?.label(WEB_ROLE).is_some());
    ensure!(site.api.node("cp-1").await?.label(WEB_ROLE).is_none());
    Ok(())
}

pub fn section(page: &str, anchor: &str) -> Result<Vec<Block>> {
    let mut blocks = Page::read(page)?.blocks;
    blocks.retain(|block| block.section == anchor);
    ensure!(!blocks.is_empty(), "{page} has no examples under {anchor}");
    Ok(blocks)
}

/// An administrator's shell, outside any checkout.
struct Shell<'a> {
    site: &'a Site,
    home: Scratch,
}

impl<'a> Shell<'a> {
    fn open(site: &'a Site) -> Result<Self> {
        let home = Scratch::new()?;
        home.write(".talos/config", site.talosconfig())?;
        Ok(Self { site, home })
    }

    /// Saves each file, which its first line names, and runs each command.
    async fn follow(&self, blocks: Vec<Block>) -> Result<()> {
        for Block { language, text, .. } in blocks {
            let lines = text.lines();
            let mut script = match &*language {
                "sh" => Vec::from_iter(lines),
                "console" => Vec::from_iter(lines.filter_map(|line| line.strip_prefix("$ "))),
                _ => {
                    let name = text.lines().next().and_then(|line| line.strip_prefix("# "));
                    self.home.write(name.context("a file has no name")?, &text)?;
                    continue;
                }
            };
            script.retain(|line| !NOT_RUN.iter().any(|word| line.contains(word)));
            self.run(&script.join("\n")).await.context(text.clone())?;
        }
        Ok(())
    }

    async fn run(&self, script: &str) -> Result<()> {
        let mut command = Command::new("/bin/sh");
        command.args(["-ec", script]).current_dir(self.home.path());
        command.envs(self.site.environment(&self.home)?).env("HELM_CACHE_HOME", self.home.path());
        Process::spawn(&command)?.wait().await?.exited(0).map(drop)
    }
}
