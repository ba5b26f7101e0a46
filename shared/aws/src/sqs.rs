//! SQS.

use std::sync::Arc;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use url::Url;

use crate::endpoint::{Service, Target};
use crate::{Aws, Error};

const SQS: Service = Service { name: "sqs", id: "SQS", content_type: "application/x-amz-json-1.0" };

/// A queue, standard or FIFO.
#[derive(Clone)]
pub struct Queue {
    aws: Arc<Aws>,
    url: Url,
}

/// A message that is hidden from other receivers until its visibility timeout ends.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Message {
    pub body: String,
    receipt_handle: String,
}

impl Queue {
    /// Finds the credentials and the endpoint, so that a mistake in them shows at once. It does not
    /// call SQS.
    pub async fn new(aws: Arc<Aws>, url: Url) -> Result<Self, Error> {
        aws.prepare(&target(&url)).await?;
        Ok(Self { aws, url })
    }

    /// Whether `arn` has this queue's account and name.
    pub fn has_arn(&self, arn: &str) -> bool {
        arn.ends_with(&self.url.path().replace('/', ":"))
    }

    pub async fn send(&self, body: &Value) -> Result<(), Error> {
        let mut input = json!({"MessageBody": body.to_string()});
        if self.url.path().ends_with(".fifo") {
            // Each message gets its own group, so that a failing message blocks no other.
            let id = format!("{:032x}", fastrand::u128(..));
            input["MessageGroupId"] = json!(id);
            input["MessageDeduplicationId"] = json!(id);
        }
        self.call::<IgnoredAny>("AmazonSQS.SendMessage", input).await.map(drop)
    }

    /// Up to ten messages. It waits a second for the first.
    pub async fn receive(&self) -> Result<Vec<Message>, Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Output {
            messages: Option<Vec<Message>>,
        }
        let input = json!({"MaxNumberOfMessages": 10, "WaitTimeSeconds": 1});
        let output: Output = self.call("AmazonSQS.ReceiveMessage", input).await?;
        Ok(output.messages.unwrap_or_default())
    }

    pub async fn delete(&self, message: &Message) -> Result<(), Error> {
        let input = json!({"ReceiptHandle": message.receipt_handle});
        self.call::<IgnoredAny>("AmazonSQS.DeleteMessage", input).await.map(drop)
    }

    async fn call<T: DeserializeOwned>(
        &self,
        operation: &str,
        mut input: Value,
    ) -> Result<T, Error> {
        input["QueueUrl"] = self.url.as_str().into();
        self.aws.call(&target(&self.url), operation, &input).await
    }
}

fn target(queue: &Url) -> Target<'_> {
    let region = region(queue);
    // Any other host, such as a VPC endpoint's, is itself the endpoint.
    let endpoint = queue.join("/").ok().filter(|_| region.is_none());
    Target { service: &SQS, region, endpoint }
}

/// The region in a host such as `sqs.eu-west-1.amazonaws.com`.
fn region(queue: &Url) -> Option<&str> {
    let (region, domain) = queue.domain()?.strip_prefix("sqs.")?.split_once('.')?;
    domain.starts_with("amazonaws.").then_some(region)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::endpoint::EndpointSettings;

    #[test]
    fn only_a_regional_host_names_a_region_and_is_replaced_for_fips() {
        const VPC_ENDPOINT: &str = "vpce-1.sqs.eu-west-1.vpce.amazonaws.com";
        for (host, endpoint) in [
            ("sqs.us-east-2.amazonaws.com", "sqs-fips.us-east-2.amazonaws.com"),
            (VPC_ENDPOINT, VPC_ENDPOINT),
            ("sqs.example.com", "sqs.example.com"),
        ] {
            let queue = format!("https://{host}/123456789012/hints").parse().unwrap();
            let target = target(&queue);
            let region = target.region.unwrap_or("eu-west-1").into();
            let settings = EndpointSettings { region, use_fips: true, ..Default::default() };
            assert_eq!(settings.resolve(&target).unwrap().as_str(), format!("https://{endpoint}/"));
        }
    }
}
