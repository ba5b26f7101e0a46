//! The reason `terminated`. EC2 is moto, or a stand-in for what moto does not imitate.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use test_bed::{Listener, Moto};

use super::*;
use crate::cli::doctor::doctor;
use crate::triggers::aws_credentials::sign_in_with_sso;
use crate::world::{assert_mentions, outcomes};

fn state_change(instance: &str, state: &str) -> Value {
    json!({
        "detail-type": "EC2 Instance State-change Notification",
        "source": "aws.ec2",
        "region": "eu-west-1",
        "detail": {"instance-id": instance, "state": state},
    })
}

#[tokio::test]
async fn the_cli_deletes_the_node_of_a_terminated_instance_with_two_aws_rights() -> Result<()> {
    let (Later { world, _proxy }, moto) =
        (&mut Later::new("terminated").await?, Moto::start().await?);
    moto.serve(&mut world.product);
    let instance = moto.instance().await?;
    let member = join_ec2(world, &instance).await?;
    moto.change_instance("TerminateInstances", &instance).await?;
    switch_off(world, &member).await?;
    let actions = ["ec2:DescribeInstances", "ec2:DescribeNetworkInterfaces"];
    moto.restrict(&mut world.product, &actions).await?;

    // The keys are in a profile, and the region is only in the providerID.
    let mut take = |variable| world.product.env.remove(variable).unwrap_or_default();
    let (id, key, _) =
        (take("AWS_ACCESS_KEY_ID"), take("AWS_SECRET_ACCESS_KEY"), take("AWS_REGION"));
    let profile = format!("[default]\naws_access_key_id={id}\naws_secret_access_key={key}\n");
    world.product.home.write(".aws/credentials", profile)?;

    let checks = doctor(&world.product, "").await?;
    checks.has("ec2", "ok", &[&instance]);
    checks.has("gone-nodes", "warning", &[&member.name, "is terminated"]);
    assert_eq!(outcomes(&sweep(world, &["--dry-run"]).await?), ["deleted"]);
    assert!(exists(world, &member).await?);

    assert_eq!(outcomes(&sweep(world, &[]).await?), ["deleted"]);
    assert!(!exists(world, &member).await?);
    assert_mentions(events(world, &member, "DeletingNode").await?.concat(), &[&instance]);
    Ok(())
}

#[tokio::test]
async fn a_relay_deletes_the_node_of_a_terminated_instance_without_a_sweep() -> Result<()> {
    let (Later { world, _proxy }, moto) =
        (&mut Later::new("terminated").await?, Moto::shared().await?);
    moto.serve(&mut world.product);
    let instance = moto.instance().await?;
    let member = join_ec2(world, &instance).await?;
    moto.change_instance("TerminateInstances", &instance).await?;
    switch_off(world, &member).await?;

    let mut relay = world.product.spawn(&["relay"])?;
    relay.ready(async |_| (!exists(world, &member).await.ok()?).then_some(())).await
}

#[tokio::test]
async fn a_wake_up_deletes_no_more_nodes_than_one_run_may() -> Result<()> {
    let cluster = Cluster::start(test_bed::Options::default()).await?;
    let (Later { world, _proxy }, moto) =
        (&mut Later::on(&cluster, "terminated").await?, Moto::shared().await?);
    moto.serve(&mut world.product);
    for _ in 0..3 {
        let instance = moto.instance().await?;
        switch_off(world, &join_ec2(world, &instance).await?).await?;
        moto.change_instance("TerminateInstances", &instance).await?;
    }
    // A deletion that follows the sweep would take 2 s.
    let args =
        ["relay", "--scale-to-zero=on-demand", "--idle-timeout=5s", "--max-node-deletions=1"];
    let mut relay = world.product.spawn(&args)?;
    relay.ready(async |relay| relay.stderr().contains("scaling to zero").then_some(())).await?;
    assert_eq!(world.requests()?.iter().filter(|request| request.verb == "delete").count(), 1);
    Ok(())
}

