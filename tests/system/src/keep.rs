//! A cluster with nothing published or installed, for trying the manual by hand.

use anyhow::Result;
use talos_sim::Fault;
use test_bed::Scratch;

use crate::machine::Port;
use crate::site::{REGISTRY, Site};

/// Adds a healthy worker and one whose Talos API is down, and waits to be interrupted.
/// `outer_process` is the id, outside the namespaces, of a process that is in them.
pub async fn run(site: &mut Site, outer_process: u32) -> Result<()> {
    site.add_worker(Port::KubePrism).await?;
    let _healthy = site.worker.take();
    site.add_worker_with(Port::KubePrism, Fault::Down).await?;

    let files = Scratch::new()?;
    let talosconfig = files.write("talosconfig", site.talosconfig())?;
    let kubeconfig = site.cluster.admin_kubeconfig()?;
    let ca = files.write("ca.crt", site.cluster.authority().certificate())?;
    println!("{REGISTRY} is an empty registry. For a shell in the cluster's network, run:\n");
    println!(
        "nsenter --target {outer_process} --net --mount \
         --pid=/proc/{outer_process}/ns/pid_for_children --wd env KUBECONFIG={kubeconfig} \
         TALOSCONFIG={talosconfig} SSL_CERT_FILE={ca} PATH={}/bin:\"$PATH\" bash",
        site.assets().display()
    );
    Ok(tokio::signal::ctrl_c().await?)
}
