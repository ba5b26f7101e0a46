//! Where a config, credentials or tokens are kept.

use std::error::Error;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;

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
