//! Secrets Manager, SQS, EC2 and IAM, as moto imitates them on loopback.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::RequestBuilder;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::api::loopback_client;
use crate::{Process, Product, Reply, free_address, programs, unique};

const REGION: &str = "eu-west-1";

/// A running moto. Dropping it stops it.
pub struct Moto {
    pub address: SocketAddr,
    _process: Process,
}

impl Moto {
    /// The one that all tests of this process share.
    pub async fn shared() -> Result<&'static Self> {
        static SHARED: OnceCell<Result<Moto>> = OnceCell::const_new();
        SHARED.get_or_init(Self::start).await.as_ref().map_err(|error| anyhow!("{error:#}"))
    }

    /// Starts a private one.
    pub async fn start() -> Result<Self> {
        let mut command = Command::new(programs::python().await?);
        let address = free_address()?;
        command.args(["-m", "moto.server", "-H", "127.0.0.1", "-p", &address.port().to_string()]);
        // Loading its list of machine images would take seconds.
        command.env("MOTO_EC2_LOAD_DEFAULT_AMIS", "false");
        let mut process = Process::spawn(command.env("AWS_EC2_METADATA_DISABLED", "true"))?;
        process.ready(async |_| tokio::net::TcpStream::connect(address).await.ok()).await?;
        let moto = Self { address, _process: process };
        // The first call to a service loads it, which takes longer than the product waits.
        moto.secret("first").await?;
        moto.queue("").await?;
        Ok(moto)
    }

    /// Points `product` here, with dummy credentials.
    pub fn serve(&self, product: &mut Product) {
        Self::serve_at(self.address, product);
    }

    /// The same, for another server that stands in for AWS.
    pub fn serve_at(address: SocketAddr, product: &mut Product) {
        product.set("AWS_ENDPOINT_URL", format!("http://{address}"));
        product.set("AWS_REGION", REGION);
        product.set("AWS_ACCESS_KEY_ID", "testing");
        product.set("AWS_SECRET_ACCESS_KEY", "testing");
        product.set("AWS_EC2_METADATA_DISABLED", "true");
    }

    /// Stores a new secret, and gives its ARN.
    pub async fn secret(&self, content: &str) -> Result<String> {
        self.named_secret(&unique("secret"), content).await
    }

    /// The same, under `name`.
    pub async fn named_secret(&self, name: &str, content: &str) -> Result<String> {
        let input = json!({"Name": name, "SecretString": content});
        text(&self.call("secretsmanager", "secretsmanager.CreateSecret", input).await?["ARN"])
    }

    /// Gives a secret a new version.
    pub async fn rotate(&self, id: &str, content: &str) -> Result<()> {
        let input = json!({"SecretId": id, "SecretString": content});
        self.call("secretsmanager", "secretsmanager.PutSecretValue", input).await.map(drop)
    }

    /// Makes a queue whose name ends in `suffix`, which may be `.fifo`, and gives its URL.
    pub async fn queue(&self, suffix: &str) -> Result<String> {
        let mut input = json!({"QueueName": unique("queue") + suffix});
        if suffix == ".fifo" {
            input["Attributes"] = json!({"FifoQueue": "true"});
        }
        text(&self.call("sqs", "AmazonSQS.CreateQueue", input).await?["QueueUrl"])
    }

    /// The bodies of the messages that wait in a queue, up to ten.
    pub async fn receive(&self, queue: &str) -> Result<Vec<String>> {
        self.poll(queue, 0).await?.iter().map(|message| text(&message["Body"])).collect()
    }

    /// Up to ten whole messages, for the first of which it waits `seconds`.
    pub(crate) async fn poll(&self, queue: &str, seconds: u32) -> Result<Vec<Value>> {
        let input = json!({"MaxNumberOfMessages": 10, "VisibilityTimeout": 600, "WaitTimeSeconds": seconds});
        let output = self.sqs("ReceiveMessage", queue, input).await?;
        Ok(output["Messages"].as_array().cloned().unwrap_or_default())
    }

    pub async fn send(&self, queue: &str, body: &Value) -> Result<()> {
        self.sqs("SendMessage", queue, json!({"MessageBody": body.to_string()})).await.map(drop)
    }

    /// How many messages have been received from a queue, and not deleted.
    pub async fn in_flight(&self, queue: &str) -> Result<usize> {
        let output =
            self.sqs("GetQueueAttributes", queue, json!({"AttributeNames": ["All"]})).await?;
        Ok(text(&output["Attributes"]["ApproximateNumberOfMessagesNotVisible"])?.parse()?)
    }

    pub(crate) async fn sqs(&self, action: &str, queue: &str, mut input: Value) -> Result<Value> {
        input["QueueUrl"] = queue.into();
        self.call("sqs", &format!("AmazonSQS.{action}"), input).await
    }

    /// Starts an EC2 instance, and gives its ID.
    pub async fn instance(&self) -> Result<String> {
        self.run_instance("").await
    }

    /// The same, with a private address of the caller's choice.
    pub async fn instance_at(&self, address: &str) -> Result<String> {
        self.run_instance(&format!("&PrivateIpAddress={address}")).await
    }

    async fn run_instance(&self, more: &str) -> Result<String> {
        let input = format!("Action=RunInstances&ImageId=ami-12345678&MinCount=1&MaxCount=1{more}");
        element(&self.ec2(&input).await?, "instanceId")
    }

    /// Calls an action such as `StopInstances` on one instance.
    pub async fn change_instance(&self, action: &str, id: &str) -> Result<()> {
        self.ec2(&format!("Action={action}&InstanceId.1={id}")).await.map(drop)
    }

    async fn ec2(&self, form: &str) -> Result<String> {
        let request = self.post("ec2", "/")?.body(format!("{form}&Version=2016-11-15"));
        send(request.header("content-type", "application/x-www-form-urlencoded")).await
    }

    /// From now on checks every signature, and lets `product` alone do these `actions` alone.
    pub async fn restrict(&self, product: &mut Product, actions: &[&str]) -> Result<()> {
        let statement = json!({"Effect": "Allow", "Action": actions, "Resource": "*"});
        let policy = json!({"Version": "2012-10-17", "Statement": [statement]}).to_string();
        self.iam("CreateUser", &[]).await?;
        self.iam("PutUserPolicy", &[("PolicyName", "least"), ("PolicyDocument", &policy)]).await?;
        let key = self.iam("CreateAccessKey", &[]).await?;
        for (variable, tag) in
            [("AWS_ACCESS_KEY_ID", "AccessKeyId"), ("AWS_SECRET_ACCESS_KEY", "SecretAccessKey")]
        {
            product.set(variable, element(&key, tag)?);
        }
        send(
            self.post("iam", "/moto-api/reset-auth")?
                .header("content-type", "text/plain")
                .body("0"),
        )
        .await
        .map(drop)
    }

    async fn iam(&self, action: &str, more: &[(&str, &str)]) -> Result<String> {
        let mut form = url::form_urlencoded::Serializer::new(String::new());
        form.extend_pairs([
            ("Action", action),
            ("Version", "2010-05-08"),
            ("UserName", "function"),
        ]);
        let request = self.post("iam", "/")?.body(form.extend_pairs(more).finish());
        send(request.header("content-type", "application/x-www-form-urlencoded")).await
    }

    async fn call(&self, service: &str, target: &str, input: Value) -> Result<Value> {
        let request = self.post(service, "/")?.header("x-amz-target", target);
        let request = request.header("content-type", "application/x-amz-json-1.0");
        Ok(serde_json::from_str(&send(request.body(input.to_string())).await?)?)
    }

    /// moto takes the service and the region from a signature, which it does not check.
    fn post(&self, service: &str, path: &str) -> Result<RequestBuilder> {
        let scope = format!("testing/20260101/{REGION}/{service}/aws4_request");
        let signature =
            format!("AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature=0");
        let request =
            loopback_client(None)?.build()?.post(format!("http://{}{path}", self.address));
        Ok(request.header("authorization", signature))
    }
}

async fn send(request: RequestBuilder) -> Result<String> {
    let reply = Reply::to(request).await?;
    ensure!(reply.status == 200, "moto refused: {reply:?}");
    Ok(reply.body)
}

/// The text of the first element called `tag`.
fn element(xml: &str, tag: &str) -> Result<String> {
    let text = xml.split_once(&format!("<{tag}>")).and_then(|(_, rest)| rest.split('<').next());
    text.map(str::to_owned).with_context(|| format!("no {tag} in {xml}"))
}

fn text(value: &Value) -> Result<String> {
    value.as_str().map(str::to_owned).context("moto's answer lacks a field")
}
