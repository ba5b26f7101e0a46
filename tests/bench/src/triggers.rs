//! A cluster in which the product can be run behind each trigger in turn.

use std::any::Any;
use std::time::Duration;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Method;
use serde_json::{Value, json};
use test_bed::{
    EventSourceMapping, Listener, Moto, Node, Options, Process, Reply, Scratch, Server, Webhook,
};
use tokio::time::sleep;

use crate::rig::Rig;

const POLICY: &str = "\
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- level: Metadata
  verbs: [create]
  resources:
  - {group: '', resources: [nodes]}
  - {group: certificates.k8s.io, resources: [certificatesigningrequests]}
";
const WEBHOOKS: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
const ADMISSION_TOKEN: &str = "for-admission-alone";

#[derive(Clone, Copy, PartialEq)]
pub enum Trigger {
    Audit,
    Admission,
    Relay,
    Knative,
    Sqs,
    /// Nothing runs until [`Running::announce`].
    Cli,
}

impl Trigger {
    pub fn name(self) -> &'static str {
        match self {
            Self::Audit => "audit webhook",
            Self::Admission => "admission",
            Self::Relay => "relay",
            Self::Knative => "Knative events",
            Self::Sqs => "SQS and Lambda",
            Self::Cli => "CLI",
        }
    }
}

pub struct AuditedRig {
    pub rig: Rig,
    pub audit: Webhook,
    _files: Scratch,
}

/// The product behind one trigger. End it with [`AuditedRig::stop`].
pub struct Running {
    trigger: Trigger,
    sender: Sender,
    _processes: Vec<Box<dyn Any>>,
}

/// Who tells the product of a new Node.
enum Sender {
    Kubernetes,
    Knative(Box<Server>),
    Sqs(EventSourceMapping),
}

impl AuditedRig {
    /// A rig whose API server sends an audit event for each new Node and certificate request.
    pub async fn start(controllers: &str) -> Result<Self> {
        let (audit, files) = (Webhook::new()?, Scratch::new()?);
        let policy = format!("--audit-policy-file={}", files.write("policy.yaml", POLICY)?);
        // With this gate on, our old etcd cannot serve the watch that upstream's approver opens.
        let apiserver_flags = vec![policy, "--feature-gates=WatchList=false".into()];
        let options = Options { webhook: Some(&audit), apiserver_flags, ..Options::default() };
        let mut rig = Rig::running(controllers, options).await?;
        let tokens = rig.product.home.write("admission-tokens", ADMISSION_TOKEN)?;
        rig.product.set("TALOS_RECONCILER_ADMISSION_TOKEN_FILE", tokens);
        Ok(Self { rig, audit, _files: files })
    }

    /// Takes the audit events while the product does not, or they would be sent again later.
    pub async fn discard_audit_events(&self) -> Result<Listener> {
        Listener::start(Some(&self.audit), async |_| Ok(http::Response::new(String::new()))).await
    }

    pub async fn run(&self, trigger: Trigger) -> Result<Running> {
        let (product, mut processes) = (&self.rig.product, Vec::<Box<dyn Any>>::new());
        processes.push(match trigger {
            Trigger::Audit => Box::new(product.serve_webhook(&self.audit, &[]).await?),
            _ => Box::new(self.discard_audit_events().await?),
        });
        let mut sender = Sender::Kubernetes;
        match trigger {
            Trigger::Audit | Trigger::Cli => {}
            Trigger::Admission => {
                let webhook = Webhook::new()?;
                processes.push(Box::new(product.serve_webhook(&webhook, &[]).await?));
                self.rig.api.create(WEBHOOKS, &admission(&webhook)).await?;
            }
            Trigger::Relay => processes.push(Box::new(product.spawn(&["relay"])?)),
            Trigger::Knative => sender = Sender::Knative(product.serve(&[]).await?.into()),
            Trigger::Sqs => {
                let moto = Moto::shared().await?;
                sender = Sender::Sqs(EventSourceMapping::start(moto, product).await?);
            }
        }
        // For the relay to finish its list, and the API server to see the webhook.
        sleep(Duration::from_secs(2)).await;
        Ok(Running { trigger, sender, _processes: processes })
    }

    pub async fn stop(&self, running: Running) -> Result<()> {
        if running.trigger == Trigger::Admission {
            self.rig.api.delete(&format!("{WEBHOOKS}/talos-reconciler")).await?;
        }
        drop(running);
        // A listener's port is free once its aborted task has run.
        sleep(Duration::from_millis(100)).await;
        Ok(())
    }
}

impl Running {
    /// Tells the product of `nodes`, where Kubernetes has not. The CLI's process is returned.
    pub async fn announce(&self, rig: &Rig, nodes: &[Node]) -> Result<Option<Process>> {
        if self.trigger == Trigger::Cli {
            let args = ["reconcile"].into_iter().chain(nodes.iter().map(Node::name));
            return rig.product.spawn(&Vec::from_iter(args)).map(Some);
        }
        for name in nodes.iter().map(Node::name) {
            match &self.sender {
                Sender::Kubernetes => {}
                Sender::Knative(server) => {
                    let data = json!({"apiVersion": "v1", "kind": "Node", "name": name});
                    let request = server.request(Method::POST, "/").bearer_auth(&server.token);
                    let request = request.header("content-type", "application/cloudevents+json");
                    let event = cloud_event("dev.knative.apiserver.ref.add", &data);
                    ensure!(Reply::to(request.json(&event)).await?.status == 200);
                }
                Sender::Sqs(mapping) => {
                    let event = cloud_event("talos-reconciler.hint.v1", &json!({"nodes": [name]}));
                    Moto::shared().await?.send(&mapping.queue, &event).await?;
                }
            }
        }
        Ok(None)
    }
}

fn cloud_event(kind: &str, data: &Value) -> Value {
    json!({"specversion": "1.0", "id": "1", "source": "/benchmark", "type": kind, "data": data})
}

fn admission(webhook: &Webhook) -> Value {
    let rules = [("", "nodes"), ("certificates.k8s.io", "certificatesigningrequests")].map(|it| {
        json!({"operations": ["CREATE"], "apiGroups": [it.0], "apiVersions": ["v1"], "resources": [it.1]})
    });
    json!({"metadata": {"name": "talos-reconciler"}, "webhooks": [{
        "name": "hints.talos-reconciler.example.com",
        "admissionReviewVersions": ["v1"],
        "failurePolicy": "Ignore",
        "timeoutSeconds": 2,
        "sideEffects": "NoneOnDryRun",
        "clientConfig": {
            "url": format!("https://{}/admission/{ADMISSION_TOKEN}", webhook.address),
            "caBundle": BASE64_STANDARD.encode(webhook.authority.certificate()),
        },
        "rules": rules,
    }]})
}
