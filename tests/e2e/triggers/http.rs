//! `serve` as an HTTP server: tokens, TLS, bad requests, probes, metrics, logs and stopping.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use reqwest::Method;
use rustix::fs::OFlags;
use rustix::process::Signal;
use serde_json::{Value, json};
use test_bed::{Process, Product, Reply, Server, Webhook, binary, eventually, free_address};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::world::{World, assert_mentions, batch, outcomes, registrations};

const BODY_LIMIT: usize = 16 << 20;

async fn status(
    server: &Server,
    path: &str,
    token: Option<&str>,
    body: impl ToString,
) -> Result<u16> {
    let mut request = server.request(Method::POST, path).header("content-type", "application/json");
    if let Some(token) = token {
        request = request.bearer_auth(token);
    }
    Ok(Reply::to(request.body(body.to_string())).await?.status)
}

/// The first line of the answer to a request made by hand. It is read while the body is still being
/// sent, since a server may refuse a request without reading it all.
async fn first_line(server: &Server, request: String) -> Result<String> {
    let (reader, mut writer) = TcpStream::connect(server.address).await?.into_split();
    let sending = tokio::spawn(async move { (writer.write_all(request.as_bytes()).await, writer) });
    let mut line = Vec::new();
    BufReader::new(reader).read_until(b'\n', &mut line).await?;
    sending.abort();
    Ok(String::from_utf8_lossy(&line).into_owned())
}

#[tokio::test]
async fn reconcile_answers_with_the_report_and_honours_a_dry_run() -> Result<()> {
    let world = World::new().await?;
    let (name, server) = (world.join().await?.name, world.product.serve(&[]).await?);
    for (dry_run, outcome, writes) in
        [(true, "initialized", 0), (false, "initialized", 2), (false, "unchanged", 2)]
    {
        let reply = server.post("/reconcile", &json!({"nodes": [name], "dryRun": dry_run})).await?;
        assert_eq!((reply.status, outcomes(&reply.json()?)), (200, vec![outcome]));
        assert_eq!(world.writes()?.len(), writes);
    }
    Ok(())
}

#[tokio::test]
async fn a_missing_or_wrong_token_is_401_before_the_body_is_looked_at() -> Result<()> {
    let world = World::new().await?;
    let (member, server) = (world.join().await?, world.product.serve(&[]).await?);
    let longer = format!("{}x", server.token);
    for token in [None, Some(""), Some(&server.token[1..]), Some(&longer)] {
        assert_eq!(status(&server, "/audit", token, registrations(&[&member])).await?, 401);
        assert_eq!(status(&server, "/reconcile", token, "not JSON").await?, 401);
    }
    world.assert_nothing_was_called();
    Ok(())
}

#[tokio::test]
async fn tokens_are_rotated_through_their_file_without_a_restart() -> Result<()> {
    let world = World::new().await?;
    let server = world.product.serve(&[]).await?;
    let (old, new) = (server.token.as_str(), "the-new-token-0123456789");
    let answers = async |token, code| {
        let check = async || {
            Ok((status(&server, "/audit", Some(token), batch([])).await? == code).then_some(()))
        };
        eventually("the token file to be read again", check).await
    };
    world.product.home.write("tokens", format!("{old}\r\n\n{new}\n"))?;
    answers(new, 200).await?;
    answers(old, 200).await?;
    world.product.home.write("tokens", new)?;
    answers(old, 401).await?;
    answers(new, 200).await
}

#[tokio::test]
async fn serve_does_not_start_without_a_token() -> Result<()> {
    let world = World::new().await?;
    let serve = async |flags: &[&str]| {
        world.product.run(&[&["serve", "--listen=127.0.0.1:0"], flags].concat()).await
    };
    assert_mentions(
        serve(&[]).await?.exited(2)?.stderr,
        &["--token-file", "--allow-unauthenticated"],
    );
    for file in [world.product.home.write("empty", "\n")?, world.product.home.join("absent")] {
        assert_mentions(serve(&["--token-file", &file]).await?.exited(2)?.stderr, &[&file]);
    }
    Ok(())
}

