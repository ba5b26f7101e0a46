//! A Python with the packages of `python/requirements.txt`, in an environment of its own.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};
use tokio::process::Command;

use super::{Finder, Program, run};

const PYTHON: Program = Program { name: "python3", packages: &["python=3.12"] };
const REQUIREMENTS: &str = include_str!("../../python/requirements.txt");

/// The path of that Python, installed from PyPI at the first call.
pub async fn python() -> Result<PathBuf> {
    let finder = Finder::from_env()?;
    let version = format!("{:x}", Sha256::digest(REQUIREMENTS));
    let prefix = finder.cache.join(format!("python-{}", &version[..12]));
    let (python, complete) = (prefix.join("bin/python"), prefix.join(".complete"));
    let is_ready = || complete.exists() && python.exists();
    if is_ready() {
        return Ok(python);
    }
    let base = finder.find(&PYTHON).await?;
    let _lock = finder.lock().await?;
    if !is_ready() {
        eprintln!("Installing moto and the CloudEvents SDK from PyPI into {}", prefix.display());
        run(Command::new(base).args(["-m", "venv", "--clear"]).arg(&prefix))
            .await
            .context("Python 3.10 or later is needed, with its venv module")?;
        let list = prefix.join("requirements.txt");
        fs::write(&list, REQUIREMENTS)?;
        run(Command::new(&python).args(["-m", "pip", "install", "--quiet", "-r"]).arg(list))
            .await?;
        fs::write(&complete, "")?;
    }
    Ok(python)
}
