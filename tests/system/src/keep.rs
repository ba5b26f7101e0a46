//! A cluster with nothing installed, for trying the manual by hand.

use anyhow::Result;
use talos_sim::Fault;
use test_bed::Scratch;

use crate::assets::IMAGE_REPOSITORY;
use crate::machine::Port;
use crate::site::Site;

/// Adds a healthy worker and one whose Talos API is down, and waits to be interrupted.
/// `outer_process` is the id, outside the namespaces, of a process that is in them.
pub async fn run(site: &mut Site, outer_process: u32) -> Result<()> {
    site.add_worker(Port::KubePrism).await?;
    let _healthy = site.worker.take();
    site.add_worker_with(Port::KubePrism, Fault::Down).await?;

    let files = Scratch::new()?;
    let talosconfig = files.write("talosconfig", site.talosconfig())?;
    let (kubeconfig, bin) = (site.cluster.admin_kubeconfig()?, site.programs());
    println!(
        "The machines have the image {IMAGE_REPOSITORY}. For a shell in their network, run:\n"
    );
    println!(
        "nsenter --target {outer_process} --net env KUBECONFIG={kubeconfig} \
         TALOSCONFIG={talosconfig} PATH={}:\"$PATH\" bash",
        bin.display()
    );
    Ok(tokio::signal::ctrl_c().await?)
}
