//! `talos-reconciler relay`.

use std::fs;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use rustix::process::Signal;
use serde_json::{Value, json};
use talos_sim::Fault;
use test_bed::{Cluster, Listener, Moto, Options, Product, Webhook, eventually, unique};

use super::payloads::sqs;
use super::{fenced, forwarder, logged, message, relay_in_place, wire_to_apiserver};
use crate::ipam::{allocator, assert_settled};
use crate::world::{Member, World, assert_mentions};

/// A target that keeps the bodies which it is sent.
struct Target {
    url: String,
    bodies: Arc<Mutex<Vec<String>>>,
    _listener: Listener,
}

impl Target {
    /// Answers 404 to an event that mentions `refused`, and 202 to the others.
    async fn start(refused: &str) -> Result<Self> {
        let (bodies, refused) = (Arc::<Mutex<Vec<String>>>::default(), refused.to_owned());
        let kept = bodies.clone();
        let listener = Listener::start(None, move |request| {
            let body = String::from_utf8_lossy(request.body()).into_owned();
            let status = if body.contains(&refused) { 404 } else { 202 };
            kept.lock().unwrap_or_else(PoisonError::into_inner).push(body);
            async move { Ok(http::Response::builder().status(status).body(String::new())?) }
        })
        .await?;
        Ok(Self { url: format!("http://{}/", listener.address), bodies, _listener: listener })
    }

    fn count(&self, member: &Member) -> usize {
        let bodies = self.bodies.lock().unwrap_or_else(PoisonError::into_inner);
        bodies.iter().filter(|body| body.contains(&member.name)).count()
    }

    async fn receives(&self, member: &Member, times: usize) -> Result<()> {
        eventually("an event", async || Ok((self.count(member) >= times).then_some(()))).await
    }
}

#[tokio::test]
async fn no_node_is_missed_across_an_apiserver_restart_and_a_target_that_is_down() -> Result<()> {
    let (mut cluster, webhook) = (Cluster::start(Options::default()).await?, Webhook::new()?);
    let (world, outside) = (World::on(&cluster).await?, forwarder(&cluster, "*").await?);
    let (token, ca) =
        (outside.home.write("token", &webhook.token)?, webhook.authority.certificate());
    let (url, ca) = (format!("https://{}/", webhook.address), outside.home.write("ca", ca)?);
    let before = world.join().await?;
    let (during, after) = (world.boot(|it| it)?, world.boot(|it| it)?);
    let mut relay =
        outside.spawn(&["relay", "--to", &url, "--token-file", &token, "--ca-file", &ca])?;
    logged(&mut relay, &[&before.name, "not delivered"]).await?;
    let World { api, talos: _talos, product, .. } = world;

    cluster.stop_apiserver();
    logged(&mut relay, &["cannot watch"]).await?;
    // Held, so that this Node registers while nothing watches.
    relay.signal(Signal::STOP)?;
    cluster.restart_apiserver().await?;
    during.kubelet.register().await?;
    relay.signal(Signal::CONT)?;
    logged(&mut relay, &[&during.name, "not delivered"]).await?;

    let _server = product.serve_webhook(&webhook, &[]).await?;
    after.kubelet.register().await?;
    for member in [before, during, after] {
        api.released(&member.name).await?;
    }
    relay.signal(Signal::TERM)?;
    relay.wait().await?.exited(0).map(drop)
}

#[tokio::test]
async fn only_what_may_need_work_is_sent_and_a_refused_node_holds_up_no_other() -> Result<()> {
    let world = World::new().await?;
    let (settled, refused) = (world.join().await?, world.join().await?);
    world.expect(&settled, "initialized").await?;
    let (target, outside) =
        (Target::start(&refused.name).await?, forwarder(world.cluster, "*").await?);
    let mut relay = outside.spawn(&["relay", "--to", &target.url])?;
    target.receives(&refused, 3).await?;
    logged(&mut relay, &[&refused.name, "404"]).await?;

    world.patch(&settled, json!({"metadata": {"annotations": {"example.com/beat": "1"}}})).await?;
    let new = world.join().await?;
    target.receives(&new, 1).await?;
    assert_eq!((target.count(&settled), target.count(&new)), (0, 1));
    Ok(())
}

