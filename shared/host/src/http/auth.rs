//! Authentication of HTTP requests.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use futures::future::join_all;
use http::header::AUTHORIZATION;
use reconciler_core::{Reloading, Source};
use reconciler_model::{Failure, Step, decode};
use sha2::{Digest, Sha256};
use subtle::{Choice, ConstantTimeEq};
use tokio::time::{Instant, timeout_at};

use super::Deadline;
use super::admission::Admission;
use super::reply::{self, Reply};

/// A shorter token could be guessed. The chart has the same limit.
const MIN_TOKEN_LENGTH: usize = 16;
const MAKE_ONE: &str = "make one with `openssl rand -hex 32`";

/// The tokens that callers must present.
pub struct Access {
    /// The bearer tokens. If there are none, `/reconcile` refuses every request.
    pub tokens: Option<Tokens>,
    /// The settings for `/admission`. If there are none, that route refuses every request.
    pub admission: Option<Admission>,
    /// Whether `/` and `/audit` accept requests without a token.
    pub allow_unauthenticated: bool,
}

impl Access {
    /// Reads the tokens concurrently, so that a mistake in them shows before any request.
    pub async fn load(&self) -> Result<(), Failure> {
        let admission = self.admission.iter().map(|admission| &admission.tokens);
        let lists = self.tokens.iter().chain(admission).map(|tokens| tokens.0.current());
        join_all(lists).await.into_iter().try_for_each(|list| list.map(drop))
    }
}

/// Whether the caller has a valid bearer token.
#[derive(Clone, Copy)]
pub(crate) struct HasToken(pub(crate) bool);

/// Refuses a caller without a token, unless the route `is_open`.
pub(crate) async fn authenticate(
    State((access, is_open)): State<(Arc<Access>, bool)>,
    Extension(Deadline(deadline)): Extension<Deadline>,
    mut request: Request,
    next: Next,
) -> Result<Response, Reply> {
    let header = request.headers().get(AUTHORIZATION);
    let header = header.and_then(|value| value.to_str().ok()?.split_once(' '));
    let bearer = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let has_token = match (bearer, &access.tokens) {
        (Some((_, token)), Some(tokens)) => {
            tokens.accept(token.trim(), deadline).await.map_err(|failure| {
                tracing::error!("{failure}");
                reply::unavailable("the tokens cannot be read; see the log")
            })?
        }
        _ => false,
    };
    if !has_token && !is_open {
        return Err(reply::unauthorized());
    }
    request.extensions_mut().insert(HasToken(has_token));
    Ok(next.run(request).await)
}

/// A list of tokens, one per line. It is reloaded when its source changes, so tokens can be
/// rotated.
///
/// Only digests are kept. They all have the same length, so comparing them does not reveal a
/// token's length.
pub struct Tokens(Reloading<Vec<[u8; 32]>>);

impl Tokens {
    pub fn new(source: Box<dyn Source>) -> Self {
        Self(Reloading::new("token list", source, |bytes| match tokens_in(bytes) {
            Ok(tokens) => Ok(tokens.iter().map(|token| digest(token)).collect()),
            Err(error) => Err((error, "write one token per line")),
        }))
    }

    pub(crate) async fn accept(&self, token: &str, deadline: Instant) -> Result<bool, Failure> {
        let check = async {
            if self.has(token).await? {
                return Ok(true);
            }
            // The caller may have a newer list than the copy that we hold.
            self.0.invalidate();
            self.has(token).await
        };
        timeout_at(deadline, check).await.unwrap_or_else(|_| {
            let cause = "the tokens could not be loaded in time";
            Err(Failure::transient(Step::Load, cause, "check that their store can be reached"))
        })
    }

    async fn has(&self, token: &str) -> Result<bool, Failure> {
        let given = digest(token);
        let known = self.0.current().await?;
        Ok(known.iter().fold(Choice::from(0), |found, known| found | known.ct_eq(&given)).into())
    }
}

/// No variant holds a token.
#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error(transparent)]
    Encoding(#[from] decode::EncodingError),
    #[error("it holds no token ({MAKE_ONE})")]
    Empty,
    #[error("the token on line {line} has fewer than {MIN_TOKEN_LENGTH} characters ({MAKE_ONE})")]
    TooShort { line: usize },
}

/// The tokens in a token file. Never empty. One short token spoils the file, because a caller
/// needs only one.
pub fn tokens_in(bytes: &[u8]) -> Result<Vec<String>, TokenError> {
    let text = decode::text(bytes)?;
    let mut tokens = Vec::new();
    for (line, token) in (1..).zip(text.lines().flat_map(|line| line.split('\r')).map(str::trim)) {
        // A comment must not become a token that anyone can guess.
        if token.is_empty() || token.starts_with('#') {
            continue;
        }
        if token.chars().count() < MIN_TOKEN_LENGTH {
            return Err(TokenError::TooShort { line });
        }
        tokens.push(token.to_owned());
    }
    if tokens.is_empty() { Err(TokenError::Empty) } else { Ok(tokens) }
}

fn digest(token: &str) -> [u8; 32] {
    Sha256::digest(token).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blank_lines_and_comments_are_no_tokens() {
        let file = b"\xEF\xBB\xBFthe-former-token\r\n\r\n# since May\n the-latest-token \n";
        assert_eq!(tokens_in(file).unwrap(), ["the-former-token", "the-latest-token"]);
        assert!(matches!(tokens_in(b"\n# none\n"), Err(TokenError::Empty)));
    }

    #[test]
    fn a_token_has_at_least_16_characters() {
        assert!(tokens_in(b"0123456789abcdef").is_ok());
        for short in ["0123456789abcde", "  abc              ", "éééééééé"] {
            let file = format!("0123456789abcdef\r\n# old\r\n{short}\r\n");
            assert!(matches!(tokens_in(file.as_bytes()), Err(TokenError::TooShort { line: 3 })));
        }
    }
}
