//! Installs a program from conda-forge, in an environment of its own.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use tokio::process::Command;

use super::{Finder, Program, executable, run};

/// Written last. An environment cannot be built aside and moved, as it records its own path.
const COMPLETE: &str = ".complete";

pub(super) fn cached(finder: &Finder, program: &Program) -> Option<PathBuf> {
    let prefix = prefix(finder, program);
    executable(&prefix.join("bin"), program.name).filter(|_| prefix.join(COMPLETE).exists())
}

pub(super) async fn install(finder: &Finder, program: &Program) -> Result<PathBuf> {
    let installer = ["micromamba", "mamba", "conda"].iter().find_map(|name| finder.installed(name));
    let installer = installer.context("there is no micromamba, mamba or conda on PATH")?;
    let prefix = prefix(finder, program);
    if prefix.exists() {
        fs::remove_dir_all(&prefix)?;
    }
    eprintln!("Installing {} from conda-forge into {}", program.name, prefix.display());
    let mut command = Command::new(installer);
    command.args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]);
    run(command.arg("--prefix").arg(&prefix).args(program.packages)).await?;
    fs::write(prefix.join(COMPLETE), "")?;
    cached(finder, program).with_context(|| format!("the packages hold no {}", program.name))
}

fn prefix(finder: &Finder, program: &Program) -> PathBuf {
    finder.cache.join(program.packages.join("+").replace('=', "-"))
}
