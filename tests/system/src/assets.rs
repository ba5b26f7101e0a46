//! All that must be downloaded or built before the network is gone.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;
use test_bed::programs::{self, CRANE, ETCD, Finder, HELM, HELM_3, KUBECTL, KUBELET};

use crate::shell::sh;

pub const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
pub const PAUSE_IMAGE: &str = "registry.example.com/pause:1";
pub const ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

/// A directory with `bin/`, `dist/`, `pause.tar` and `empty.tar`.
pub struct Assets(pub PathBuf);

impl Assets {
    /// `dist` is where `infra/package` has put its archives.
    pub async fn gather(directory: PathBuf, dist: &Path) -> Result<Self> {
        let bin = directory.join("bin");
        fs::create_dir_all(&bin)?;
        // A copy, because publishing writes beside the archives.
        let copy = r#"
            mkdir "$2/dist"
            cp "$1"/talos-reconciler-* "$1"/SHA256SUMS-* "$2/dist"
            tar -xf "$1/talos-reconciler-linux-$3.tar.gz" -C "$2/bin" talos-reconciler"#;
        sh(copy, &[&dist, &directory, &ARCH]).context("run infra/package first")?;
        for program in [CRANE, ETCD, HELM, KUBECTL, KUBELET] {
            std::os::unix::fs::symlink(programs::find(&program).await?, bin.join(program.name))?;
        }
        let helm_3 = Finder::from_env()?.fetch(&HELM_3).await?;
        std::os::unix::fs::symlink(helm_3, bin.join("helm3"))?;
        let tools = r#"source "$0/infra/lib.sh" && provide_for_publishing &&
            ln -s "$(command -v cosign)" "$(command -v oras)" "$1""#;
        sh(r#"bash -c "$@""#, &[&tools, &REPOSITORY, &bin])?;
        sh(r#"ln -s "$1"/usr/bin/c* "$1"/usr/sbin/runc "$2""#, &[&container_runtime()?, &bin])?;
        pause_images(&directory)?;
        Ok(Self(directory))
    }
}

/// Debian's or Ubuntu's containerd and runc. They are only unpacked, so no service starts.
fn container_runtime() -> Result<PathBuf> {
    let root = Finder::from_env()?.cache.join("containerd");
    let unpack = r#"
        test -e "$1/.complete" && exit
        rm -rf "$1" && mkdir -p "$1" && cd "$1"
        apt-get download containerd runc
        for package in *.deb; do dpkg-deb --extract "$package" . && rm "$package"; done
        touch .complete"#;
    sh(unpack, &[&root]).context("containerd comes from apt; try `apt-get update`")?;
    Ok(root)
}

/// The image of every pod's sandbox: a program that only waits. Given an address, it connects there
/// first, to say that it has started. `empty.tar` has it too, in a layer that no machine has.
fn pause_images(directory: &Path) -> Result<()> {
    let build = r#"
        cd "$1"
        echo 'fn main() {
            _ = std::env::args().nth(1).map(std::net::TcpStream::connect);
            loop { std::thread::park() }
        }' |
            rustc - -o pause -C target-feature=+crt-static -C strip=symbols"#;
    sh(build, &[&directory])?;
    for (name, time) in [("pause", "@0"), ("empty", "@1")] {
        let pack = r#"cd "$1" && tar --mtime="$2" -cf layer.tar pause && sha256sum layer.tar"#;
        let layer = format!("sha256:{:.64}", sh(pack, &[&directory, &time])?);
        let config = json!({
            "os": "linux",
            "architecture": ARCH,
            "config": {"Entrypoint": ["/pause"]},
            "rootfs": {"type": "layers", "diff_ids": [layer]},
        });
        let manifest =
            json!([{"RepoTags": [PAUSE_IMAGE], "Config": "config.json", "Layers": ["layer.tar"]}]);
        fs::write(directory.join("config.json"), config.to_string())?;
        fs::write(directory.join("manifest.json"), manifest.to_string())?;
        let pack = r#"cd "$1" && tar -cf "$2.tar" manifest.json config.json layer.tar"#;
        sh(pack, &[&directory, &name])?;
    }
    Ok(())
}
