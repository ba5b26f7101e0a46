//! The Lambda binary through the Runtime API, with every kind of payload.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow};
use futures::future::try_join_all;
use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::{Value, json};
use talos_sim::{Credentials, Fault, Machine};
use test_bed::{Cluster, Lambda, Listener, Moto, Options, Wire, function_url_event};

use super::payloads::{
    alb, change, event_bridge, function_url, hint, http_api, reference, rest_api, sqs,
};
use super::{fenced, wire_to_apiserver};
use crate::world::{World, assert_mentions, batch, registrations, result_for};

const TOKEN: &str = "the-bearer-token";
/// Messages can wait in a queue across an upgrade. These were captured from the relay and then the
/// admission route of 0.1: each one's message for a Node, and its message for a request. `NAME` and
/// `UID` stand for the object's.
const MESSAGES: &str = include_str!("../../data/messages-v1.jsonl");

async fn with_token(world: &mut World<'_>) -> Result<Lambda> {
    world.product.set("TALOS_RECONCILER_TOKEN_FILE", world.product.home.write("tokens", TOKEN)?);
    world.product.lambda().await
}

#[tokio::test]
async fn every_http_sender_reaches_the_routes_and_gets_its_own_form_of_answer() -> Result<()> {
    type Wrap = fn(&str, &str, &Value) -> Result<Value>;
    let headers = json!({"content-type": "application/json"});
    let senders: [(Wrap, Value); 5] = [
        (function_url, json!({"headers": headers, "cookies": []})),
        (http_api, json!({"headers": headers, "cookies": []})),
        (
            |path, token, body| Ok(rest_api(path, token, body)),
            json!({"headers": headers, "multiValueHeaders": {}}),
        ),
        (
            |path, token, body| Ok(alb(false, path, token, body)),
            json!({"headers": headers, "statusDescription": "200 OK"}),
        ),
        (
            |path, token, body| Ok(alb(true, path, token, body)),
            json!({"multiValueHeaders": {"content-type": ["application/json"]}, "statusDescription": "200 OK"}),
        ),
    ];
    let mut world = World::new().await?;
    let lambda = with_token(&mut world).await?;
    for (wrap, mut expected) in senders {
        let member = world.join().await?;
        let body = registrations(&[&member]);
        assert_eq!(lambda.invoke(&wrap("/audit", "wrong", &body)?).await?["statusCode"], 401);
        assert!(!world.node(&member).await?.is_released());

        (expected["statusCode"], expected["isBase64Encoded"]) = (200.into(), false.into());
        expected["body"] = "{\"status\":\"ok\"}\n".into();
        assert_eq!(lambda.invoke(&wrap("/audit", TOKEN, &body)?).await?, expected);
        assert!(world.node(&member).await?.is_released());
    }
    Ok(())
}

#[tokio::test]
async fn only_healthz_is_served_and_without_tokens_no_post() -> Result<()> {
    let world = World::new().await?;
    let lambda = world.product.lambda().await?;
    for (path, status) in [("/healthz", 200), ("/readyz", 404), ("/metrics", 404)] {
        let event = function_url_event(&http::Request::get(path).body("")?);
        assert_eq!(lambda.invoke(&event).await?["statusCode"], status, "{path}");
    }
    for path in ["/", "/audit", "/reconcile", "/admission/"] {
        assert_eq!(lambda.invoke(&function_url(path, "", &batch([]))?).await?["statusCode"], 401);
    }
    let mut event = function_url("/audit", "", &batch([]))?;
    event["body"] = "not base64".into();
    assert_eq!(lambda.invoke(&event).await?["statusCode"], 400);
    Ok(())
}

#[tokio::test]
async fn in_an_sqs_batch_only_the_malformed_and_the_retryable_fail() -> Result<()> {
    let world = World::new().await?;
    let (named, hinted, down) = (world.join().await?, world.join().await?, world.join().await?);
    world.talos.set(&down.ip, Fault::Down);
    let bodies = [
        json!({"nodes": [named.name]}),
        json!("nonsense"),
        json!({"nodes": [down.name]}),
        change("ref.add", &reference(&hinted.name)),
        json!({"nodes": ["no-such-node"]}),
        json!({"nodes": [named.name]}),
    ];
    let response = world.product.lambda().await?.invoke(&sqs(&bodies)).await?;
    let failures = json!([{"itemIdentifier": "1"}, {"itemIdentifier": "2"}]);
    assert_eq!(response, json!({"batchItemFailures": failures}));
    assert!(world.node(&named).await?.is_released() && world.node(&hinted).await?.is_released());
    Ok(())
}

#[tokio::test]
async fn a_schedule_a_call_and_a_message_each_sweep_and_other_events_do_nothing() -> Result<()> {
    let world = fenced().await?;
    let (lambda, all) = (world.product.lambda().await?, json!({"all": true}));
    lambda.invoke(&event_bridge("EC2 Instance State-change Notification")).await?;
    // The Terraform module's daily call.
    lambda.invoke(&json!({"detail-type": "Keep Active"})).await?;
    world.assert_nothing_was_called();
    for payload in [event_bridge("Scheduled Event"), sqs(&[&all]), all] {
        let member = world.join().await?;
        lambda.invoke(&payload).await?;
        assert!(world.node(&member).await?.is_released(), "{payload}");
    }
    Ok(())
}

