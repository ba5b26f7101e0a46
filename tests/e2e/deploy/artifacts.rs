//! What `infra/package` makes of the binaries under test, unpacked as a user or a platform would.

use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, anyhow};
use serde_json::json;
use test_bed::programs::{self, CRANE, UNZIP};
use test_bed::{Authority, Output, Process, Scratch, binary, free_address};
use tokio::sync::OnceCell;

use crate::world::{World, assert_mentions};

const ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

/// Runs `command` with what `infra/package` needs to install its tools, such as the user's mirrors.
async fn run(command: &mut Command) -> Result<Output> {
    Process::spawn(command.envs(env::vars_os()))?.wait().await
}

async fn package(out: &Scratch, flags: &[&str]) -> Result<Output> {
    let cli = binary("talos-reconciler")?;
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../infra/package"));
    command.arg("--from").arg(cli.parent().context("the binary is in no directory")?);
    run(command.arg("--out").arg(out.path()).args(flags)).await
}

/// The path of one artifact. They are made once.
async fn artifact(name: &str) -> Result<String> {
    static MADE: OnceCell<Result<Scratch>> = OnceCell::const_new();
    let made = MADE.get_or_init(async || {
        let out = Scratch::new()?;
        let bundle = out.write("bundle.pem", Authority::new()?.certificate())?;
        package(&out, &["--allow-dynamic", "--ca-bundle", &bundle]).await?.exited(0)?;
        Ok(out)
    });
    Ok(made.await.as_ref().map_err(|error| anyhow!("{error:#}"))?.join(name))
}

async fn assert_initialises(program: &str) -> Result<()> {
    let world = World::new().await?;
    let member = world.join().await?;
    let mut command = Command::new(program);
    command.envs(&world.product.env).args(["reconcile", &member.name]);
    Process::spawn(&command)?.wait().await?.exited(0)?;
    assert!(world.node(&member).await?.is_released());
    Ok(())
}

#[tokio::test]
async fn the_image_survives_a_registry_and_its_entrypoint_initialises_a_node() -> Result<()> {
    let archive = artifact(&format!("talos-reconciler-image-{ARCH}.tar")).await?;
    let (files, address) = (Scratch::new()?, free_address()?.to_string());
    let program = programs::find(&CRANE).await?;
    let crane = async |args: &[&str]| {
        Process::spawn(Command::new(&program).args(args))?.wait().await?.exited(0)
    };
    let serve = ["registry", "serve", "--address", &address];
    let mut registry = Process::spawn(Command::new(&program).args(serve))?;
    registry.ready(async |_| tokio::net::TcpStream::connect(&address).await.ok()).await?;

    let image = format!("{address}/talos-reconciler:test");
    crane(&["push", &archive, &image]).await?;
    crane(&["validate", "--remote", &image]).await?;

    let (root, config) = (Scratch::new()?, crane(&["config", &image]).await?.json()?);
    crane(&["export", &image, &files.join("root.tar")]).await?;
    untar(&files.join("root.tar"), &root).await?;
    assert_eq!([&config["architecture"], &config["config"]["User"]], [ARCH, "65532:65532"]);
    let trusted = fs::read(root.join("etc/ssl/certs/ca-certificates.crt"))?;
    assert_eq!(trusted, fs::read(artifact("bundle.pem").await?)?);
    let entrypoint = config["config"]["Entrypoint"][0].as_str().context("no entrypoint")?;
    assert_initialises(&root.join(&format!(".{entrypoint}"))).await
}

/// Static glibc can crash here.
#[tokio::test]
async fn the_command_looks_a_name_up() -> Result<()> {
    let mut world = World::new().await?;
    let endpoint = format!("localhost:{}", world.talos.endpoint().port());
    world.product.set("TALOS_ENDPOINTS", endpoint);
    world.expect(&world.join().await?, "initialized").await.map(drop)
}

async fn untar(archive: &str, into: &Scratch) -> Result<Output> {
    run(Command::new("tar").args(["-xf", archive, "-C"]).arg(into.path())).await?.exited(0)
}

