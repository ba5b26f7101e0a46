//! The key of an Omni service account. No error made here quotes it.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde::Deserialize;

use super::openpgp::SecretKey;

pub struct OmniKey {
    account: String,
    pub(super) secret: SecretKey,
}

/// Why a text is not the key of an Omni service account.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum OmniKeyError {
    #[error("it is not a whole service account key: base64 of JSON with `name` and `pgp_key`")]
    NotAKey,
    #[error("its `name` is not one word of ASCII")]
    BadName,
    #[error("its `pgp_key` is damaged, or is not a private key")]
    Damaged,
    #[error("its `pgp_key` is not a version 4 Ed25519 key, the kind that Omni makes")]
    NotEd25519,
    #[error("its `pgp_key` has a passphrase")]
    HasPassphrase,
}

impl OmniKey {
    /// Reads the key alone, or among the lines that `omnictl serviceaccount create` prints.
    pub fn parse(text: &str) -> Result<Self, OmniKeyError> {
        #[derive(Deserialize)]
        struct Document {
            name: String,
            pgp_key: String,
        }
        let json = BASE64_STANDARD.decode(encoded_key(text)).map_err(|_| OmniKeyError::NotAKey)?;
        let Document { name, pgp_key } =
            serde_json::from_slice(&json).map_err(|_| OmniKeyError::NotAKey)?;
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(OmniKeyError::BadName);
        }
        Ok(Self { account: name, secret: SecretKey::parse(&pgp_key)? })
    }

    /// The service account's name.
    pub fn account(&self) -> &str {
        &self.account
    }

    pub fn not_after(&self) -> Option<Timestamp> {
        let SecretKey { created, lifetime, .. } = self.secret;
        Timestamp::from_second(i64::from(created) + i64::from(lifetime?)).ok()
    }
}

/// The base64 in `text`, which may be wrapped, quoted, or assigned to one of the variables.
fn encoded_key(text: &str) -> String {
    let is_comment = |line: &&str| line.trim_start().starts_with('#');
    let lines = text.lines().filter(|line| !is_comment(line));
    let assigned = lines.clone().find_map(|line| line.split_once("_SERVICE_ACCOUNT_KEY="));
    let value = assigned.map_or_else(|| lines.collect(), |(_, value)| value.to_owned());
    value.chars().filter(|c| !c.is_whitespace() && !matches!(c, '"' | '\'')).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_key_is_found_however_it_was_saved() {
        for text in [
            "a2V5cw==",
            " a2V5\r\ncw==\n\n",
            "# for prod\n'a2V5cw=='",
            "Set these:\nOMNI_ENDPOINT=https://a\nOMNI_SERVICE_ACCOUNT_KEY=a2V5cw==\n\nNote: keep it",
            "#OMNI_SERVICE_ACCOUNT_KEY=old\nexport SIDERO_SERVICE_ACCOUNT_KEY=\"a2V5cw==\"\r\n",
        ] {
            assert_eq!(encoded_key(text), "a2V5cw==", "{text}");
        }
    }

    #[test]
    fn each_fault_is_named() {
        let refusal = |json: &str| OmniKey::parse(&BASE64_STANDARD.encode(json)).err().unwrap();
        assert_eq!(refusal(""), OmniKeyError::NotAKey);
        assert_eq!(refusal(r#"{"name": "a"}"#), OmniKeyError::NotAKey);
        assert_eq!(refusal(r#"{"name": "a b", "pgp_key": ""}"#), OmniKeyError::BadName);
        assert_eq!(refusal(r#"{"name": "a", "pgp_key": ""}"#), OmniKeyError::Damaged);
    }
}