#[tokio::test]
async fn a_short_token_is_refused_by_every_command_and_never_shown() -> Result<()> {
    let world = World::new().await?;
    world.product.home.write("short", "a-token-that-is-long-enough\ns3cret\n")?;
    for command in [
        "serve --listen=127.0.0.1:0 --token-file=short",
        "serve --listen=127.0.0.1:0 --admission-token-file=short",
        "relay --to=http://127.0.0.1:1 --token-file=short",
        "setup talos --url=https://a.example --token-file=short",
        "setup admission --url=https://a.example --admission-token-file=short",
    ] {
        let output = world.product.run(&Vec::from_iter(command.split(' '))).await?.exited(2)?;
        assert_mentions(&output.stderr, &["short", "line 2", "16 characters", "openssl rand"]);
        assert!(output.stdout.is_empty() && !output.stderr.contains("s3cret"), "{output:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_token_file_that_becomes_short_or_empty_leaves_the_last_good_tokens() -> Result<()> {
    let world = World::new().await?;
    let mut server = world.product.serve(&[]).await?;
    for content in ["s3cret".to_owned(), format!("{}\ns3cret", server.token), String::new()] {
        world.product.home.write("tokens", content)?;
        assert_eq!(status(&server, "/audit", Some("s3cret"), batch([])).await?, 401);
        assert_eq!(status(&server, "/audit", Some(&server.token), batch([])).await?, 200);
    }
    let log = server.stop().await?.exited(0)?.stderr;
    assert_mentions(&log, &["keeping the last good one", "16 characters", "no token"]);
    assert!(!log.contains("s3cret"));
    Ok(())
}

#[tokio::test]
async fn allow_unauthenticated_opens_audit_but_not_reconcile() -> Result<()> {
    let world = World::new().await?;
    let process =
        world.product.spawn(&["serve", "--listen=127.0.0.1:0", "--allow-unauthenticated"])?;
    let (server, member) = (Server::attach(process, "", None).await?, world.join().await?);
    assert_eq!(status(&server, "/reconcile", None, json!({"nodes": [member.name]})).await?, 401);
    assert_eq!(status(&server, "/audit", None, registrations(&[&member])).await?, 200);
    assert!(world.node(&member).await?.is_released());
    Ok(())
}

#[tokio::test]
async fn a_malformed_body_or_name_is_400_and_the_server_goes_on() -> Result<()> {
    let world = World::new().await?;
    let server = world.product.serve(&[]).await?;
    let deep = "[".repeat(100_000);
    for body in ["", "{", "[]", "null", "{}", r#"{"items": 7, "nodes": 7}"#, &deep] {
        for path in ["/audit", "/reconcile"] {
            assert_eq!(
                status(&server, path, Some(&server.token), body).await?,
                400,
                "{path} {body:.20}"
            );
        }
    }
    for name in ["", "UPPER", "a/status", "a?watch=true", "..", &"a".repeat(254)] {
        assert_eq!(
            server.post("/reconcile", &json!({"nodes": ["fine", name]})).await?.status,
            400,
            "{name}"
        );
    }
    world.assert_nothing_was_called();
    assert_eq!(server.post("/audit", &registrations(&[&world.join().await?])).await?.status, 200);
    Ok(())
}

#[tokio::test]
async fn a_body_above_16_mib_is_413_whether_or_not_its_length_is_announced() -> Result<()> {
    let world = World::new().await?;
    let server = world.product.serve(&[]).await?;
    let head =
        format!("POST /audit HTTP/1.1\r\nhost: test\r\nauthorization: Bearer {}\r\n", server.token);
    let empty = batch([]).to_string();
    for (size, code) in [(BODY_LIMIT + 1, "413"), (BODY_LIMIT, "200")] {
        let body = empty.clone() + &" ".repeat(size - empty.len());
        let announced = format!("{head}content-length: {size}\r\n\r\n{body}");
        let chunked =
            format!("{head}transfer-encoding: chunked\r\n\r\n{size:x}\r\n{body}\r\n0\r\n\r\n");
        for request in [announced, chunked] {
            assert_mentions(first_line(&server, request).await?, &[code]);
        }
    }
    world.assert_nothing_was_called();
    Ok(())
}

#[tokio::test]
async fn probes_need_no_token_and_other_paths_and_methods_are_refused() -> Result<()> {
    let world = World::new().await?;
    let server = world.product.serve(&[]).await?;
    for (path, code) in
        [("/healthz", 200), ("/readyz", 200), ("/metrics", 200), ("/audit", 405), ("/nope", 404)]
    {
        assert_eq!(server.get(path).await?.status, code, "{path}");
    }
    Ok(())
}

#[tokio::test]
async fn with_tls_plain_http_gets_no_answer_and_a_stalled_handshake_blocks_nobody() -> Result<()> {
    let world = World::new().await?;
    let server = world.product.serve_webhook(&Webhook::new()?, &[]).await?;
    let plain = first_line(&server, "GET /healthz HTTP/1.1\r\nhost: test\r\n\r\n".into()).await;
    assert!(!plain.unwrap_or_default().contains("200"));
    let _stalled = TcpStream::connect(server.address).await?;
    // `connection: close` makes the second request shake hands anew.
    for _ in 0..2 {
        let request = server.request(Method::GET, "/healthz").header("connection", "close");
        assert_eq!(Reply::to(request).await?.status, 200);
    }
    Ok(())
}

#[tokio::test]
async fn a_tls_file_that_is_no_pem_is_named() -> Result<()> {
    let world = World::new().await?;
    let junk = world.product.home.write("junk.pem", "junk")?;
    let tls = ["--tls-cert-file", &junk, "--tls-private-key-file", &junk];
    let args = [&["serve", "--listen=127.0.0.1:0", "--allow-unauthenticated"][..], &tls].concat();
    assert_mentions(world.product.run(&args).await?.exited(2)?.stderr, &[&junk]);
    Ok(())
}

#[tokio::test]
async fn sigterm_finishes_the_work_in_hand_and_takes_no_more() -> Result<()> {
    let world = World::new().await?;
    let (member, mut server) = (world.join().await?, world.product.serve(&[]).await?);
    let request = server.request(Method::POST, "/audit").bearer_auth(&server.token);
    let work = Reply::to(request.json(&registrations(&[&member])));
    let terminate = async {
        server.process.signal(Signal::TERM)?;
        let closed = async || {
            Ok((!server.get("/readyz").await.is_ok_and(|it| it.status == 200)).then_some(()))
        };
        eventually("the server to stop being ready", closed).await
    };
    assert_eq!(world.interrupt(&member, work, terminate).await?.status, 200);
    server.process.wait().await?.exited(0)?;
    assert!(world.node(&member).await?.is_released());
    Ok(())
}

#[tokio::test]
async fn metrics_keep_upstreams_names_and_time_each_release_once() -> Result<()> {
    let world = World::new().await?;
    let (member, server) = (world.join().await?, world.product.serve(&[]).await?);
    for _ in 0..2 {
        server.post("/audit", &registrations(&[&member])).await?;
    }
    let metrics = server.get("/metrics").await?.body;
    let released = "\ntalos_reconciler_registration_to_release_seconds_count 1\n";
    assert_mentions(&metrics, &[released, "talosccm_api_request_duration_seconds_count{"]);
    assert!(!metrics.contains(&member.name), "a label for each Node would grow without bound");
    Ok(())
}

#[tokio::test]
async fn json_logs_are_one_object_a_line_and_name_the_node() -> Result<()> {
    let world = World::new().await?;
    let (member, mut server) =
        (world.join().await?, world.product.serve(&["--log-format", "json"]).await?);
    server.post("/audit", &registrations(&[&member])).await?;
    let output = server.stop().await?.exited(0)?;
    for line in output.stderr.lines() {
        assert!(serde_json::from_str::<Value>(line)?.is_object());
    }
    assert_mentions(&output.stderr, &[&member.name, "initialized"]);
    assert_eq!(output.stdout, "");
    Ok(())
}

/// Starts a command whose standard error is a full pipe. Keep the pipe, or writes fail at once.
fn spawn_unread(product: &Product, args: &[&str]) -> Result<(Process, File)> {
    let path = product.home.join("log");
    ensure!(Command::new("mkfifo").arg(&path).status()?.success());
    let nonblocking = OFlags::NONBLOCK.bits().cast_signed();
    let mut pipe = File::options().read(true).write(true).custom_flags(nonblocking).open(&path)?;
    while pipe.write(b"\n").is_ok() {}
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", r#"exec "$@" 2>"$0""#, &path]).arg(binary("talos-reconciler")?).args(args);
    Ok((Process::spawn(shell.envs(&product.env))?, pipe))
}

async fn assert_stops_promptly(mut process: Process) -> Result<()> {
    let asked = Instant::now();
    process.signal(Signal::TERM)?;
    process.wait().await?.exited(0)?;
    assert!(asked.elapsed() < Duration::from_secs(10));
    Ok(())
}

#[tokio::test]
async fn serve_works_and_stops_while_nobody_reads_its_log() -> Result<()> {
    let world = World::new().await?;
    let address = free_address()?.to_string();
    let args = ["serve", "--allow-unauthenticated", "--listen", &address];
    let (mut process, _pipe) = spawn_unread(&world.product, &args)?;
    process.ready(async |_| TcpStream::connect(&address).await.ok()).await?;
    let member = world.join().await?;
    let request = test_bed::loopback_client(None)?
        .timeout(Duration::from_secs(30))
        .build()?
        .post(format!("http://{address}/audit"));
    assert_eq!(Reply::to(request.json(&registrations(&[&member]))).await?.status, 200);
    assert!(world.node(&member).await?.is_released());
    assert_stops_promptly(process).await
}

#[tokio::test]
async fn the_relay_works_and_stops_while_nobody_reads_its_log() -> Result<()> {
    let mut world = World::new().await?;
    world.product.configure(&crate::triggers::fence(&world))?;
    world.run_as(world.cluster.relay_account_for("*").await?)?;
    let (process, _pipe) = spawn_unread(&world.product, &["relay"])?;
    // The first release is logged, so the second shows that logging has not blocked.
    for _ in 0..2 {
        world.api.released(&world.join().await?.name).await?;
    }
    assert_stops_promptly(process).await
}
