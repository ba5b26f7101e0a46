//! `serve` with more to do than it has room for.

use std::fmt::Write;
use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use futures::future::{join_all, select_all, try_join_all};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use talos_sim::Fault;
use test_bed::{Server, eventually};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::world::{World, assert_mentions, registrations};

/// What the limits of `serve` add up to. Lists of Nodes, and reports that are not read, are not in it.
///
/// | What | Limit | MiB |
/// |---|---|---|
/// | The program, and the objects being worked on | 1,024 objects | 64 |
/// | Connections | 2,048, at 64 KiB each for buffers and TLS | 128 |
/// | Requests | 512, at 32 KiB each, doubled for growing buffers | 32 |
/// | Larger bodies, and 4 KiB for each object named | 48 MiB together, doubled likewise | 96 |
/// | The one body that is being decoded | 16 MiB, times 9 for copies and a quoting error | 144 |
const BOUND_MIB: usize = 464;
const BODY_LIMIT: usize = 16 << 20;
/// Each is above the product's limit.
const CONNECTIONS: usize = 2200;
const REQUESTS: usize = 600;

const STRUCTURED: &str = "application/cloudevents+json";
const BATCHED: &str = "application/cloudevents-batch+json";
const HINT: &str = r#"{"specversion":"1.0","type":"talos-reconciler.hint.v1","data":{"nodes":["#;

/// A `serve` whose apiserver never answers, so that all work stays in hand.
struct Swamped {
    server: Server,
    _apiserver: TcpListener,
    _world: World<'static>,
}

impl Swamped {
    async fn start() -> Result<Self> {
        let most = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
        let (world, apiserver) = (World::new().await?, TcpListener::bind("127.0.0.1:0").await?);
        let silent = format!("https://{}", apiserver.local_addr()?);
        let kubeconfig = world.account.kubeconfig.replace(&world.cluster.url(), &silent);
        world.product.home.write("kubeconfig", kubeconfig)?;
        let tokens = world.product.home.write("admission-tokens", "for-admission-alone")?;
        let server = world.product.serve(&["--admission-token-file", &tokens]).await?;
        Ok(Self { server, _apiserver: apiserver, _world: world })
    }

    /// A whole request.
    fn post(&self, path: &str, content_type: &str, body: &str, is_chunked: bool) -> String {
        let (token, size) = (&self.server.token, body.len());
        let head = format!(
            "POST {path} HTTP/1.1\r\nhost: test\r\nauthorization: Bearer {token}\r\n\
             content-type: {content_type}\r\n"
        );
        if is_chunked {
            format!("{head}transfer-encoding: chunked\r\n\r\n{size:x}\r\n{body}\r\n0\r\n\r\n")
        } else {
            format!("{head}content-length: {size}\r\n\r\n{body}")
        }
    }

    /// Opens `count` connections, and sends `text` on each.
    async fn open(&self, count: usize, text: &str) -> Result<Vec<TcpStream>> {
        stream::iter(0..count).then(|_| send(self.server.address, text)).try_collect().await
    }

    /// Asks on a new connection, as a kubelet's probe does.
    async fn assert_healthy(&self) -> Result<()> {
        let mut probe =
            send(self.server.address, "GET /healthz HTTP/1.1\r\nhost: test\r\n\r\n").await?;
        assert_eq!(status(&mut probe).await?, 200);
        Ok(())
    }

    fn assert_within_bound(&self) -> Result<()> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.server.process.id()))?;
        let peak =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("it died")?;
        let mib = peak.trim().trim_end_matches(" kB").parse::<usize>()? >> 10;
        println!("peak: {mib} MiB");
        assert!(mib <= BOUND_MIB, "the peak was {mib} MiB");
        Ok(())
    }
}

async fn send(address: SocketAddr, text: &str) -> Result<TcpStream> {
    let mut connection = TcpStream::connect(address).await?;
    // A server may hang up on a request that it has refused.
    _ = connection.write_all(text.as_bytes()).await;
    Ok(connection)
}

/// The status of the answer on `connection`, which never has `Retry-After`.
async fn status(connection: &mut TcpStream) -> Result<u16> {
    let mut lines = BufReader::new(connection).lines();
    let first = lines.next_line().await?.context("no answer")?;
    while let Some(header) = lines.next_line().await?.filter(|line| !line.is_empty()) {
        assert!(!header.to_lowercase().starts_with("retry-after"));
    }
    Ok(first.split(' ').nth(1).context("no status")?.parse()?)
}

async fn first_status(connections: &mut [TcpStream]) -> Result<u16> {
    select_all(connections.iter_mut().map(|it| status(it).boxed())).await.0
}

/// `start`, then `item` with a new number for each `#` until the size is nearly `size`, then `end`.
fn filled(size: usize, start: &str, item: &str, end: &str) -> String {
    let mut body = start.to_owned();
    match item.split_once('#') {
        Some((before, after)) => (0..)
            .take_while(|n| {
                _ = write!(body, "{before}{n:x}{after}");
                body.len() < size - 1024
            })
            .for_each(drop),
        None => body += &item.repeat((size - 1024) / item.len()),
    }
    body.trim_end_matches(',').to_owned() + end
}

