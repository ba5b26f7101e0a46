//! Files and secrets, which are parsed again when they change.

use std::error::Error;
use std::fmt::Display;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use reconciler_model::{Failure, Retry, Step, causes};
use sha2::{Digest, Sha256};

pub type Content = Result<Vec<u8>, SourceError>;

/// Why a [`Source`] cannot be read. Sources cache it, so it can be cloned.
#[derive(Clone, Debug, thiserror::Error)]
#[error(transparent)]
pub struct SourceError(Arc<dyn Error + Send + Sync>);

impl SourceError {
    pub fn new(error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self(error.into().into())
    }
}

/// A document that may be replaced while we run.
pub trait Source: Send + Sync {
    /// What to call it in errors: a path, or a secret's name.
    fn name(&self) -> String;

    /// Reads the content. This is called for every object, so an expensive source should cache it.
    fn read(&self) -> BoxFuture<'_, Content>;

    /// Tells the source that its content was rejected, so a cached copy may be out of date.
    fn invalidate(&self) {}

    /// Like [`Source::invalidate`], but the next read is guaranteed to bypass the cache. It is for a
    /// caller that will not retry.
    fn refresh(&self) -> BoxFuture<'_, ()> {
        async { self.invalidate() }.boxed()
    }
}

/// Content that never changes, such as a variable's.
pub struct Fixed {
    pub name: String,
    pub content: Content,
}

impl Source for Fixed {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn read(&self) -> BoxFuture<'_, Content> {
        std::future::ready(self.content.clone()).boxed()
    }
}

/// Why a document cannot be used, and what to do about it.
type Diagnostic = (String, &'static str);
type Parse<T> = Box<dyn Fn(&[u8]) -> Result<T, Diagnostic> + Send + Sync>;

/// The parsed content of a [`Source`], parsed again only when the content changes.
///
/// Once it has had a good value it never fails: a bad or missing replacement is logged, and the
/// last good one stays in use. Contents are compared rather than times, because Kubernetes
/// replaces a mounted file by swapping a link.
pub struct Reloading<T> {
    what: &'static str,
    source: Box<dyn Source>,
    parse: Parse<T>,
    state: Mutex<State<T>>,
}

struct State<T> {
    /// What was read last, good or bad, so that each change is parsed and logged once. `None` if
    /// the source was unreadable.
    seen: Option<Vec<u8>>,
    good: Option<Arc<T>>,
    /// The SHA-256 of the content from which `good` was parsed.
    digest: Option<String>,
}

impl<T> Reloading<T> {
    /// Tracks `source`. `what` names the kind of document in errors. If `parse` fails, it returns a
    /// cause and a remedy.
    pub fn new<E: Display>(
        what: &'static str,
        source: Box<dyn Source>,
        parse: impl Fn(&[u8]) -> Result<T, (E, &'static str)> + Send + Sync + 'static,
    ) -> Self {
        let parse =
            move |bytes: &[u8]| parse(bytes).map_err(|(cause, remedy)| (cause.to_string(), remedy));
        let state = Mutex::new(State { seen: None, good: None, digest: None });
        Self { what, source, parse: Box::new(parse), state }
    }

    /// A value with no document that could change. It is made when it is first needed.
    pub fn once(
        what: &'static str,
        name: &str,
        make: impl Fn() -> Result<T, Diagnostic> + Send + Sync + 'static,
    ) -> Self {
        Self::new(what, Box::new(Fixed { name: name.into(), content: Ok(Vec::new()) }), move |_| {
            make()
        })
    }

    /// The value that the source has now, or else the last good one.
    pub async fn current(&self) -> Result<Arc<T>, Failure> {
        let read = self.source.read().await;
        let mut state = self.state.lock();
        if let Some(good) =
            state.good.as_ref().filter(|_| state.seen.as_ref() == read.as_ref().ok())
        {
            return Ok(good.clone());
        }
        let parsed = match &read {
            Ok(bytes) => (self.parse)(bytes),
            Err(error) => Err((causes(error), "check its name and its permissions")),
        };
        state.seen = read.ok();
        match (parsed, &state.good) {
            (Ok(value), previous) => {
                if previous.is_some() {
                    let name = self.source.name();
                    tracing::info!("{} {name} has changed, and is in use", self.what);
                }
                state.digest =
                    state.seen.as_ref().map(|bytes| format!("{:x}", Sha256::digest(bytes)));
                Ok(state.good.insert(Arc::new(value)).clone())
            }
            (Err(diagnostic), Some(good)) => {
                tracing::error!("keeping the last good one: {}", self.failure(diagnostic));
                Ok(good.clone())
            }
            (Err(diagnostic), None) => {
                // Do not let the source cache bad content, or a correction would go unnoticed.
                self.source.invalidate();
                Err(self.failure(diagnostic))
            }
        }
    }

    /// The source's name, and the SHA-256 of its last good content.
    pub(crate) fn in_use(&self) -> Option<(String, String)> {
        Some((self.source.name(), self.state.lock().digest.clone()?))
    }

    pub fn invalidate(&self) {
        self.source.invalidate();
    }

    pub(crate) async fn refresh(&self) {
        self.source.refresh().await;
    }

    /// Turns a problem with this document into a failure that names it.
    pub(crate) fn failure(&self, (cause, remedy): Diagnostic) -> Failure {
        let cause = format!("{} {}: {cause}", self.what, self.source.name());
        Failure::transient(Step::Load, cause, remedy).retried(Retry::ReloadCredentials)
    }
}
