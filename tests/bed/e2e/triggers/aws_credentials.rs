//! The relay takes AWS credentials from where AWS's own tools do, and renews them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::Result;
use http::{Request, Response};
use hyper::body::Bytes;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use test_bed::{Listener, Process, Product};

use super::{forwarder, logged};
use crate::world::{World, assert_mentions};

const SECRET: &str = "s3cret";

/// STS, a container's credentials endpoint and SQS in one. Only the latest key is good.
#[derive(Clone, Default)]
struct Aws(Arc<AtomicU32>);

impl Aws {
    fn key(&self) -> String {
        format!("KEY{}", self.0.load(Ordering::Relaxed))
    }

    fn expire_key(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }

    fn answer(&self, request: &Request<Bytes>) -> Result<Response<String>> {
        let (key, end) = (self.key(), Timestamp::now() + SignedDuration::from_hours(1));
        let header = |name| request.headers().get(name).and_then(|it| it.to_str().ok());
        let body = String::from_utf8_lossy(request.body());
        let (status, answer) = if request.uri().path() == "/container" {
            let credentials = json!({
                "AccessKeyId": key, "SecretAccessKey": SECRET, "Token": SECRET, "Expiration": end,
            });
            (200, credentials.to_string())
        } else if body.contains("WebIdentityToken=the-pods-token") {
            let credentials = format!(
                "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>\
                 <AccessKeyId>{key}</AccessKeyId><SecretAccessKey>{SECRET}</SecretAccessKey>\
                 <SessionToken>{SECRET}</SessionToken><Expiration>{end:.0}</Expiration>\
                 </Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"
            );
            (200, credentials)
        } else if header("authorization").is_some_and(|it| it.contains(&format!("={key}/"))) {
            (200, "{}".into())
        } else {
            // AWS quotes the request's headers when it refuses a signature.
            let message = format!("It has expired\n\n{:?}", header("x-amz-security-token"));
            (
                403,
                json!({"__type": "com.amazon.coral.service#ExpiredToken", "message": message})
                    .to_string(),
            )
        };
        Ok(Response::builder().status(status).body(answer)?)
    }
}

struct Rig {
    world: World<'static>,
    relay: Product,
    aws: Aws,
    url: String,
    _listener: Listener,
}

impl Rig {
    async fn new() -> Result<Self> {
        let (world, aws) = (World::new().await?, Aws::default());
        let served = aws.clone();
        let listener =
            Listener::start(None, move |request| std::future::ready(served.answer(&request)))
                .await?;
        let url = format!("http://{}", listener.address);
        let mut relay = forwarder(world.cluster, "*").await?;
        relay.set("AWS_ENDPOINT_URL_STS", &url);
        relay.set("AWS_REGION", "eu-west-1");
        Ok(Self { world, relay, aws, url, _listener: listener })
    }

    fn spawn(&self) -> Result<Process> {
        let queue = format!("{}/123456789012/hints", self.url);
        self.relay.spawn(&["relay", "--to-sqs", &queue, "--log-level=trace"])
    }

    /// Expects a hint to be delivered with the first key, and another with the next.
    /// `store` is told of each key.
    async fn assert_renews(&self, store: impl Fn(&str) -> Result<()>) -> Result<()> {
        store(&self.aws.key())?;
        let mut relay = self.spawn()?;
        for _ in 0..2 {
            let name = self.world.join().await?.name;
            logged(&mut relay, &[" INFO ", "delivered", &name]).await?;
            self.aws.expire_key();
            store(&self.aws.key())?;
        }
        assert!(!relay.stderr().contains(SECRET), "{}", relay.stderr());
        Ok(())
    }
}

#[tokio::test]
async fn keys_in_variables_cannot_be_renewed_and_the_log_says_so() -> Result<()> {
    let mut rig = Rig::new().await?;
    rig.relay.set("AWS_ACCESS_KEY_ID", "OLD");
    rig.relay.set("AWS_SECRET_ACCESS_KEY", SECRET);
    rig.relay.set("AWS_SESSION_TOKEN", SECRET);
    let (mut relay, member) = (rig.spawn()?, rig.world.join().await?);
    logged(&mut relay, &[&member.name, "403 ExpiredToken It has expired", "renewed"]).await?;
    assert!(!relay.stderr().contains(SECRET), "{}", relay.stderr());
    Ok(())
}

#[tokio::test]
async fn a_profile_whose_keys_are_replaced() -> Result<()> {
    let mut rig = Rig::new().await?;
    rig.relay.env.remove("AWS_REGION");
    rig.relay.set("AWS_PROFILE", "relay");
    rig.relay.home.write(".aws/config", "[profile relay]\nregion = eu-west-1\n")?;
    rig.assert_renews(|key| {
        let rest = format!("aws_secret_access_key = {SECRET}\naws_session_token = {SECRET}");
        let profile = format!("[relay]\naws_access_key_id = {key}\n{rest}\n");
        rig.relay.home.write(".aws/credentials", profile).map(drop)
    })
    .await
}

#[tokio::test]
async fn a_credential_process() -> Result<()> {
    let mut rig = Rig::new().await?;
    rig.relay.set("PATH", "/usr/bin:/bin");
    rig.relay.home.write(".aws/config", "[default]\ncredential_process = cat keys\n")?;
    rig.assert_renews(|key| {
        let keys = json!({"Version": 1, "AccessKeyId": key, "SecretAccessKey": SECRET});
        rig.relay.home.write("keys", keys.to_string()).map(drop)
    })
    .await
}

#[tokio::test]
async fn a_web_identity() -> Result<()> {
    let mut rig = Rig::new().await?;
    rig.relay.set("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/relay");
    rig.relay.set("AWS_WEB_IDENTITY_TOKEN_FILE", rig.relay.home.write("jwt", "the-pods-token")?);
    rig.assert_renews(|_| Ok(())).await
}

#[tokio::test]
async fn a_containers_role() -> Result<()> {
    let mut rig = Rig::new().await?;
    rig.relay.set("AWS_CONTAINER_CREDENTIALS_FULL_URI", format!("{}/container", rig.url));
    rig.assert_renews(|_| Ok(())).await
}

#[tokio::test]
async fn a_profile_that_cannot_work_stops_the_start_and_is_not_quoted() -> Result<()> {
    let mut rig = Rig::new().await?;
    rig.relay.set("PATH", "/usr/bin:/bin");
    for (setting, words) in [
        ("credential_process = echo s3cret >&2 && exit 3", "exit status: 3"),
        ("credential_process = echo s3cret", "could not parse"),
        (r#"credential_process = echo '{"Version": "s3cret"}'"#, "could not parse"),
        ("aws_secret_access_key s3cret", "could not parse profile file"),
        ("aws_secret_access_key = s3cret", "aws_access_key_id"),
    ] {
        rig.relay.home.write(".aws/config", format!("[default]\n{setting}\n"))?;
        let output = rig.spawn()?.wait().await?.exited(2)?;
        assert_mentions(&output.stderr, &["--to-sqs", words]);
        assert!(!output.stderr.contains(SECRET), "{output:?}");
    }
    Ok(())
}
