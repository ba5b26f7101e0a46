//! SQS.

use std::sync::Arc;

use reqwest::Url;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::Aws;
use crate::client::{Endpoint, Service};

const SQS: Service = Service {
    name: "sqs",
    variable: "AWS_ENDPOINT_URL_SQS",
    content_type: "application/x-amz-json-1.0",
};

/// A queue, standard or FIFO.
#[derive(Clone)]
pub struct Queue {
    aws: Arc<Aws>,
    url: Url,
    endpoint: Endpoint,
}

impl Queue {
    /// The queue at `url`.
    pub fn new(aws: Arc<Aws>, url: Url) -> Result<Self, String> {
        let endpoint = Endpoint::find(&SQS, region(&url), url.join("/").ok())?;
        Ok(Self { aws, url, endpoint })
    }

    /// Sends one message.
    pub async fn send(&self, body: &Value) -> Result<(), String> {
        let mut input = json!({"QueueUrl": self.url.as_str(), "MessageBody": body.to_string()});
        if self.url.path().ends_with(".fifo") {
            // A group of its own, so that a message that fails holds up no other.
            let id = json!(format!("{:032x}", fastrand::u128(..)));
            input["MessageGroupId"] = id.clone();
            input["MessageDeduplicationId"] = id;
        }
        self.aws.call::<IgnoredAny>(&self.endpoint, "AmazonSQS.SendMessage", &input).await.map(drop)
    }
}

/// The region in a host such as `sqs.eu-west-1.amazonaws.com`.
fn region(url: &Url) -> Option<&str> {
    let (region, domain) = url.domain()?.strip_prefix("sqs.")?.split_once('.')?;
    domain.starts_with("amazonaws.").then_some(region)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_host_of_aws_names_a_region() {
        let url = |host| format!("https://{host}/123456789012/hints").parse().unwrap();
        assert_eq!(region(&url("sqs.eu-west-1.amazonaws.com")), Some("eu-west-1"));
        assert_eq!(region(&url("sqs.example.com")), None);
    }
}
