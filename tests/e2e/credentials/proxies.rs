//! Proxies on the way to both APIs. The real kubectl and talosctl show what each setting means.

use std::process::Command;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use test_bed::programs::{self, KUBECTL, Program, TALOSCTL};
use test_bed::{ForwardProxy, Output, Process};

use crate::world::{Member, World, assert_mentions};

const LOGIN: &str = "me:hunter@2";
const USERINFO: &str = "me:hunter%402";
/// It reaches loopback, but unlike 127.0.0.1 is not exempt from `HTTPS_PROXY`.
const NOT_EXEMPT: &str = "0.0.0.0";

/// Has both files name their server by `host`, with these proxies. Gives the servers, sorted.
fn point_at(world: &World, host: &str, proxy_urls: [Option<&str>; 2]) -> Result<Vec<String>> {
    let apiserver = world.cluster.url().replace("https://127.0.0.1", host);
    let mut kubeconfig: Value = serde_json::from_str(&world.account.kubeconfig)?;
    let cluster = &mut kubeconfig["clusters"][0]["cluster"];
    cluster["server"] = format!("https://{apiserver}").into();
    cluster["tls-server-name"] = "localhost".into();
    cluster["proxy-url"] = proxy_urls[0].into();
    world.product.home.write("kubeconfig", kubeconfig.to_string())?;

    let endpoint = format!("{host}:{}", world.talos.endpoint().port());
    edit_context(world, json!({"endpoints": [endpoint], "proxy-url": proxy_urls[1]}))?;
    let mut servers = vec![apiserver, endpoint];
    servers.sort();
    Ok(servers)
}

/// Gives the product a talosconfig with these fields in the place of the usual ones.
fn edit_context(world: &World, fields: Value) -> Result<()> {
    let mut talosconfig: Value = serde_saphyr::from_str(&world.talos.talosconfig())?;
    for (key, value) in fields.as_object().into_iter().flatten() {
        talosconfig["contexts"]["simulator"][key] = value.clone();
    }
    world.product.home.write("talosconfig", talosconfig.to_string()).map(drop)
}

/// Runs another program with the product's files and variables.
pub async fn run_beside(world: &World<'_>, program: &Program, args: &[&str]) -> Result<Output> {
    let mut command = Command::new(programs::find(program).await?);
    Process::spawn(command.envs(&world.product.env).args(args))?.wait().await
}

async fn kubectl(world: &World<'_>, member: &Member) -> Result<Output> {
    run_beside(world, &KUBECTL, &["get", "--raw", &member.path()]).await
}

async fn talosctl(world: &World<'_>, member: &Member) -> Result<Output> {
    run_beside(world, &TALOSCTL, &["--nodes", &member.ip, "get", "nodename"]).await
}

#[track_caller]
fn assert_has_no_password(output: &Output) {
    let said = format!("{output:?}");
    assert!(!said.contains("hunter") && !said.contains(&BASE64_STANDARD.encode(LOGIN)), "{said}");
}

