//! The relay takes AWS credentials from where AWS's own tools do, and renews them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::Result;
use http::{Request, Response};
use hyper::body::Bytes;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use test_bed::{Listener, Process, Product, free_address};

use super::{forwarder, logged};
use crate::world::{World, assert_mentions};

const SECRET: &str = "s3cret";
const SSO_TOKEN: &str = "s3cret-of-the-session";

/// Leaves the files that `aws configure sso` and `aws sso login` do, for a portal at `url`.
pub fn sign_in_with_sso(product: &mut Product, url: &str, expiry: Timestamp) -> Result<()> {
    const CONFIG: &str = "[default]\nsso_session = work\nsso_account_id = 123456789012\n\
        sso_role_name = Operator\n\
        [sso-session work]\nsso_region = eu-west-1\nsso_start_url = https://portal.invalid/start\n";
    /// The file is named for the SHA-1 of the session's name.
    const CACHE: &str = ".aws/sso/cache/e274eeff768c6396088ec6eb091f4bf4d47ab1e0.json";
    product.env.retain(|variable, _| !variable.contains("ACCESS_KEY"));
    product.set("AWS_ENDPOINT_URL_SSO", url);
    product.set("AWS_ENDPOINT_URL_SSO_OIDC", url);
    product.home.write(".aws/config", CONFIG)?;
    let token = json!({"accessToken": SSO_TOKEN, "expiresAt": format!("{expiry:.0}")});
    product.home.write(CACHE, token.to_string()).map(drop)
}

/// STS, IAM Identity Center, a container's credentials endpoint and SQS in one. Only the latest key is good.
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
        let key = self.key();
        let end = Timestamp::now() + SignedDuration::from_hours(1);
        let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
        let body = String::from_utf8_lossy(request.body());
        let (status, answer) = if request.uri().path() == "/container" {
            let credentials = json!({
                "AccessKeyId": key, "SecretAccessKey": SECRET, "Token": SECRET, "Expiration": end,
            });
            (200, credentials.to_string())
        } else if header("x-amz-sso_bearer_token") == Some(SSO_TOKEN) {
            let credentials = json!({
                "accessKeyId": key, "secretAccessKey": SECRET, "sessionToken": SECRET,
                "expiration": end.as_millisecond(),
            });
            (200, json!({"roleCredentials": credentials}).to_string())
        } else if body.contains("WebIdentityToken=the-pods-token") {
            let credentials = format!(
                "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>\
                 <AccessKeyId>{key}</AccessKeyId><SecretAccessKey>{SECRET}</SecretAccessKey>\
                 <SessionToken>{SECRET}</SessionToken><Expiration>{end:.0}</Expiration>\
                 </Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"
            );
            (200, credentials)
        } else if header("authorization").is_some_and(|value| value.contains(&format!("={key}/"))) {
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
        let world = World::new().await?;
        let aws = Aws::default();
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
    let mut relay = rig.spawn()?;
    let member = rig.world.join().await?;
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
async fn an_sso_profile_works_until_its_session_expires() -> Result<()> {
    let mut rig = Rig::new().await?;
    let hour = SignedDuration::from_hours(1);
    sign_in_with_sso(&mut rig.relay, &rig.url, Timestamp::now() + hour)?;
    rig.assert_renews(|_| Ok(())).await?;

    sign_in_with_sso(&mut rig.relay, &rig.url, Timestamp::now() - hour)?;
    let output = rig.spawn()?.wait().await?.exited(2)?;
    assert_mentions(&output.stderr, &["--to-sqs", "SSO token has expired", "aws sso login"]);
    assert!(!output.stderr.contains(SECRET), "{output:?}");
    Ok(())
}

#[tokio::test]
async fn the_endpoint_for_sqs_overrides_the_queues_host_and_the_general_one() -> Result<()> {
    let mut rig = Rig::new().await?;
    let closed = format!("http://{}", free_address()?);
    rig.relay.set("AWS_CONTAINER_CREDENTIALS_FULL_URI", format!("{}/container", rig.url));
    rig.relay.set("AWS_ENDPOINT_URL", &closed);
    rig.relay.set("AWS_ENDPOINT_URL_SQS", &rig.url);
    let mut relay = rig.relay.spawn(&["relay", "--to-sqs", &format!("{closed}/1/hints")])?;
    logged(&mut relay, &[" INFO ", "delivered", &rig.world.join().await?.name]).await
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
        ("login_session = arn:aws:iam::123456789012:user/a", "aws configure export-credentials"),
    ] {
        rig.relay.home.write(".aws/config", format!("[default]\n{setting}\n"))?;
        let output = rig.spawn()?.wait().await?.exited(2)?;
        assert_mentions(&output.stderr, &["--to-sqs", words]);
        assert!(!output.stderr.contains(SECRET), "{output:?}");
    }
    Ok(())
}
