//! The test bed itself: what the other tests rely on.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use sha2::{Digest, Sha512};
use test_bed::programs::{self, Archive, ETCD, Finder, KUBE_SCHEDULER, KUBECTL};
use test_bed::{Cluster, Process, Scratch, eventually, unique};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

#[tokio::test]
async fn a_kubelet_may_write_only_its_own_node_and_no_restricted_label() -> Result<()> {
    let (cluster, name) = (Cluster::shared().await?, unique("node"));
    let kubelet = cluster.kubelet(&name, "10.0.0.11")?;
    kubelet.register().await?;
    let other = cluster.kubelet(&unique("node"), "10.0.0.12")?;

    let path = format!("/api/v1/nodes/{name}");
    let label = |key: &str| json!({"metadata": {"labels": {key: "x"}}});
    kubelet.api.patch(&path, &label("example.com/rack")).await?;
    let foreign = other.api.patch(&path, &label("example.com/row")).await;
    let restricted = kubelet.api.patch(&path, &label("node-restriction.kubernetes.io/rack")).await;
    assert!(foreign.unwrap_err().to_string().contains("403"));
    assert!(restricted.unwrap_err().to_string().contains("403"));
    Ok(())
}

#[tokio::test]
async fn an_account_has_only_its_rights_and_its_requests_are_counted() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let (account, files) = (cluster.account_for("cloud-node").await?, Scratch::new()?);
    let kubeconfig = files.write("kubeconfig", &account.kubeconfig)?;
    for (path, code) in [("/api/v1/nodes", 0), ("/api/v1/secrets", 1)] {
        let mut kubectl = Command::new(programs::find(&KUBECTL).await?);
        kubectl.args(["--kubeconfig", &kubeconfig, "get", "--raw", path]);
        Process::spawn(&kubectl)?.wait().await?.exited(code)?;
    }
    let mut resources: Vec<_> =
        cluster.requests(&account)?.into_iter().map(|request| request.resource).collect();
    // Some builds of kubectl first ask for `/version`.
    resources.retain(|resource| !resource.is_empty());
    assert_eq!(resources, ["nodes", "secrets"]);
    Ok(())
}

#[tokio::test]
async fn the_recorder_sees_every_version_of_a_node() -> Result<()> {
    let (cluster, name) = (Cluster::shared().await?, unique("node"));
    let api = cluster.admin()?;
    let recorder = api.record_nodes().await?;
    cluster.kubelet(&name, "10.0.0.11")?.label("step", "0").register().await?;
    for step in ["1", "2"] {
        api.patch(
            &format!("/api/v1/nodes/{name}"),
            &json!({"metadata": {"labels": {"step": step}}}),
        )
        .await?;
    }
    let versions = recorder.versions(&name).await?;
    assert_eq!(
        versions.iter().filter_map(|node| node.label("step")).collect::<Vec<_>>(),
        ["0", "1", "2"]
    );
    Ok(())
}

#[tokio::test]
async fn the_controller_manager_runs_the_controllers_that_it_is_given() -> Result<()> {
    let (cluster, name) = (Cluster::shared().await?, unique("namespace"));
    let api = cluster.admin()?;
    api.create("/api/v1/namespaces", &json!({"metadata": {"name": name}})).await?;
    let mut manager = cluster.start_controller_manager(&["serviceaccount"]).await?;
    let path = format!("/api/v1/namespaces/{name}/serviceaccounts/default");
    manager.ready(async |_| api.get(&path).await.ok()).await.map(drop)
}