#[tokio::test]
async fn a_watch_that_goes_silent_is_replaced() -> Result<()> {
    let world = World::new().await?;
    let (target, outside) = (Target::start("nothing").await?, forwarder(world.cluster, "*").await?);
    let wire = wire_to_apiserver(world.cluster, &outside).await?;
    let _relay = outside.spawn(&["relay", "--to", &target.url])?;
    for _ in 0..2 {
        target.receives(&world.join().await?, 1).await?;
    }
    wire.silence();
    target.receives(&world.join().await?, 1).await
}

#[tokio::test]
async fn a_watch_that_the_server_ends_goes_on_without_a_list() -> Result<()> {
    let mut world = fenced().await?;
    let rights = reconciler_model::rbac::to_watch(&"*".parse().map_err(anyhow::Error::msg)?);
    world.account = world.cluster.account(&rights).await?;
    world.product.home.write("kubeconfig", &world.account.kubeconfig)?;
    let target = Target::start("nothing").await?;
    let _relay = world.product.spawn(&["relay", "--to", &target.url])?;
    let verbs = || {
        let first_pages = world.requests()?.into_iter().filter(|it| !it.uri.contains("continue"));
        Ok(Vec::from_iter(first_pages.map(|it| it.verb)))
    };
    eventually("a second watch", async || verbs().map(|it| (it.len() > 2).then_some(()))).await?;
    target.receives(&world.join().await?, 1).await?;
    assert_eq!(verbs()?[..3], ["list", "watch", "watch"]);
    Ok(())
}

#[tokio::test]
async fn a_refused_token_is_logged_without_itself_and_its_file_is_read_again() -> Result<()> {
    let world = fenced().await?;
    let (member, server) = (world.join().await?, world.product.serve(&[]).await?);
    let outside = forwarder(world.cluster, "*").await?;
    let token = outside.home.write("token", "s3cret-0123456789")?;
    let mut relay = outside.spawn(&["relay", "--to", &server.url, "--token-file", &token])?;
    logged(&mut relay, &[&member.name, "401"]).await?;
    outside.home.write("token", &server.token)?;
    world.api.released(&member.name).await?;
    assert!(!relay.stderr().contains("s3cret") && !relay.stderr().contains(&server.token));
    Ok(())
}

#[tokio::test]
async fn in_place_a_failing_node_is_retried_and_holds_up_no_other() -> Result<()> {
    let world = fenced().await?;
    let (down, hung) = (world.join().await?, world.join().await?);
    world.talos.set(&down.ip, Fault::Down);
    world.talos.set(&hung.ip, Fault::Hung);
    let mut relay = relay_in_place(&world, "*").await?;
    world.api.released(&world.join().await?.name).await?;
    logged(&mut relay, &[&down.name, "will be tried again"]).await?;
    world.talos.set(&down.ip, Fault::None);
    world.api.released(&down.name).await.map(drop)
}

#[tokio::test]
async fn what_it_sends_to_sqs_makes_lambda_initialise_the_node() -> Result<()> {
    let (cluster, moto) = (Cluster::start(Options::default()).await?, Moto::shared().await?);
    let (world, mut outside) = (World::on(&cluster).await?, forwarder(&cluster, "*").await?);
    moto.serve(&mut outside);
    for suffix in ["", ".fifo"] {
        let queue = moto.queue(suffix).await?;
        let (_relay, member) =
            (outside.spawn(&["relay", "--to-sqs", &queue])?, world.join().await?);
        let batch = sqs(&[message(moto, &queue, &member.name).await?]);
        world.product.lambda().await?.invoke(&batch).await?;
        assert!(world.node(&member).await?.is_released());
    }
    Ok(())
}

