//! The tokens that authenticate the POST routes.

use reconciler_core::{Live, Source};
use reconciler_model::{Failure, Step, text};
use sha2::{Digest, Sha256};
use subtle::{Choice, ConstantTimeEq};
use tokio::time::{Instant, timeout_at};

/// A list of tokens, one per line. It is reloaded when its source changes, so tokens can be
/// rotated.
///
/// Only digests are kept. They all have the same length, so comparing them does not reveal a
/// token's length.
pub struct Tokens(Live<Vec<[u8; 32]>>);

impl Tokens {
    /// The tokens in `source`.
    pub fn new(source: Box<dyn Source>) -> Self {
        Self(Live::new("token list", source, |bytes| {
            parse(bytes).map_err(|cause| {
                (cause, "write one token per line, such as the output of `openssl rand -hex 32`")
            })
        }))
    }

    /// Reads the source, so that a mistake in it shows before any request.
    pub async fn load(&self) -> Result<(), Failure> {
        self.0.current().await.map(drop)
    }

    /// Whether `token` is in the list.
    pub async fn accept(&self, token: &str, deadline: Instant) -> Result<bool, Failure> {
        let check = async {
            if self.has(token).await? {
                return Ok(true);
            }
            // The caller may have a newer list than the copy that we hold.
            self.0.doubt();
            self.has(token).await
        };
        timeout_at(deadline, check).await.unwrap_or_else(|_| {
            let cause = "the tokens could not be loaded in time";
            Err(Failure::passing(Step::Load, cause, "check that their store can be reached"))
        })
    }

    async fn has(&self, token: &str) -> Result<bool, Failure> {
        let given = digest(token);
        let known = self.0.current().await?;
        Ok(known.iter().fold(Choice::from(0), |found, known| found | known.ct_eq(&given)).into())
    }
}

fn parse(bytes: &[u8]) -> Result<Vec<[u8; 32]>, String> {
    Ok(tokens_in(bytes)?.iter().map(|token| digest(token)).collect())
}

/// The tokens in a token file. Never empty.
pub fn tokens_in(bytes: &[u8]) -> Result<Vec<String>, String> {
    let text = text::decode(bytes)?;
    // A comment must not become a token that anyone can guess.
    let tokens = text
        .split(['\n', '\r'])
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with('#'));
    let tokens: Vec<_> = tokens.map(str::to_owned).collect();
    if tokens.is_empty() { Err("it holds no token".into()) } else { Ok(tokens) }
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
