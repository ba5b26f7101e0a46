//! The tokens that open the POST routes.

use reconciler_core::{Live, Source};
use reconciler_model::{Failure, text};
use sha2::{Digest, Sha256};
use subtle::{Choice, ConstantTimeEq};

/// A list of tokens, one a line, that follows its source so that they can be rotated.
///
/// Only digests are kept: being of one length, they compare without telling a token's.
pub struct Tokens(Live<Vec<[u8; 32]>>);

impl Tokens {
    /// The tokens in `source`.
    pub fn new(source: Box<dyn Source>) -> Self {
        Self(Live::new("token list", source, |bytes| {
            parse(bytes).map_err(|cause| {
                (cause, "write one token a line, such as the output of `openssl rand -hex 32`")
            })
        }))
    }

    /// Reads the source, so that a mistake in it shows before any request.
    pub async fn load(&self) -> Result<(), Failure> {
        self.0.current().await.map(drop)
    }

    /// Whether `token` is in the list.
    pub async fn accept(&self, token: &str) -> Result<bool, Failure> {
        if self.has(token).await? {
            return Ok(true);
        }
        // The caller may have a newer list than the copy that we hold.
        self.0.doubt();
        self.has(token).await
    }

    async fn has(&self, token: &str) -> Result<bool, Failure> {
        let given = digest(token);
        let known = self.0.current().await?;
        Ok(known.iter().fold(Choice::from(0), |found, known| found | known.ct_eq(&given)).into())
    }
}

fn parse(bytes: &[u8]) -> Result<Vec<[u8; 32]>, String> {
    let text = text::decode(bytes)?;
    // A comment must not become a token that anyone can guess.
    let tokens = text
        .split(['\n', '\r'])
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with('#'));
    let digests: Vec<_> = tokens.map(digest).collect();
    if digests.is_empty() { Err("it holds no token".into()) } else { Ok(digests) }
}

fn digest(token: &str) -> [u8; 32] {
    Sha256::digest(token).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blank_lines_and_comments_are_no_tokens() {
        assert_eq!(
            parse(b"\xEF\xBB\xBFold\r\n\r\n# since May\n new \n").unwrap(),
            [digest("old"), digest("new")]
        );
        assert_eq!(parse(b"\n# none\n").unwrap_err(), "it holds no token");
    }
}
