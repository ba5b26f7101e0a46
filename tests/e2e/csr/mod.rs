//! `node-csr-approval`.

mod other_systems;

use anyhow::Result;
use serde_json::{Value, json};
use talos_sim::{CLUSTER_ENDPOINT, Fault, Machine};
use test_bed::{CSRS, Cluster, Options, PROVIDED_IP, Webhook, eventually};

use crate::world::{Member, World, assert_mentions, aws, result_for};

async fn approver() -> Result<World<'static>> {
    World::running(Cluster::shared().await?, "node-csr-approval").await
}

/// The types of a request's conditions.
async fn conditions(world: &World<'_>, csr: &str) -> Result<Vec<Value>> {
    let csr = world.api.get(&format!("{CSRS}/{csr}")).await?;
    Ok(csr["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|it| it["type"].clone())
        .collect())
}

/// Reconciles `member`, and expects `outcome` for its request, in the report and in the cluster.
async fn expect(world: &World<'_>, member: &Member, csr: &str, outcome: &str) -> Result<Value> {
    let result = result_for(&world.reconcile(&[&member.name]).await?.exited(0)?.json()?, csr)?;
    assert_eq!(result["outcome"], outcome, "{result}");
    let decided: &[&str] = match outcome {
        "approved" => &["Approved"],
        "denied" => &["Denied"],
        _ => &[],
    };
    assert_eq!(conditions(world, csr).await?, decided);
    Ok(result)
}

/// Has a kubelet list `names` among its Node's addresses, as any kubelet may.
async fn publish(member: &Member, names: &[&str]) -> Result<()> {
    let kind = |name: &str| {
        if name.parse::<std::net::IpAddr>().is_ok() { "InternalIP" } else { "InternalDNS" }
    };
    let addresses: Vec<_> =
        names.iter().map(|name| json!({"type": kind(name), "address": name})).collect();
    let status = format!("{}/status", member.path());
    member.kubelet.api.patch(&status, &json!({"status": {"addresses": addresses}})).await.map(drop)
}

#[tokio::test]
async fn honest_requests_end_in_certificates_through_the_real_webhook_and_signer() -> Result<()> {
    let webhook = Webhook::new()?;
    let cluster = Cluster::start(Options { webhook: Some(&webhook), ..Options::default() }).await?;
    let world = World::running(&cluster, "cloud-node,node-csr-approval").await?;
    let _signer = cluster.start_controller_manager(&["csrsigning"]).await?;
    let server = world.product.serve_webhook(&webhook, &[]).await?;

    let (internal, external) =
        ("ip-10-0-0-3.eu-west-1.compute.internal", "ec2-203-0-113-30.example.com");
    let dual = world.join_as(|machine| machine.address("eth0", "fd00::1/64")).await?;
    let plain = world.join().await?;
    let cloud = world.boot(|it| {
        aws(it)
            .platform(|it| (it.internal_dns, it.external_dns) = (internal.into(), external.into()))
    })?;
    let mut requests = vec![
        dual.kubelet.ask_for(&[&dual.name, &dual.ip, "fd00::1"]).await?,
        plain.kubelet.ask_for(&[&plain.ip]).await?,
        cloud
            .kubelet
            .ask_for(&[&cloud.name, internal, external, &cloud.ip, "203.0.113.30"])
            .await?,
    ];
    // The last one asked before it had a Node at all.
    cloud.kubelet.register().await?;
    for csr in requests.drain(..) {
        let signed = async || {
            Ok(world.api.get(&format!("{CSRS}/{csr}")).await?["status"]["certificate"]
                .is_string()
                .then_some(()))
        };
        eventually("a certificate", signed).await?;
    }
    let counted = r#"talosccm_csr_approval_count{status="approve"} 3"#;
    eventually(counted, async || {
        Ok(server.get("/metrics").await?.body.contains(counted).then_some(()))
    })
    .await
}

#[tokio::test]
async fn a_node_that_is_still_tainted_is_approved_and_is_not_written_to() -> Result<()> {
    let world = approver().await?;
    let member = world.join().await?;
    let csr = member.kubelet.ask_for(&[&member.name, &member.ip]).await?;
    let rehearsal = world.reconcile(&[&member.name, "--dry-run"]).await?.json()?;
    assert_eq!(result_for(&rehearsal, &csr)?["outcome"], "approved");
    assert_eq!(world.writes()?, [""; 0]);

    expect(&world, &member, &csr, "approved").await?;
    assert_eq!(world.writes()?, ["certificatesigningrequests/approval"]);
    Ok(())
}

#[tokio::test]
async fn names_that_are_not_the_machines_stay_pending_whatever_its_node_says() -> Result<()> {
    let world = approver().await?;
    let victim = world.join().await?;
    let liar = world
        .join_as(|machine| {
            let machine = machine
                .address("lo", "127.0.0.1/8")
                .address("eth0", "fe80::1/64")
                .vip("eth0", "192.0.2.10");
            let machine = machine
                .address("cilium_host", "10.244.1.1/32")
                .address("kube-ipvs0", "10.96.0.1/32");
            machine.platform(|it| {
                (it.hostname, it.external_dns) = ("localhost".into(), CLUSTER_ENDPOINT.into())
            })
        })
        .await?;
    let names = [
        &victim.name,
        &victim.ip,
        "127.0.0.1",
        "fe80::1",
        "192.0.2.10",
        "10.244.1.1",
        "10.96.0.1",
        "localhost",
        CLUSTER_ENDPOINT,
    ];
    publish(&liar, &names).await?;
    let annotate = async |ips: String| {
        liar.kubelet
            .api
            .patch(&liar.path(), &json!({"metadata": {"annotations": {PROVIDED_IP: ips}}}))
            .await
    };
    annotate(format!("{},{}", victim.ip, liar.ip)).await?;

    for name in names {
        let csr = liar.kubelet.ask_for(&[&liar.name, &liar.ip, name]).await?;
        assert_mentions(&expect(&world, &liar, &csr, "pending").await?["reason"], &[name]);
        assert_mentions(&world.api.warnings(&csr).await?[0]["message"], &[name]);
        world.api.delete(&format!("{CSRS}/{csr}")).await?;
    }

    // Now only the victim's machine answers, and the config would believe any.
    let mut world = world;
    world.product.configure("reconciler: {identity: none}")?;
    annotate(victim.ip.clone()).await?;
    let csr = liar.kubelet.ask_for(&[&victim.ip]).await?;
    assert_mentions(&expect(&world, &liar, &csr, "pending").await?["reason"], &["nodename"]);
    Ok(())
}

#[tokio::test]
async fn a_request_that_no_kubelet_would_make_is_denied_with_the_reason() -> Result<()> {
    let world = approver().await?;
    let member = world.join().await?;
    for (names, spec, word) in [
        (&["Kubernetes.default"][..], json!({}), "API server"),
        (&["*.example.com"], json!({}), "wildcard"),
        (&[], json!({}), "no DNS name"),
        (&[&*member.ip], json!({"usages": ["digital signature", "client auth"]}), "client auth"),
        (&[&*member.ip], json!({"expirationSeconds": 315_360_000}), "lifetime"),
    ] {
        let mut request = member.kubelet.serving_request(names)?;
        request["spec"].as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
        let created = member.kubelet.api.create(CSRS, &request).await?;
        let csr = created["metadata"]["name"].as_str().unwrap();
        expect(&world, &member, csr, "denied").await?;
        assert_mentions(&world.api.get(&format!("{CSRS}/{csr}")).await?["status"], &[word]);
    }
    Ok(())
}

#[tokio::test]
async fn other_signers_and_other_requesters_are_left_alone() -> Result<()> {
    let world = approver().await?;
    let member = world.join().await?;
    let mut request = member.kubelet.serving_request(&[&member.ip])?;
    let by_admin = world.api.create(CSRS, &request).await?;
    request["spec"]["signerName"] = "example.com/other".into();
    let for_other = member.kubelet.api.create(CSRS, &request).await?;

    world.reconcile(&["-l", &world.selector()]).await?.exited(0)?;
    for csr in [by_admin, for_other] {
        let name = csr["metadata"]["name"].as_str().unwrap();
        assert_eq!(world.api.get(&format!("{CSRS}/{name}")).await?, csr);
    }
    Ok(())
}

#[tokio::test]
async fn a_request_waits_while_its_machine_is_down() -> Result<()> {
    let world = approver().await?;
    let member = world.join().await?;
    let csr = member.kubelet.ask_for(&[&member.ip]).await?;
    world.talos.set(&member.ip, Fault::Down);
    assert_eq!(expect(&world, &member, &csr, "pending").await?["error"]["retryable"], true);
    assert_eq!(world.api.warnings(&csr).await?.len(), 1);

    world.talos.set(&member.ip, Fault::None);
    expect(&world, &member, &csr, "approved").await.map(drop)
}

#[tokio::test]
async fn a_request_that_is_swapped_while_it_is_checked_is_checked_again() -> Result<()> {
    let world = approver().await?;
    let member = world.join().await?;
    let named = |address: &str| -> Result<Value> {
        let mut request = member.kubelet.serving_request(&[&member.ip, address])?;
        request["metadata"] = json!({"name": format!("{} ?#", member.name)});
        Ok(request)
    };
    let path = format!("{}%20%3F%23", member.name);
    member.kubelet.api.create(CSRS, &named(&member.name)?).await?;
    let swap = async {
        world.api.delete(&format!("{CSRS}/{path}")).await?;
        member.kubelet.api.create(CSRS, &named("192.0.2.99")?).await.map(drop)
    };
    let output = world.interrupt(&member, world.reconcile(&[&member.name]), swap).await?;
    assert_mentions(&output.stdout, &["pending", "192.0.2.99"]);
    assert_eq!(conditions(&world, &path).await?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn checking_against_the_node_needs_no_talos_credentials() -> Result<()> {
    let mut world = approver().await?;
    world.product.set("TALOS_RECONCILER_CSR_VERIFY", "node");
    world.product.home.write("talosconfig", "not a talosconfig")?;
    let member = world.join().await?;
    publish(&member, &["192.0.2.7"]).await?;

    let listed = member.kubelet.ask_for(&[&member.name, &member.ip, "192.0.2.7"]).await?;
    expect(&world, &member, &listed, "approved").await?;
    let unlisted = member.kubelet.ask_for(&["192.0.2.8"]).await?;
    expect(&world, &member, &unlisted, "pending").await?;
    assert_eq!(world.talos.connections(), 0);
    Ok(())
}

#[tokio::test]
async fn a_request_for_a_former_address_is_denied_once_the_node_has_its_new_one() -> Result<()> {
    let world = approver().await?;
    let member = world.join().await?;
    publish(&member, &["192.0.2.7"]).await?;
    let csr = member.kubelet.ask_for(&[&member.name, "192.0.2.7"]).await?;
    // Its kubelet would only ask for the same again.
    expect(&world, &member, &csr, "pending").await?;

    publish(&member, &[&member.ip]).await?;
    assert_mentions(&expect(&world, &member, &csr, "denied").await?["reason"], &["192.0.2.7"]);
    Ok(())
}

#[tokio::test]
async fn an_address_from_another_controller_gets_a_remedy_that_works() -> Result<()> {
    let mut world = approver().await?;
    let member = world.join().await?;
    publish(&member, &["192.0.2.7"]).await?;
    let csr = member.kubelet.ask_for(&[&member.name, "192.0.2.7"]).await?;
    let pending = expect(&world, &member, &csr, "pending").await?;
    assert_mentions(&pending["error"]["remedy"], &["--csr-verify=node"]);

    world.product.set("TALOS_RECONCILER_CSR_VERIFY", "node");
    expect(&world, &member, &csr, "approved").await.map(drop)
}

#[tokio::test]
async fn only_a_talos_endpoint_can_vouch_for_the_holder_of_the_clusters_endpoint() -> Result<()> {
    let world = approver().await?;
    let named = |it| Machine { hostname: Some(CLUSTER_ENDPOINT.into()), control_plane: true, ..it };
    let (honest, boaster) = (world.join_as(named).await?, world.join_as(named).await?);
    world.talos.set_control_plane(Machine::metal(&honest.name, &[]));

    let csr = honest.kubelet.ask_for(&[&honest.name, &honest.ip, CLUSTER_ENDPOINT]).await?;
    expect(&world, &honest, &csr, "approved").await?;

    let csr = boaster.kubelet.ask_for(&[&boaster.name, &boaster.ip, CLUSTER_ENDPOINT]).await?;
    let pending = expect(&world, &boaster, &csr, "pending").await?;
    assert_mentions(&pending["error"], &["the cluster's endpoint", "Talos endpoints"]);
    Ok(())
}

#[tokio::test]
async fn an_address_that_looks_shared_is_approved_once_the_config_publishes_it() -> Result<()> {
    let mut world = approver().await?;
    let shared = |it: Machine| it.address("eth1", "192.0.2.1/24").address("eth1", "192.0.2.9/32");
    let member = world.join_as(shared).await?;
    let csr = member.kubelet.ask_for(&[&member.name, "192.0.2.9"]).await?;
    assert_mentions(&expect(&world, &member, &csr, "pending").await?["reason"], &["VIP"]);

    world.product.configure("reconciler: {externalIP: {includeCIDRs: [192.0.2.9/32]}}")?;
    expect(&world, &member, &csr, "approved").await.map(drop)
}

#[tokio::test]
async fn nothing_is_approved_unless_the_controller_is_named() -> Result<()> {
    let world = approver().await?;
    let member = world.join().await?;
    let csr = member.kubelet.ask_for(&[&member.ip]).await?;
    world.reconcile(&[&member.name, "--controllers=*"]).await?;
    assert_eq!(conditions(&world, &csr).await?, [""; 0]);
    Ok(())
}
