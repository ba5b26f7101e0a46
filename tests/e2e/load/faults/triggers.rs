//! The product's processes, which all work on the same Nodes, and the events that reach them.

use anyhow::{Result, ensure};
use reqwest::{Method, RequestBuilder};
use rustix::process::Signal;
use serde_json::{Value, json};
use test_bed::{Lambda, Process, Reply, Server};
use tokio_util::task::TaskTracker;

use super::fleet::{name, preempted};
use super::rig::Rig;
use super::tally::Trouble;
use crate::triggers::payloads::{hint, review_of, sqs};
use crate::world::{batch, created};

/// One copy has another mask size, as during a change of it, so that claims overlap unequally.
const COPIES: [&str; 3] =
    ["--node-cidr-mask-size=24", "--node-cidr-mask-size=25", "--node-cidr-mask-size=24"];
const TOKEN: &str = "the-token-of-all-copies";
const ADMISSION_TOKEN: &str = "their-admission-token";

pub struct Triggers {
    /// The copies of `serve`, each with its requests under way.
    copies: Vec<(Server, TaskTracker)>,
    lambda: Lambda,
    /// It runs only part of the time, or it would make up for every lost event.
    relay: Option<Process>,
}

impl Triggers {
    pub async fn start(rig: &Rig) -> Result<Self> {
        let mut copies = Vec::new();
        for flag in COPIES {
            copies.push((start_copy(rig, flag).await?, closed_tracker()));
        }
        Ok(Self { copies, lambda: rig.product.lambda().await?, relay: None })
    }

    /// Announces these Nodes in one of four ways. Whatever the answer, nothing is sent again.
    pub fn deliver(&self, rig: &mut Rig, numbers: &[usize]) -> Result<()> {
        let names = Vec::from_iter(numbers.iter().copied().map(name));
        match rig.rng.u8(..4) {
            0 => self.post(rig, "/audit", &batch(names.iter().map(|name| created(name)))),
            1 => self.send(rig, |copy| {
                let request = copy.request(Method::POST, "/");
                request.header("content-type", "application/cloudevents+json").json(&hint(&names))
            }),
            2 => {
                for (name, &number) in names.iter().zip(numbers) {
                    let node =
                        json!({"kind": "Node", "metadata": {"name": name, "uid": rig.uid(number)}});
                    self.post(rig, &format!("/admission/{ADMISSION_TOKEN}"), &review_of(&node));
                }
            }
            _ if names.is_empty() => {}
            _ => self.lambda.send(&sqs(&Vec::from_iter(names.chunks(1).map(hint))))?,
        }
        Ok(())
    }

    /// Tells two copies and the sandbox of some preempted Nodes, so that they race for the budget.
    pub fn deliver_preempted(&self, rig: &mut Rig) -> Result<()> {
        let some = |rig: &mut Rig| rig.rng.choose_multiple(preempted().map(|(name, _)| name), 3);
        for _ in 0..2 {
            let names = some(rig);
            self.post(rig, "/audit", &batch(names.iter().map(|name| created(name))));
        }
        self.lambda.send(&sqs(&[hint(&some(rig))]))
    }

    /// Posts to any copy.
    pub fn post(&self, rig: &mut Rig, path: &str, body: &Value) {
        self.send(rig, |copy| copy.request(Method::POST, path).json(body));
    }

    fn send(&self, rig: &mut Rig, request: impl FnOnce(&Server) -> RequestBuilder) {
        let (copy, requests) = &self.copies[rig.rng.usize(..COPIES.len())];
        requests.spawn(Reply::to(request(copy).bearer_auth(&copy.token)));
    }

    /// Waits until the copies have answered every request.
    pub async fn answered(&self) {
        for (_, requests) in &self.copies {
            requests.wait().await;
        }
    }

    pub async fn kill_a_copy(&mut self, rig: &mut Rig) -> Result<()> {
        let index = rig.rng.usize(..COPIES.len());
        let (copy, requests) = &mut self.copies[index];
        if !requests.is_empty() {
            rig.tally.count(Trouble::CopyKilled);
        }
        copy.process.kill();
        *copy = start_copy(rig, COPIES[index]).await?;
        Ok(())
    }

    /// Replaces the Lambda sandbox, once it has got something done.
    pub async fn kill_lambda(&mut self, rig: &Rig) -> Result<()> {
        if has_released_a_node(&self.lambda.process) {
            rig.tally.count(Trouble::LambdaKilled);
            self.lambda = rig.product.lambda().await?;
        }
        Ok(())
    }

    pub fn start_relay(&mut self, rig: &Rig) -> Result<()> {
        if self.relay.is_none() {
            self.relay = Some(rig.product.spawn(&["relay"])?);
        }
        Ok(())
    }

    /// Kills the relay, once it has got something done.
    pub fn kill_relay(&mut self, rig: &Rig) {
        if self.relay.take_if(|relay| has_released_a_node(relay)).is_some() {
            rig.tally.count(Trouble::RelayKilled);
        }
    }

    /// Stops every process where it is, with whatever retries it has queued.
    pub fn freeze(&mut self) -> Result<()> {
        let copies = self.copies.iter_mut().map(|(copy, _)| &mut copy.process);
        let mut all = copies.chain([&mut self.lambda.process]).chain(&mut self.relay);
        all.try_for_each(|process| process.signal(Signal::STOP))
    }

    /// Lets the processes go on one by one, and has each release a new Node.
    pub async fn assert_each_recovers(mut self, rig: &mut Rig) -> Result<()> {
        let mut number = rig.present.len();
        for (copy, _) in &mut self.copies {
            copy.process.signal(Signal::CONT)?;
            rig.register(number).await?;
            let reply = copy.post("/reconcile", &json!({"nodes": [name(number)]})).await?;
            ensure!(rig.api.node(&name(number)).await?.is_released(), "{reply:?}");
            number += 1;
        }

        self.lambda.process.signal(Signal::CONT)?;
        rig.register(number).await?;
        let report = self.lambda.invoke(&json!({"nodes": [name(number)]})).await?;
        ensure!(rig.api.node(&name(number)).await?.is_released(), "{report}");

        self.start_relay(rig)?;
        self.relay.iter_mut().try_for_each(|relay| relay.signal(Signal::CONT))?;
        rig.register(number + 1).await?;
        rig.api.released(&name(number + 1)).await.map(drop)
    }
}

/// The copies share a home, and so must share their tokens.
async fn start_copy(rig: &Rig, flag: &str) -> Result<Server> {
    let home = &rig.product.home;
    let tokens = format!("--token-file={}", home.write("tokens", TOKEN)?);
    let admission = format!("--admission-token-file={}", home.write("admission", ADMISSION_TOKEN)?);
    let args = ["serve", "--listen=127.0.0.1:0", &tokens, &admission, flag];
    Server::attach(rig.product.spawn(&args)?, TOKEN, None).await
}

fn has_released_a_node(process: &Process) -> bool {
    process.stderr().contains(r#""initialized""#)
}

/// A closed tracker still takes tasks, and can be waited for whenever it is empty.
pub fn closed_tracker() -> TaskTracker {
    let tracker = TaskTracker::new();
    tracker.close();
    tracker
}