#[tokio::test]
async fn the_bootstrap_in_the_zip_initialises_a_node() -> Result<()> {
    let (zip, task) =
        (artifact(&format!("talos-reconciler-lambda-{ARCH}.zip")).await?, Scratch::new()?);
    let mut unzip = Command::new(programs::find(&UNZIP).await?);
    run(unzip.arg(zip).current_dir(task.path())).await?.exited(0)?;

    let world = World::new().await?;
    let member = world.join().await?;
    let lambda = world.product.lambda_at(task.join("bootstrap").as_ref()).await?;
    lambda.invoke(&json!({"nodes": [member.name]})).await?;
    assert!(world.node(&member).await?.is_released());
    Ok(())
}

#[tokio::test]
async fn the_tarball_has_the_command_and_completions_that_bash_loads() -> Result<()> {
    let files = Scratch::new()?;
    untar(&artifact(&format!("talos-reconciler-linux-{ARCH}.tar.gz")).await?, &files).await?;
    assert_initialises(&files.join("talos-reconciler")).await?;

    let script = r#"source completions/talos-reconciler.bash
        COMP_WORDS=(talos-reconciler reconcile --dry) COMP_CWORD=2
        $(complete -p talos-reconciler | sed 's/.*-F \([^ ]*\).*/\1/') talos-reconciler --dry reconcile
        echo "${COMPREPLY[*]}""#;
    let completed =
        run(Command::new("bash").args(["-c", script]).current_dir(files.path())).await?;
    assert_eq!(completed.stdout, "--dry-run\n", "{completed:?}");
    Ok(())
}

#[tokio::test]
async fn the_same_binaries_give_the_same_bytes() -> Result<()> {
    let (again, sums) = (Scratch::new()?, format!("SHA256SUMS-{ARCH}"));
    let flags = ["--allow-dynamic", "--ca-bundle", &artifact("bundle.pem").await?];
    package(&again, &flags).await?.exited(0)?;
    assert_eq!(fs::read_to_string(again.join(&sums))?, fs::read_to_string(artifact(&sums).await?)?);
    Ok(())
}

#[tokio::test]
async fn bad_input_is_named_and_nothing_is_written() -> Result<()> {
    let (out, dynamic) = (Scratch::new()?, Scratch::new()?);
    fs::copy("/bin/sh", dynamic.join("talos-reconciler"))?;
    let bundle = dynamic.write("bundle.pem", Authority::new()?.certificate())?;
    for (flags, word) in [
        (["--from", &dynamic.join("")], "not static"),
        (["--from", &out.join("missing")], "there is no program"),
        (["--ca-bundle", "/dev/null"], "no certificate in /dev/null"),
        (["--arch", "x86"], "amd64 or arm64, not x86"),
        (["--platform", "arm64"], "no option --platform"),
    ] {
        let flags = [["--ca-bundle", &bundle], flags].concat();
        assert_mentions(package(&out, &flags).await?.exited(2)?.stderr, &[word]);
    }
    assert_eq!(fs::read_dir(out.path())?.count(), 0);
    Ok(())
}

#[tokio::test]
async fn publishing_names_a_mistake_before_it_builds_anything() -> Result<()> {
    for (args, word) in [
        (&[][..], "name a registry"),
        // Every tool would push this to Docker Hub.
        (&["platform/images"], "needs a domain or a port"),
        (&["registry.example.com/Platform"], "in lower case"),
        (&["registry.example.com/talos:0.2.0"], "not a host and a path"),
        (&["a.example.com", "b.example.com"], "one registry"),
        (&["registry.example.com", "--key", "missing.key"], "cannot read the key missing.key"),
        (&["registry.example.com", "--keyless", "--key", "/dev/null"], "only one of"),
    ] {
        let publish = concat!(env!("CARGO_MANIFEST_DIR"), "/../../infra/publish");
        assert_mentions(run(Command::new(publish).args(args)).await?.exited(2)?.stderr, &[word]);
    }
    Ok(())
}