#[tokio::test]
async fn a_node_that_lacks_only_its_range_is_forwarded_by_a_relay_that_may_not_allocate()
-> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let world = allocator(&cluster, "node-ipam-controller").await?;
    let server = world.product.serve(&[]).await?;
    let outside = forwarder(&cluster, "node-ipam-controller").await?;
    let token = outside.home.write("token", &server.token)?;
    let mut relay = outside.spawn(&["relay", "--to", &server.url, "--token-file", &token])?;
    let member = world.join().await?;
    logged(&mut relay, &[&member.name, "delivered"]).await?;
    assert_settled(&world.api, 1).await
}

#[tokio::test]
async fn it_stops_by_itself_with_status_0_even_with_work_left() -> Result<()> {
    let (world, target) = (World::new().await?, Target::start("node").await?);
    world.join().await?;
    let outside = forwarder(world.cluster, "*").await?;
    let output = outside.run(&["relay", "--to", &target.url, "--for", "1s"]).await?.exited(0)?;
    assert_mentions(output.stderr, &["stopping", "undelivered"]);
    Ok(())
}

#[tokio::test]
async fn a_set_up_that_cannot_work_is_refused_at_the_start() -> Result<()> {
    let outside = forwarder(Cluster::shared().await?, "*").await?;
    let target = Target::start("nothing").await?;
    let (url, empty) = (&*target.url, outside.home.write("empty", "")?);
    for (args, word) in [
        (&["--to", "/no/scheme"][..], "https://"),
        (&["--to", url, "--to-sqs", url], "cannot be used with"),
        (&["--token-file", &empty], "--to"),
        (&["--to", url, "--token-file", &empty], "no token"),
        (&["--to", url, "--ca-file", &empty], "no PEM certificate"),
        (&["--to-sqs", url], "AWS_ACCESS_KEY_ID"),
        (&[], "talosconfig"),
        (&["--controllers", "node-ipam-controller"], "nothing to watch"),
    ] {
        assert_mentions(
            outside.run(&[&["relay"], args].concat()).await?.exited(2)?.stderr,
            &[word],
        );
    }
    Ok(())
}

#[tokio::test]
async fn wake_scales_the_deployment_in_the_context_that_it_is_given() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let api = cluster.admin()?;
    let name = unique("on-demand");
    let deployments = |namespace| format!("/apis/apps/v1/namespaces/{namespace}/deployments");
    let labels = json!({"app": name});
    let pod = json!({"containers": [{"name": "relay", "image": "relay"}]});
    let deployment = json!({"metadata": {"name": name}, "spec": {
        "replicas": 0,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }});
    let mut kubeconfig: Value = serde_json::from_slice(&fs::read(cluster.admin_kubeconfig()?)?)?;
    let mut contexts = Vec::new();
    for namespace in ["default", "kube-public"] {
        api.create(&deployments(namespace), &deployment).await?;
        let mut context = kubeconfig["contexts"][0]["context"].clone();
        context["namespace"] = namespace.into();
        contexts.push(json!({"name": namespace, "context": context}));
    }
    kubeconfig["contexts"] = contexts.into();
    kubeconfig["current-context"] = "default".into();

    let product = Product::new(&kubeconfig.to_string(), "")?;
    let mut wake = product.spawn(&["wake", &name, "--context", "kube-public"])?;
    logged(&mut wake, &["scaled up"]).await?;
    for (namespace, replicas) in [("default", 0), ("kube-public", 1)] {
        let deployment = api.get(&format!("{}/{name}", deployments(namespace))).await?;
        assert_eq!(deployment["spec"]["replicas"], replicas, "in {namespace}");
    }
    Ok(())
}

#[tokio::test]
async fn a_bad_deployment_name_is_not_called_a_node_name() -> Result<()> {
    let product = Product::new("", "")?;
    for args in [&["wake", "On_Demand"][..], &["relay", "--scale-to-zero", "On_Demand"]] {
        let stderr = product.run(args).await?.exited(2)?.stderr;
        assert_mentions(&stderr, &["On_Demand", "DEPLOYMENT", "lower-case"]);
        assert!(!stderr.contains("Node"), "{stderr}");
    }
    Ok(())
}
