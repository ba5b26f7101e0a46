//! The floor: a client that makes only the calls that cannot be avoided, and decides nothing.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{StreamExt, TryStreamExt, stream};
use reqwest::{Client, Method, RequestBuilder};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use talos_proto::cosi::state_client::StateClient;
use talos_proto::cosi::{GetRequest, ListRequest};
use talos_proto::{Located, specs};
use test_bed::loopback_client;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Identity};

use crate::rig::{EXTERNAL_IP, NODES, Rig, ZONE};

/// The product's default, and enough to keep the apiserver busy.
const CONCURRENCY: usize = 64;

pub struct Floor {
    http: Client,
    nodes: String,
    events: String,
    token: String,
    talos: StateClient<Channel>,
}

#[derive(Deserialize)]
struct Read {
    metadata: Metadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: String,
    uid: String,
    resource_version: String,
    annotations: Annotations,
}

#[derive(Deserialize)]
struct Annotations {
    #[serde(rename = "alpha.kubernetes.io/provided-node-ip")]
    ip: String,
}

impl Floor {
    pub async fn new(rig: &Rig) -> Result<Self> {
        let config: Value = serde_saphyr::from_str(&rig.talos.talosconfig())?;
        let pem = |key: &str| -> Result<String> {
            let encoded = config["contexts"]["simulator"][key].as_str().context("no such key")?;
            Ok(String::from_utf8(BASE64_STANDARD.decode(encoded)?)?
                .replace("ED25519 PRIVATE", "PRIVATE"))
        };
        let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem("ca")?));
        let tls = tls.identity(Identity::from_pem(pem("crt")?, pem("key")?));
        let channel =
            Channel::from_shared(format!("https://{}", rig.talos.endpoint()))?.tls_config(tls)?;
        Ok(Self {
            http: loopback_client(Some(&rig.cluster.authority().certificate()))?.build()?,
            nodes: format!("{}{NODES}", rig.cluster.url()),
            events: format!("{}/api/v1/namespaces/default/events", rig.cluster.url()),
            token: rig.account.token.clone(),
            talos: StateClient::new(channel.connect().await?),
        })
    }

    /// The release and its Event.
    pub async fn initialize(&self, name: &str) -> Result<()> {
        self.record(self.release(name).await?).await
    }

    /// One read, one Talos round trip and two writes. Gives the Event that is still to be made.
    pub async fn release(&self, name: &str) -> Result<Value> {
        let Read { metadata } = send(self.request(Method::GET, &format!("/{name}"))).await?;
        let ip = &metadata.annotations.ip;
        tokio::try_join!(
            self.get::<specs::PlatformMetadata>(ip),
            // The Node reports a UUID, which must be its machine's.
            self.get::<specs::SystemInformation>(ip),
            self.addresses(ip)
        )?;
        self.write(metadata).await
    }

    /// The list, the writes and the Events.
    pub async fn backfill(&self) -> Result<()> {
        #[derive(Deserialize)]
        struct List {
            items: Vec<Read>,
        }
        let List { items } = send(self.request(Method::GET, "")).await?;
        stream::iter(items)
            .map(async |node| self.record(self.write(node.metadata).await?).await)
            .buffer_unordered(CONCURRENCY)
            .try_collect()
            .await
    }

    async fn get<Spec: Located>(&self, ip: &str) -> Result<()> {
        let request = GetRequest {
            namespace: Spec::NAMESPACE.into(),
            r#type: Spec::TYPE.into(),
            id: Spec::ID.into(),
        };
        self.talos.clone().get(addressed(ip, request)?).await?;
        Ok(())
    }

    async fn addresses(&self, ip: &str) -> Result<()> {
        type Spec = specs::AddressStatus;
        let request = ListRequest { namespace: Spec::NAMESPACE.into(), r#type: Spec::TYPE.into() };
        let mut list = self.talos.clone().list(addressed(ip, request)?).await?.into_inner();
        while list.message().await?.is_some() {}
        Ok(())
    }

    /// The same fields as the product writes, so that the apiserver has the same work.
    async fn write(
        &self,
        Metadata { name, uid, resource_version, annotations }: Metadata,
    ) -> Result<Value> {
        let labels = json!({
            "node.cloudprovider.kubernetes.io/platform": "aws",
            "topology.kubernetes.io/region": "eu-west-1",
            "failure-domain.beta.kubernetes.io/region": "eu-west-1",
            ZONE: "eu-west-1a",
            "failure-domain.beta.kubernetes.io/zone": "eu-west-1a",
            "node.kubernetes.io/instance-type": "m7g.large",
            "beta.kubernetes.io/instance-type": "m7g.large",
        });
        let addresses =
            [("InternalIP", &*annotations.ip), ("ExternalIP", EXTERNAL_IP), ("Hostname", &name)];
        let addresses = addresses.map(|(kind, address)| json!({"type": kind, "address": address}));
        let status = json!({"metadata": {"resourceVersion": resource_version, "labels": labels}, "status": {"addresses": addresses}});
        let Read { metadata } = self.patch(&format!("/{name}/status"), &status).await?;

        let taints = [json!({"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"})];
        let spec = json!({"providerID": format!("aws:///eu-west-1a/{name}"), "taints": taints});
        let release =
            json!({"metadata": {"resourceVersion": metadata.resource_version}, "spec": spec});
        self.patch(&format!("/{name}"), &release).await?;

        Ok(json!({
            "metadata": {"name": format!("{name}.{uid}")},
            "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid},
            "type": "Normal",
            "reason": "Initialized",
            "message": format!("{labels} {spec}"),
            "source": {"component": "floor"},
            "count": 1,
        }))
    }

    async fn record(&self, event: Value) -> Result<()> {
        let create = self.http.post(&self.events).bearer_auth(&self.token).json(&event);
        send::<IgnoredAny>(create).await.map(drop)
    }

    async fn patch(&self, path: &str, patch: &Value) -> Result<Read> {
        send(
            self.request(Method::PATCH, path)
                .header("content-type", "application/merge-patch+json")
                .header("accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1")
                .json(patch),
        )
        .await
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.nodes)).bearer_auth(&self.token)
    }
}

async fn send<T: DeserializeOwned>(request: RequestBuilder) -> Result<T> {
    Ok(request.send().await?.error_for_status()?.json().await?)
}

fn addressed<M>(ip: &str, message: M) -> Result<tonic::Request<M>> {
    let mut request = tonic::Request::new(message);
    request.metadata_mut().insert("node", ip.parse()?);
    Ok(request)
}
