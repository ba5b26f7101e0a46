//! Installs a program from the Kubernetes project's envtest archive.

use std::env::consts::{ARCH, OS};
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha512};
use tempfile::TempDir;
use tokio::process::Command;

use super::{Finder, Program, executable, run};

const RELEASES: &str = "https://github.com/kubernetes-sigs/controller-tools/releases/download";
const RELEASE: &str = "envtest-v1.34.1";
const CONTENTS: [&str; 3] = ["etcd", "kube-apiserver", "kubectl"];

/// A gzipped tar file with the programs in `controller-tools/envtest/`.
#[derive(Clone, Debug)]
pub struct Archive {
    /// Where to get it.
    pub url: String,
    /// Its SHA-512, in hex.
    pub sha512: String,
}

impl Archive {
    /// The release for this platform. The checksums are from `envtest-releases.yaml` in
    /// kubernetes-sigs/controller-tools.
    pub(super) fn pinned() -> Option<Self> {
        let (platform, sha512) = match (OS, ARCH) {
            ("linux", "x86_64") => (
                "linux-amd64",
                "c5e7c237ae18a8c65d0df1214b864ecd19aa9ff4f1383dbd477c202546d778c0\
                 f74efe15750ec38f57d8de26ba17cd62f404446cdd3c975399a5d4589de35cdd",
            ),
            ("linux", "aarch64") => (
                "linux-arm64",
                "bf13d2456183e66d084e28e1c9eed6a408fb77a06d8d1fd0461a7d9bc0c90b63\
                 d29ea67870b28f80d1f992acb026007d6f43987753c859c81d6a78bc1ca2c903",
            ),
            ("macos", "x86_64") => (
                "darwin-amd64",
                "d9e0464dc1708c36ab41147b5e364c8b8e201eafc14c299dcbe58ebeaa82c651\
                 b8e834647167a951ded8c6d08c616aadbae1673a54743f9c8fa15a278c78c0c0",
            ),
            ("macos", "aarch64") => (
                "darwin-arm64",
                "43d7c10b74100d20044df7c73be03e26f8243a9cb7c1d3035e581ee7bb0c7ffc\
                 af759b9e182186b5bb2f47d1608835414ca443181a02d9ecb6c9cf04b43e3809",
            ),
            _ => return None,
        };
        Some(Self {
            url: format!("{RELEASES}/{RELEASE}/{RELEASE}-{platform}.tar.gz"),
            sha512: sha512.into(),
        })
    }

    async fn download(&self) -> Result<impl AsRef<[u8]>> {
        let mut client = crate::api::client().read_timeout(Duration::from_secs(60));
        if self.url.starts_with("http://127.0.0.1:") {
            client = client.no_proxy();
        }
        let bytes =
            client.build()?.get(&self.url).send().await?.error_for_status()?.bytes().await?;
        let actual = format!("{:x}", Sha512::digest(&bytes));
        ensure!(
            actual == self.sha512,
            "{} has the checksum {actual}, not {}",
            self.url,
            self.sha512
        );
        Ok(bytes)
    }
}

pub(super) fn cached(finder: &Finder, program: &Program) -> Option<PathBuf> {
    executable(&finder.cache.join(RELEASE), program.name)
}

pub(super) async fn install(finder: &Finder, program: &Program) -> Result<PathBuf> {
    ensure!(CONTENTS.contains(&program.name), "the archive has only {}", CONTENTS.join(", "));
    let archive = finder.archive.as_ref().context("there is no archive for this platform")?;
    eprintln!("Downloading {}", archive.url);
    // Unpacked aside and moved, so that an interrupted run leaves no half of a program in the cache.
    let stage = TempDir::new_in(&finder.cache)?;
    fs::write(stage.path().join("archive.tar.gz"), archive.download().await?)?;
    run(Command::new("tar").current_dir(stage.path()).args(["-xzf", "archive.tar.gz"])).await?;
    fs::rename(stage.path().join("controller-tools/envtest"), finder.cache.join(RELEASE))?;
    cached(finder, program).with_context(|| format!("the archive holds no {}", program.name))
}