#[tokio::test]
async fn a_direct_call_gives_the_report_and_fails_when_an_object_does() -> Result<()> {
    let world = World::new().await?;
    let (member, lambda) = (world.join().await?, world.product.lambda().await?);
    let report = lambda.invoke(&json!({"nodes": [member.name], "dryRun": true})).await?;
    assert_eq!(result_for(&report, &member.name)?["outcome"], "initialized");
    assert_eq!(world.writes()?, [""; 0]);

    let error = lambda.failure(&json!({"nodes": [member.name, "no-such-node"]})).await?;
    assert_eq!(error["errorType"], "ObjectFailed");
    let report = serde_json::from_str(error["errorMessage"].as_str().context("no message")?)?;
    assert_eq!(result_for(&report, "no-such-node")?["error"]["retryable"], false);
    assert!(world.node(&member).await?.is_released());
    Ok(())
}

#[tokio::test]
async fn an_unknown_payload_is_told_what_was_expected_and_the_function_goes_on() -> Result<()> {
    let world = World::new().await?;
    let lambda = world.product.lambda().await?;
    let any = &["Function URL", "SQS", "EventBridge", "nodes"][..];
    for (payload, words) in [
        (json!({}), any),
        (json!([1]), any),
        (json!(null), any),
        (json!({"Records": [{"eventSource": "aws:s3"}]}), any),
        (json!({"httpMethod": "POST"}), &["version 1.0", "requestContext"]),
        (json!({"all": true, "dryrun": true}), &["dryrun"]),
    ] {
        let error = lambda.failure(&payload).await?;
        assert_eq!(error["errorType"], "BadPayload");
        assert_mentions(&error["errorMessage"], words);
    }
    world.assert_nothing_was_called();
    Ok(())
}

#[tokio::test]
async fn a_payload_that_is_not_json_is_a_bad_payload_too() -> Result<()> {
    let world = World::new().await?;
    let lambda = world.product.lambda().await?;
    for payload in [&b""[..], b"hello", b"{", b"{\"a\": \"\xff\"}", b"{\"all\": true} and more"] {
        let error = lambda.invoke_raw(payload).await?.err().context("it was taken")?;
        assert_eq!(error["errorType"], "BadPayload", "{error}");
    }
    let padded = lambda.invoke_raw(b"\n {\"detail-type\": \"Keep Active\"}\n").await?;
    assert!(padded.is_ok(), "{padded:?}");
    world.assert_nothing_was_called();
    Ok(())
}

#[tokio::test]
async fn a_bad_setting_fails_each_invocation_by_name() -> Result<()> {
    let mut world = World::new().await?;
    world.product.set("TALOS_RECONCILER_CONTROLLERS", "cloudnode");
    let lambda = world.product.lambda().await?;
    for _ in 0..2 {
        assert_mentions(
            lambda.failure(&json!({"all": true})).await?,
            &["BadSettings", "cloudnode"],
        );
    }
    Ok(())
}

#[tokio::test]
async fn an_emulators_deadline_in_1970_still_leaves_time() -> Result<()> {
    let world = World::new().await?;
    let (member, lambda) = (world.join().await?, world.product.lambda().await?);
    let deadline = UNIX_EPOCH + Duration::from_secs(600);
    let answer = lambda.invoke_until(&json!({"nodes": [member.name]}), deadline).await?;
    assert!(answer.is_ok() && world.node(&member).await?.is_released(), "{answer:?}");
    Ok(())
}

