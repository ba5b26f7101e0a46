//! All that must be downloaded or built before the network is gone.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;
use test_bed::programs::{self, ETCD, Finder, HELM, HELM_3, KUBECTL, KUBELET};

use crate::shell::sh;

pub const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
/// Nothing is pulled from there: the images are imported under these names.
pub const IMAGE_REPOSITORY: &str = "registry.example.com/talos-reconciler";
pub const PAUSE_IMAGE: &str = "registry.example.com/pause:1";
const ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

/// A directory with `bin/`, `product.tar` and `pause.tar`.
pub struct Assets(pub PathBuf);

impl Assets {
    pub async fn gather(directory: PathBuf, image: Option<PathBuf>) -> Result<Self> {
        let packaged = format!("{REPOSITORY}/dist/talos-reconciler-image-{ARCH}.tar");
        let (image, bin) = (image.unwrap_or(packaged.into()), directory.join("bin"));
        fs::create_dir_all(&bin)?;
        fs::copy(&image, directory.join("product.tar"))
            .with_context(|| format!("cannot read {}; run infra/package", image.display()))?;
        for program in [ETCD, HELM, KUBECTL, KUBELET] {
            std::os::unix::fs::symlink(programs::find(&program).await?, bin.join(program.name))?;
        }
        let helm_3 = Finder::from_env()?.fetch(&HELM_3).await?;
        std::os::unix::fs::symlink(helm_3, bin.join("helm3"))?;
        let command = image.with_file_name("bin/talos-reconciler");
        fs::copy(&command, bin.join("talos-reconciler"))
            .with_context(|| format!("cannot read {}; run infra/package", command.display()))?;
        sh(r#"ln -s "$1"/usr/bin/c* "$1"/usr/sbin/runc "$2""#, &[&container_runtime()?, &bin])?;
        pause_image(&directory)?;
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
/// first, to say that it has started.
fn pause_image(directory: &Path) -> Result<()> {
    let build = r#"
        cd "$1"
        echo 'fn main() {
            _ = std::env::args().nth(1).map(std::net::TcpStream::connect);
            loop { std::thread::park() }
        }' |
            rustc - -o pause -C target-feature=+crt-static -C strip=symbols
        tar -cf layer.tar pause
        sha256sum layer.tar | cut -d ' ' -f 1"#;
    let layer = format!("sha256:{}", sh(build, &[&directory])?.trim());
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
    sh(r#"cd "$1" && tar -cf pause.tar manifest.json config.json layer.tar"#, &[&directory])
        .map(drop)
}