/// The 16 MiB bodies that would grow most when decoded: path, content type, body and status.
fn costly_bodies() -> Vec<(&'static str, &'static str, String, u16)> {
    let body = |start, item, end| filled(BODY_LIMIT, start, item, end);
    let created = r##"{"verb":"create","objectRef":{"resource":"nodes","name":"#"},"responseStatus":{"code":201}},"##;
    let request = r#"{"specversion":"1.0","type":"dev.knative.apiserver.resource.add","data":{
        "apiVersion":"certificates.k8s.io/v1","kind":"CertificateSigningRequest","status":{"conditions":["#;
    vec![
        ("/reconcile", "", body(r#"{"nodes":["#, r##""#","##, "]}"), 400),
        ("/audit", "", body(r#"{"items":["#, created, "]}"), 400),
        ("/", STRUCTURED, body(HINT, r##""#","##, "]}}"), 400),
        ("/", BATCHED, body("[", "0,", "]"), 400),
        ("/", STRUCTURED, body(request, r#"{"":0},"#, "]}}}"), 200),
        // An error's message would quote each of these bytes as six.
        ("/audit", "", body(r#"{"items":""#, "\x7f", r#""}"#), 400),
        ("/admission/for-admission-alone", "", body(r#"{"request":{"uid":""#, "a", r#""}}"#), 400),
    ]
}

#[tokio::test]
async fn bodies_of_16_mib_stay_within_the_bound_whatever_is_in_them() -> Result<()> {
    let swamped = Swamped::start().await?;
    for (path, content_type, body, expected) in costly_bodies() {
        let forms = [false, true].map(|chunked| swamped.post(path, content_type, &body, chunked));
        let post =
            async |text: &String| status(&mut send(swamped.server.address, text).await?).await;
        let posts = try_join_all(forms.iter().cycle().take(6).map(post));
        let (statuses, ()) = tokio::try_join!(posts, swamped.assert_healthy())?;
        swamped.assert_within_bound()?;
        assert!(statuses.contains(&expected), "{body:.100}: {statuses:?}");
        assert!(statuses.iter().all(|it| [expected, 408, 503].contains(it)), "{statuses:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_flood_of_hints_is_refused_when_there_is_no_room_and_stays_within_the_bound() -> Result<()>
{
    let swamped = Swamped::start().await?;
    let changed = r##"{"specversion":"1.0","type":"dev.knative.apiserver.ref.update",
        "data":{"apiVersion":"v1","kind":"Node","name":"#"}},"##;
    let mut in_hand = Vec::new();
    // The work waits for the apiserver, so the first answer of each flood is a refusal.
    for (count, content_type, body) in [
        (20, BATCHED, filled(600 << 10, "[", changed, "]")),
        (REQUESTS, STRUCTURED, filled(24 << 10, HINT, r##""#","##, "]}}")),
        (REQUESTS, STRUCTURED, [HINT, r#""a"]}}"#].concat()),
    ] {
        let mut flood = swamped.open(count, &swamped.post("/", content_type, &body, false)).await?;
        assert_eq!(first_status(&mut flood).await?, 503);
        swamped.assert_healthy().await?;
        in_hand.push(flood);
    }
    assert_mentions(swamped.server.process.stderr(), &["no room", "too many requests at once"]);
    swamped.assert_within_bound()
}

#[tokio::test]
async fn slow_senders_and_idle_connections_do_not_lock_out_a_probe() -> Result<()> {
    let swamped = Swamped::start().await?;
    let request = swamped.post("/audit", "", &" ".repeat(32 << 10), false);
    let mut slow = swamped.open(REQUESTS, &request[..request.len() - 1]).await?;
    // Those that were let in get their 408 only after ten seconds.
    assert_eq!(first_status(&mut slow).await?, 503);

    let half_a_head = format!("GET /healthz HTTP/1.1\r\npadding: {}", "a".repeat(30 << 10));
    let _idle = swamped.open(CONNECTIONS, &half_a_head).await?;
    swamped.assert_healthy().await?;
    let answers = join_all(slow.iter_mut().map(status)).await;
    assert!(answers.iter().any(|status| matches!(status, Ok(408))));
    swamped.assert_within_bound()
}

#[tokio::test]
async fn a_healthy_node_is_released_while_a_hundred_machines_hang() -> Result<()> {
    let world = World::new().await?;
    let hung: Vec<_> =
        stream::iter(0..100).map(|_| world.join()).buffered(16).try_collect().await?;
    hung.iter().for_each(|member| world.talos.set(&member.ip, Fault::Hung));
    let (healthy, server) = (world.join().await?, world.product.serve(&[]).await?);
    let meanwhile = async {
        let all_hang = || hung.iter().all(|member| world.talos.calls_for(&member.ip) > 0);
        eventually("every machine to be called", async || Ok(all_hang().then_some(()))).await?;
        server.post("/reconcile", &json!({"nodes": [healthy.name]})).await?;
        assert!(world.node(&healthy).await?.is_released());
        assert!(
            !server.process.stderr().contains("no answer in time"),
            "a call was given up first"
        );
        hung.iter().for_each(|member| world.talos.set(&member.ip, Fault::None));
        Ok(())
    };
    let events = registrations(&Vec::from_iter(&hung));
    let work = async {
        let reply = server.post("/audit", &events).await?;
        ensure!(reply.status == 200, "{reply:?}\n{}", server.process.stderr());
        Ok(())
    };
    tokio::try_join!(work, meanwhile).map(drop)
}