#[tokio::test]
async fn ec2s_event_deletes_the_node_through_lambda_once_its_lease_has_run_out() -> Result<()> {
    let (Later { world, _proxy }, moto) =
        (&mut Later::new("terminated").await?, Moto::shared().await?);
    moto.serve(&mut world.product);
    let instance = moto.instance().await?;
    let member = join_ec2(world, &instance).await?;
    switch_off(world, &member).await?;
    let (lambda, event) = (world.product.lambda().await?, state_change(&instance, "terminated"));

    // The event is only a hint: EC2 still calls the instance running.
    assert_eq!(outcomes(&lambda.invoke(&event).await?), ["skipped"]);
    moto.change_instance("TerminateInstances", &instance).await?;
    for other in [state_change(&instance, "stopped"), state_change("i-0123abcd", "terminated")] {
        assert_eq!(lambda.invoke(&other).await?["results"], json!([]));
    }
    assert!(exists(world, &member).await?);

    // The event comes before the Lease has run out, and before Kubernetes has tainted the Node.
    world.patch(&member, json!({"spec": {"taints": []}})).await?;
    heartbeat(world, &member, Duration::from_secs(35)).await?;
    let taint = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        taint_unreachable(world, &member).await
    };
    let (report, ()) = tokio::try_join!(lambda.invoke(&event), taint)?;
    assert_eq!(outcomes(&report), ["deleted"]);
    assert!(!exists(world, &member).await?);
    Ok(())
}

#[tokio::test]
async fn ec2_is_asked_only_about_a_silent_node_and_only_if_the_reason_is_on() -> Result<()> {
    let Later { world, _proxy } = &mut Later::new("terminated").await?;
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    let ec2 = Listener::start(None, move |_| {
        counter.fetch_add(1, Relaxed);
        async { Ok(http::Response::builder().status(403).body(String::new())?) }
    })
    .await?;
    Moto::serve_at(ec2.address, &mut world.product);
    let member = join_ec2(world, "i-0123abce").await?;
    assert_eq!(outcomes(&sweep(world, &[]).await?), ["unchanged"]);

    switch_off(world, &member).await?;
    world.product.env.remove(REASONS);
    assert_eq!(outcomes(&sweep(world, &[]).await?), ["skipped"]);
    let (lambda, requests) = (world.product.lambda().await?, world.requests()?.len());
    lambda.invoke(&state_change("i-0123abce", "terminated")).await?;
    assert_eq!((calls.load(Relaxed), world.requests()?.len()), (0, requests));

    assert_eq!(outcomes(&sweep(world, &["--node-deletion-reasons=terminated"]).await?), ["failed"]);
    assert_eq!(calls.load(Relaxed), 1);
    Ok(())
}

const TERMINATED: &str = "i-0123abcf";
const OTHER: &str = "i-0fedcba9";

/// EC2 while another zone is disrupted, and IAM Identity Center. EC2 knows the instance
/// `TERMINATED`, and gives the network `interfaces` on a second page, after an empty one.
async fn disrupted_ec2(interfaces: String) -> Result<Listener> {
    Listener::start(None, move |request| {
        let form: HashMap<_, _> = url::form_urlencoded::parse(request.body()).collect();
        let field = |name: &str| form.get(name).map(|value| &**value);
        let page = |content: &str| {
            let action = field("Action").unwrap_or_default();
            (200, format!("<{action}Response>{content}</{action}Response>"))
        };
        let (status, body) = match (field("Action"), field("InstanceId.1"), field("NextToken")) {
            (Some("DescribeInstances"), Some(TERMINATED), _) => page(&format!(
                "<reservationSet><item><instancesSet><item><instanceId>{TERMINATED}</instanceId>\
                 <instanceState><code>48</code><name>terminated</name></instanceState>\
                 </item></instancesSet></item></reservationSet>"
            )),
            (Some("DescribeNetworkInterfaces"), _, None) => {
                page("<networkInterfaceSet/><nextToken>a+b/c=</nextToken>")
            }
            (Some("DescribeNetworkInterfaces"), _, Some("a+b/c=")) => {
                page(&format!("<networkInterfaceSet>{interfaces}</networkInterfaceSet>"))
            }
            _ if request.uri().path() == "/federation/credentials" => {
                let keys =
                    json!({"accessKeyId": "a", "secretAccessKey": "b", "sessionToken": "s3cret"});
                (200, json!({"roleCredentials": keys}).to_string())
            }
            _ => {
                let error = "<Error><Code>Unavailable</Code></Error>";
                (503, format!("<Response><Errors>{error}</Errors></Response>"))
            }
        };
        async move { Ok(http::Response::builder().status(status).body(body)?) }
    })
    .await
}

