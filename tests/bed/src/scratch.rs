//! Temporary directories that go away however this process ends.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use tempfile::TempDir;

/// Waits for the end of its input, which only our exit brings. It tries again because programs
/// that are being killed may still write.
const JANITOR: &str = r#"read -r _; for _ in 1 2 3; do rm -rf "$0" && break; sleep 1; done"#;

/// A directory that is removed when dropped, or else when this process ends.
#[derive(Debug)]
pub struct Scratch(TempDir);

impl Scratch {
    /// Makes an empty directory.
    pub fn new() -> Result<Self> {
        Ok(Self(TempDir::new_in(root()?)?))
    }

    /// The directory.
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// The path of `name` in the directory, as text for a command line.
    pub fn join(&self, name: &str) -> String {
        self.path().join(name).display().to_string()
    }

    /// Creates or replaces a file in one step, as the kubelet does a mounted Secret, and gives its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<String> {
        let (path, staged) = (self.join(name), self.join(&crate::unique(".staged")));
        fs::create_dir_all(Path::new(&path).parent().context("a file needs a name")?)?;
        fs::write(&staged, contents)?;
        fs::rename(&staged, &path).with_context(|| format!("cannot write {path}"))?;
        Ok(path)
    }
}

fn root() -> Result<PathBuf> {
    static ROOT: Mutex<Option<(PathBuf, Child)>> = Mutex::new(None);
    let mut root = ROOT.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((path, _)) = &*root {
        return Ok(path.clone());
    }
    let path =
        TempDir::with_prefix("test-bed-").context("cannot make a temporary directory")?.keep();
    let janitor = Command::new("/bin/sh")
        .args(["-c", JANITOR])
        .arg(&path)
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    *root = Some((path.clone(), janitor));
    Ok(path)
}