#[tokio::test]
async fn a_node_is_released_through_each_kind_of_proxy_url() -> Result<()> {
    let mut world = World::new().await?;
    let authority = world.cluster.authority();
    world.product.set("NO_PROXY", "*");
    world.product.set("SSL_CERT_FILE", world.product.home.write("ca", authority.certificate())?);
    for scheme in ["http", "https", "socks5"] {
        for login in [None, Some(LOGIN)] {
            let tls = (scheme == "https").then(|| authority.server()).transpose()?;
            let proxy = ForwardProxy::start(login, tls.as_ref()).await?;
            let userinfo = login.map(|_| format!("{USERINFO}@")).unwrap_or_default();
            let url = format!("{scheme}://{userinfo}{}", proxy.address);
            let servers = point_at(&world, "localhost", [Some(&url); 2])?;

            let member = world.join().await?;
            let sweep = ["-l", &world.selector(), "--log-level", "trace"];
            assert_has_no_password(&world.reconcile(&sweep).await?.exited(0)?);
            assert!(world.node(&member).await?.is_released());
            assert_eq!(proxy.take_tunnels(), servers, "{url}");

            kubectl(&world, &member).await?.exited(0)?;
            assert_eq!(proxy.take_tunnels().len(), 1, "{url}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_variables_mean_what_they_do_to_kubectl_and_talosctl() -> Result<()> {
    let mut world = World::new().await?;
    let (proxy, usual) = (ForwardProxy::start(Some(LOGIN), None).await?, world.product.env.clone());
    let bare = format!("{USERINFO}@{}", proxy.address);
    let (http, socks5) = (format!("http://{bare}"), format!("socks5://{bare}"));
    let only_talos = format!("{NOT_EXEMPT}:{}", world.talos.endpoint().port());
    for (host, variable, url, no_proxy, tunnels) in [
        (NOT_EXEMPT, "HTTPS_PROXY", &http, "", 2),
        (NOT_EXEMPT, "https_proxy", &socks5, "example.com,,10.0.0.0/8", 2),
        (NOT_EXEMPT, "HTTPS_PROXY", &bare, &only_talos, 1),
        (NOT_EXEMPT, "HTTPS_PROXY", &http, "example.com, 0.0.0.0/8", 0),
        (NOT_EXEMPT, "HTTPS_PROXY", &http, "*", 0),
        (NOT_EXEMPT, "HTTP_PROXY", &http, "", 0),
        ("127.0.0.1", "HTTPS_PROXY", &http, "", 0),
    ] {
        world.product.env = usual.clone();
        world.product.set(variable, url);
        world.product.set("NO_PROXY", no_proxy);
        point_at(&world, host, [None; 2])?;
        let member = world.join().await?;
        world.expect(&member, "initialized").await?;
        let ours = proxy.take_tunnels();
        assert_eq!(ours.len(), tunnels, "{variable}={url} NO_PROXY={no_proxy}");

        kubectl(&world, &member).await?.exited(0)?;
        talosctl(&world, &member).await?.exited(0)?;
        assert_eq!(proxy.take_tunnels(), ours, "{variable}={url} NO_PROXY={no_proxy}");
    }
    Ok(())
}

#[tokio::test]
async fn a_failure_names_the_proxy_and_never_its_password() -> Result<()> {
    let world = World::new().await?;
    let (proxy, closed) =
        (ForwardProxy::start(Some("me:other"), None).await?, test_bed::free_address()?);
    let member = world.join().await?;
    for (scheme, address, cause) in [
        ("http", proxy.address, "authorization required"),
        ("socks5", proxy.address, "credentials not accepted"),
        ("socks5", closed, "refused"),
    ] {
        let url = format!("{scheme}://{USERINFO}@{address}");
        point_at(&world, "127.0.0.1", [Some(&url); 2])?;
        kubectl(&world, &member).await?.exited(1)?;
        let doctor = world.product.run(&["doctor", "--log-level", "trace"]).await?.exited(1)?;
        assert_has_no_password(&doctor);
        for check in ["talos-endpoint", "kubernetes"] {
            let line = doctor.stdout.lines().find(|line| line.contains(check)).unwrap();
            assert_mentions(line, &["failed", &format!("proxy {scheme}://{address}"), cause]);
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_proxy_that_is_no_url_stops_the_run_and_is_not_quoted() -> Result<()> {
    let mut world = World::new().await?;
    let bad = Some("ftp://me:hunter2@127.0.0.1:1");
    world.product.set("HTTPS_PROXY", "socks4://me:hunter2@127.0.0.1:1");
    for (host, proxy_urls, words) in [
        ("127.0.0.1", [bad, None], ["kubeconfig", "`proxy-url`"]),
        ("127.0.0.1", [Some("me:hunter 2"), None], ["kubeconfig", "`proxy-url`"]),
        ("127.0.0.1", [None, bad], ["talosconfig", "`proxy-url`"]),
        (NOT_EXEMPT, [None, Some("direct")], ["kubeconfig", "`HTTPS_PROXY`"]),
        (NOT_EXEMPT, [Some("direct"), None], ["talosconfig", "`HTTPS_PROXY`"]),
    ] {
        point_at(&world, host, proxy_urls)?;
        let output = world.reconcile(&["a"]).await?.exited(2)?;
        assert_has_no_password(&output);
        assert_mentions(output.stderr, &words);
    }
    assert_eq!((world.writes()?.len(), world.talos.calls()), (0, 0));
    Ok(())
}

#[tokio::test]
async fn basic_auth_stands_in_for_a_client_certificate() -> Result<()> {
    let world = World::new().await?;
    let endpoints = [world.talos.add_basic_auth_endpoint("me", "hunter@2")?.to_string()];
    let log_in = |password| {
        let auth = json!({"basic": {"username": "me", "password": password}});
        edit_context(&world, json!({"endpoints": endpoints, "auth": auth, "crt": "", "key": null}))
    };
    let member = world.join().await?;
    log_in("hunter3")?;
    talosctl(&world, &member).await?.exited(1)?;
    assert_mentions(world.expect_failure(&member).await?, &["refuses our credentials"]);
    let doctor = world.product.run(&["doctor", "--log-level", "trace"]).await?.exited(1)?;
    assert_has_no_password(&doctor);
    assert_mentions(doctor.stdout, &["no client certificate", "auth.basic"]);

    log_in("hunter@2")?;
    talosctl(&world, &member).await?.exited(0)?;
    world.expect(&member, "initialized").await.map(drop)
}