fn interface(primary_address: &str, instance: Option<&str>) -> String {
    let instance = instance.map(|id| format!("<instanceId>{id}</instanceId>")).unwrap_or_default();
    format!(
        "<item><privateIpAddress>{primary_address}</privateIpAddress>\
         <attachment>{instance}</attachment></item>"
    )
}

#[tokio::test]
async fn a_disrupted_zone_stops_no_deletion_and_every_page_is_read() -> Result<()> {
    let Later { world, _proxy } = &mut Later::new("terminated").await?;
    let member = join_ec2(world, TERMINATED).await?;
    switch_off(world, &member).await?;

    let ec2 = disrupted_ec2(interface(&member.ip, Some(OTHER))).await?;
    Moto::serve_at(ec2.address, &mut world.product);
    assert_mentions(sweep(world, &[]).await?, &[OTHER, "has the Node's address"]);
    assert!(exists(world, &member).await?);

    // Its own interface, a load balancer's, and one on which a pod has the address.
    let not_its_machine = [
        interface(&member.ip, Some(TERMINATED)),
        interface(&member.ip, None),
        interface("192.0.2.1", Some(OTHER)),
    ];
    let ec2 = disrupted_ec2(not_its_machine.concat()).await?;
    Moto::serve_at(ec2.address, &mut world.product);
    assert_eq!(outcomes(&sweep(world, &[]).await?), ["deleted"]);
    Ok(())
}

#[tokio::test]
async fn ec2_is_asked_with_the_credentials_of_an_sso_profile() -> Result<()> {
    let Later { world, _proxy } = &mut Later::new("terminated").await?;
    let aws = disrupted_ec2(String::new()).await?;
    Moto::serve_at(aws.address, &mut world.product);
    let expiry = Timestamp::now() + Duration::from_hours(1);
    sign_in_with_sso(&mut world.product, &format!("http://{}", aws.address), expiry)?;
    switch_off(world, &join_ec2(world, TERMINATED).await?).await?;
    assert_eq!(outcomes(&sweep(world, &[]).await?), ["deleted"]);
    Ok(())
}

#[tokio::test]
async fn without_the_right_to_check_addresses_the_node_stays_and_doctor_says_so() -> Result<()> {
    let Later { world, _proxy } = &mut Later::new("terminated").await?;
    let moto = Moto::start().await?;
    moto.serve(&mut world.product);
    let instance = moto.instance().await?;
    let member = join_ec2(world, &instance).await?;
    moto.change_instance("TerminateInstances", &instance).await?;
    moto.restrict(&mut world.product, &["ec2:DescribeInstances"]).await?;
    doctor(&world.product, "").await?.has("ec2", "warning", &["ec2:DescribeNetworkInterfaces"]);

    switch_off(world, &member).await?;
    assert_mentions(world.expect_failure(&member).await?, &["ec2:DescribeNetworkInterfaces"]);
    assert!(exists(world, &member).await?);
    Ok(())
}

#[tokio::test]
async fn doctor_fails_if_ec2_does_not_answer() -> Result<()> {
    let Later { world, _proxy } = &mut Later::new("terminated").await?;
    let silent = std::net::TcpListener::bind("127.0.0.1:0")?;
    Moto::serve_at(silent.local_addr()?, &mut world.product);
    let instance = "i-0d0c70a0000000001";
    join_ec2(world, instance).await?;
    doctor(&world.product, "").await?.has("ec2", "failed", &["cannot ask EC2", instance]);
    Ok(())
}
