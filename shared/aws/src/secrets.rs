//! Secrets Manager.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::json;

use crate::endpoint::{Service, Target};
use crate::{Aws, Error};

const SECRETS_MANAGER: Service = Service {
    name: "secretsmanager",
    id: "Secrets Manager",
    content_type: "application/x-amz-json-1.1",
};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct SecretValue {
    secret_string: Option<String>,
    secret_binary: Option<String>,
}

impl Aws {
    /// The current content, text or binary, of the secret with this name or ARN.
    pub async fn secret(&self, id: &str) -> Result<Vec<u8>, Error> {
        let region = id.strip_prefix("arn:").and_then(|arn| arn.split(':').nth(2));
        let target = Target { service: &SECRETS_MANAGER, region, endpoint: None };
        let value: SecretValue =
            self.call(&target, "secretsmanager.GetSecretValue", &json!({"SecretId": id})).await?;
        let binary = || BASE64_STANDARD.decode(value.secret_binary?).ok();
        value.secret_string.map(String::into_bytes).or_else(binary).ok_or(Error::EmptySecret)
    }
}