#[tokio::test]
async fn an_invocation_whose_deadline_has_passed_gets_no_more_time() -> Result<()> {
    let world = World::new().await?;
    let (member, lambda) = (world.join().await?, world.product.lambda().await?);
    let call = json!({"nodes": [member.name]});
    let error = lambda.invoke_until(&call, SystemTime::now()).await?.err().context("it ran")?;
    assert_eq!(error["errorType"], "TimeRanOut", "{error}");
    assert_eq!(world.writes()?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn connections_that_died_in_a_freeze_are_remade_unnoticed() -> Result<()> {
    let world = World::new().await?;
    let kubernetes = wire_to_apiserver(world.cluster, &world.product).await?;
    let talos = Wire::to(world.talos.endpoint()).await?;
    let endpoints = Some(vec![talos.address.to_string()]);
    world.issue_talosconfig(Credentials { endpoints, ..Credentials::default() })?;
    let mut lambda = world.product.lambda().await?;
    lambda.invoke(&json!({"nodes": [world.join().await?.name]})).await?;

    lambda.process.signal(Signal::STOP)?;
    let wires = [kubernetes, talos];
    wires.iter().for_each(Wire::silence);
    let (before, member) = (wires.each_ref().map(Wire::connections), world.join().await?);
    lambda.process.signal(Signal::CONT)?;

    let report = lambda.invoke(&json!({"nodes": [member.name]})).await?;
    assert_eq!(result_for(&report, &member.name)?["outcome"], "initialized");
    assert!(wires.iter().zip(before).all(|(wire, before)| wire.connections() > before));
    assert_eq!(world.api.warnings(&member.name).await?, [Value::Null; 0]);
    Ok(())
}

#[tokio::test]
async fn short_sweeps_take_the_uninitialised_first_say_what_is_left_and_starve_nobody() -> Result<()>
{
    let world = fenced().await?;
    let settled = try_join_all((0..60).map(|_| world.join())).await?;
    world.reconcile(&["-l", &world.selector()]).await?.exited(0)?;
    // It stays tainted, and so is first every time.
    let tainted = world.join_as(|_| Machine::metal("somebody-else", &[])).await?;
    // At this rate no sweep can reach them all, however fast this runs.
    world.talos.set_rate(40);
    let (lambda, schedule) = (world.product.lambda().await?, event_bridge("Scheduled Event"));

    let mut turns = BTreeMap::from_iter(settled.iter().map(|member| (&member.name, 0)));
    for _ in 0..20 {
        let deadline = SystemTime::now() + Duration::from_secs(5);
        let report =
            lambda.invoke_until(&schedule, deadline).await?.map_err(|error| anyhow!("{error}"))?;
        assert!(report["remaining"].as_u64() > Some(0));
        for (name, count) in turns.iter_mut().filter(|(name, _)| result_for(&report, name).is_ok())
        {
            assert!(result_for(&report, &tainted.name).is_ok(), "{name} came first");
            *count += 1;
        }
        if turns.values().all(|count| *count > 0) {
            return Ok(());
        }
        // Of the reads that are under way at the deadline, any may be the last to finish.
        let twice = turns.values().filter(|count| **count > 1).count();
        assert!(twice <= 2, "some wait, others had two turns: {turns:?}");
    }
    panic!("some were never reached: {turns:?}");
}

#[tokio::test]
async fn every_message_of_the_first_wire_format_is_worked_on() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let world = World::running(&cluster, "cloud-node,node-csr-approval").await?;
    let lambda = world.product.lambda().await?;
    let deliver = async |message: &str, name: &str, uid: &str| {
        let message = message.replace("NAME", name).replace("UID", uid);
        assert_eq!(lambda.invoke(&sqs(&[message])).await?, json!({"batchItemFailures": []}));
        anyhow::Ok(())
    };
    let messages = Vec::from_iter(MESSAGES.lines());
    assert_eq!(messages.len(), 4);
    for pair in messages.chunks(2) {
        let member = world.join().await?;
        deliver(pair[0], &member.name, world.node(&member).await?.uid()).await?;
        assert!(world.node(&member).await?.is_released(), "{}", pair[0]);

        let name = member.kubelet.ask_for(&[&member.ip]).await?;
        let request = world.api.csr(&name).await?;
        deliver(pair[1], &name, request["metadata"]["uid"].as_str().unwrap_or_default()).await?;
        let request = world.api.csr(&name).await?;
        assert_eq!(request["status"]["conditions"][0]["type"], "Approved", "{}", pair[1]);
    }
    Ok(())
}

#[tokio::test]
async fn a_polled_message_is_deleted_although_sqs_answers_with_an_empty_body() -> Result<()> {
    let mut world = World::new().await?;
    let slow = world.join().await?;
    let waiting = world.join().await?;
    world.talos.set(&slow.ip, Fault::Down);
    let message = json!({"Body": hint(&[&waiting.name]).to_string(), "ReceiptHandle": "AQEB-1"});
    let queued = Arc::new(Mutex::new(vec![message]));
    let deleted = Arc::new(Mutex::new(Vec::new()));
    let handles = deleted.clone();
    let sqs_api = Listener::start(None, move |request| {
        let queued = queued.clone();
        let handles = handles.clone();
        async move {
            let input: Value = serde_json::from_slice(request.body())?;
            if request.headers()["x-amz-target"] == "AmazonSQS.DeleteMessage" {
                handles.lock().push(input["ReceiptHandle"].clone());
                return Ok(http::Response::new(String::new()));
            }
            let message = queued.lock().pop();
            tokio::time::sleep(Duration::from_millis(100)).await;
            let output = message.map_or(json!({}), |message| json!({"Messages": [message]}));
            Ok(http::Response::new(output.to_string()))
        }
    })
    .await?;
    Moto::serve_at(sqs_api.address, &mut world.product);
    let queue = format!("http://{}/123456789012/hints", sqs_api.address);
    world.product.set("TALOS_RECONCILER_QUEUE_URL", queue);

    let lambda = world.product.lambda().await?;
    let deadline = SystemTime::now() + Duration::from_secs(120);
    let answer = lambda.invoke_until(&sqs(&[hint(&[&slow.name])]), deadline).await?;
    assert!(answer.is_ok() && world.node(&waiting).await?.is_released(), "{answer:?}");
    assert_eq!(*deleted.lock(), ["AQEB-1"]);
    let log = lambda.process.stderr();
    assert!(!log.contains("cannot be deleted") && !log.contains("cannot poll"), "{log}");
    Ok(())
}
