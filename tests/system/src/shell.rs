//! For set-up that is a few commands.

use std::ffi::OsStr;
use std::process::Command;

use anyhow::{Result, ensure};

/// Runs a shell script, with `args` from `$1` on, and gives its output.
pub fn sh(script: &str, args: &[&dyn AsRef<OsStr>]) -> Result<String> {
    let output = Command::new("sh").args(["-ec", script, "sh"]).args(args).output()?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{script}` failed: {errors}");
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