/// Runs this test binary again as the victim, which holds a child and a directory until it is killed.
#[tokio::test]
async fn children_and_files_go_when_the_test_process_is_killed() -> Result<()> {
    if std::env::var_os("VICTIM").is_some() {
        let (files, child) =
            (Scratch::new()?, Process::spawn(Command::new("/bin/sleep").arg("600"))?);
        eprintln!("{}", json!([child.id(), files.path()]));
        return std::future::pending().await;
    }
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["--nocapture", "children_and_files_go_when"]).env("VICTIM", "1");
    let mut victim = Process::spawn(&command)?;
    let (child, files): (u32, PathBuf) =
        victim.ready(async |it| serde_json::from_str(&it.stderr()).ok()).await?;
    // `ps` shows the command line of a running process, but not of one that waits to be reaped.
    let runs = || -> Result<bool> {
        let listing =
            Command::new("ps").args(["-o", "args=", "-p", &child.to_string()]).output()?;
        Ok(String::from_utf8(listing.stdout)?.contains("600"))
    };
    assert!(runs()? && files.exists());

    kill_process(Pid::from_raw(victim.id().try_into()?).unwrap(), Signal::KILL)?;
    eventually("the child and its files to go", async || {
        Ok((!runs()? && !files.exists()).then_some(()))
    })
    .await
}

fn script(files: &Scratch, name: &str, body: &str) -> Result<PathBuf> {
    let path = files.write(name, format!("#!/bin/sh\n{body}\n"))?;
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755))?;
    Ok(path.into())
}

fn finder(files: &Scratch, archive: Option<Archive>) -> Finder {
    let directories = vec![files.join("assets").into(), files.join("bin").into()];
    Finder { directories, cache: files.join("cache").into(), archive }
}

/// An archive laid out as envtest's, served on loopback for one download.
async fn served_archive(files: &Scratch) -> Result<Archive> {
    script(files, "controller-tools/envtest/etcd", "echo from the archive")?;
    let tar = Command::new("tar")
        .current_dir(files.path())
        .args(["-czf", "-", "controller-tools"])
        .output()?
        .stdout;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/envtest.tar.gz", listener.local_addr()?);
    let sha512 = format!("{:x}", Sha512::digest(&tar));
    tokio::spawn(async move {
        let mut stream = BufReader::new(listener.accept().await?.0);
        while stream.read_line(&mut String::new()).await? > "\r\n".len() {}
        let head = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", tar.len());
        stream.write_all(&[head.as_bytes(), &tar].concat()).await
    });
    Ok(Archive { url, sha512 })
}

#[tokio::test]
async fn an_installed_program_is_taken_from_the_first_directory_that_has_it() -> Result<()> {
    let files = Scratch::new()?;
    script(&files, "bin/etcd", "")?;
    let first = script(&files, "assets/etcd", "")?;
    assert_eq!(finder(&files, None).find(&ETCD).await?, first);
    Ok(())
}

#[tokio::test]
async fn without_conda_the_envtest_archive_is_downloaded_once() -> Result<()> {
    let files = Scratch::new()?;
    let finder = finder(&files, Some(served_archive(&files).await?));
    let (first, second) = tokio::try_join!(finder.find(&ETCD), finder.find(&ETCD))?;
    assert_eq!(first, second);
    assert_eq!(Process::spawn(&Command::new(first))?.wait().await?.stdout, "from the archive\n");
    Ok(())
}

#[tokio::test]
async fn an_archive_with_the_wrong_checksum_is_not_unpacked() -> Result<()> {
    let files = Scratch::new()?;
    let archive = Archive { sha512: "0".repeat(128), ..served_archive(&files).await? };
    let finder = finder(&files, Some(archive));
    assert!(finder.find(&ETCD).await.unwrap_err().to_string().contains("checksum"));
    assert_eq!(std::fs::read_dir(&finder.cache)?.count(), 1, "only the lock is left");
    Ok(())
}

#[tokio::test]
async fn a_program_that_cannot_be_had_fails_with_instructions() -> Result<()> {
    let error = finder(&Scratch::new()?, None).find(&KUBE_SCHEDULER).await.unwrap_err().to_string();
    for word in ["kube-scheduler", "KUBEBUILDER_ASSETS", "install micromamba", "kubernetes-server"]
    {
        assert!(error.contains(word), "{error}");
    }
    Ok(())
}
