//! Certificates as openssl makes them. kubectl takes them all; where we do not, we say why.

use std::process::Command;

use anyhow::Result;
use serde_json::json;
use test_bed::programs::{self, OPENSSL};
use test_bed::{Cluster, Options, Output, Process, Scratch};

use super::{assert_both_work, assert_kubectl_works, kubectl, refusal, write};
use crate::world::{World, assert_mentions};

const P256: &str = "ec -pkeyopt ec_paramgen_curve:P-256";
const P521: &str = "ec -pkeyopt ec_paramgen_curve:P-521";

async fn openssl(files: &Scratch, args: &str) -> Result<Output> {
    let mut command = Command::new(programs::find(&OPENSSL).await?);
    // The system's config would add extensions of its own.
    command.env("OPENSSL_CONF", files.write("openssl.cnf", "")?);
    Process::spawn(command.current_dir(files.path()).args(args.split(' ')))?.wait().await
}

/// Makes `NAME.key` and `NAME.crt`, with `key` as for `-newkey`.
async fn make(files: &Scratch, name: &str, subject: &str, key: &str, more: &str) -> Result<()> {
    let out = format!("-nodes -keyout {name}.key -out {name}.crt -subj /CN={subject}");
    openssl(files, &format!("req -x509 -newkey {key} {out} {more}")).await?.exited(0).map(drop)
}

/// A world whose kubeconfig names `client.crt` and `client.key`, with the cluster's CA beside them.
async fn with_client_files() -> Result<World<'static>> {
    let world = World::new().await?;
    world.product.home.write("ca.crt", world.cluster.authority().certificate())?;
    world.product.home.write("ca.key", world.cluster.authority().key())?;
    let files = json!({"client-certificate": "client.crt", "client-key": "client.key"});
    write(&world, |_, user| *user = files)?;
    Ok(world)
}

#[tokio::test]
async fn each_kind_of_client_key_works_or_is_named() -> Result<()> {
    let world = with_client_files().await?;
    let (home, user) = (&world.product.home, &world.account.user);
    let signed = "-CA ca.crt -CAkey ca.key -addext extendedKeyUsage=clientAuth";
    for key in ["rsa:2048", "ed25519", "ec -pkeyopt ec_paramgen_curve:P-384"] {
        make(home, "client", user, key, signed).await?;
        assert_both_work(&world).await?;
    }
    for (key, words) in [(P521, "key is P-521"), ("rsa:1024", "2048")] {
        make(home, "client", user, key, signed).await?;
        assert_kubectl_works(&world).await?;
        refusal(&world, &[words]).await?;
    }

    make(home, "client", user, P256, signed).await?;
    home.write("client.key", world.cluster.authority().client(user, None)?.key)?;
    kubectl(&world).await?.exited(1)?;
    refusal(&world, &["does not belong"]).await.map(drop)
}

#[tokio::test]
async fn a_version_1_certificate_is_named() -> Result<()> {
    let world = with_client_files().await?;
    let (home, user) = (&world.product.home, &world.account.user);
    // Up to 3.1, openssl makes version 1 when there is no extension. Later it has to be asked.
    let help = openssl(home, "req -help").await?;
    let ask = if format!("{help:?}").contains("-x509v1") { " -x509v1" } else { "" };
    make(home, "client", user, P256, &format!("-CA ca.crt -CAkey ca.key{ask}")).await?;
    assert_kubectl_works(&world).await?;
    refusal(&world, &["version 1", "extendedKeyUsage"]).await.map(drop)
}

#[tokio::test]
async fn a_server_certificate_that_only_kubectl_takes_is_named() -> Result<()> {
    const IS_CA: &str = "-addext basicConstraints=critical,CA:TRUE";
    // The server's name, its key, the rest of its certificate, what the kubeconfig trusts, our words.
    let cases = [
        ("pinned", P256, "-CA ca.crt -CAkey ca.key", "pinned", "pins a server certificate"),
        ("own-ca", P256, IS_CA, "own-ca", "CA certificate as its own"),
        ("p521", P521, "-CA ca.crt -CAkey ca.key", "ca", "server's key may be P-521"),
        ("under-p521", P256, "-CA ca521.crt -CAkey ca521.key", "ca521", "CA's key is P-521"),
        ("self-signed", P256, "-addext basicConstraints=CA:FALSE", "self-signed", ""),
    ];
    let (files, mut options) = (Scratch::new()?, Options::default());
    make(&files, "ca", "ca", P256, IS_CA).await?;
    make(&files, "ca521", "ca521", P521, IS_CA).await?;
    for (name, key, more, ..) in cases {
        let more = format!("{more} -addext subjectAltName=DNS:{name}.test");
        make(&files, name, name, key, &more).await?;
        let path = files.join(name);
        options
            .apiserver_flags
            .push(format!("--tls-sni-cert-key={path}.crt,{path}.key:{name}.test"));
    }
    let cluster = Cluster::start(options).await?;
    let world = World::on(&cluster).await?;

    for (name, _, _, trusted, words) in cases {
        write(&world, |entry, _| {
            *entry = json!({
                "server": cluster.url(),
                "tls-server-name": format!("{name}.test"),
                "certificate-authority": files.join(&format!("{trusted}.crt")),
            });
        })?;
        if words.is_empty() {
            assert_both_work(&world).await?;
        } else {
            assert_kubectl_works(&world).await?;
            assert_mentions(world.product.run(&["doctor"]).await?.exited(1)?.stdout, &[words]);
        }
    }
    Ok(())
}
