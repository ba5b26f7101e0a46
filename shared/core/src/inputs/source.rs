//! Where a config, credentials or tokens are kept.

use std::error::Error;
use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::OnceCell;

/// Far above any real file, and low enough that a wrong path cannot exhaust memory.
const MAX_BYTES: u64 = 4 << 20;

pub type Content = Result<Vec<u8>, SourceError>;

/// Why a [`Source`] cannot be read. Sources cache it, so it can be cloned.
#[derive(Clone, Debug, thiserror::Error)]
pub enum SourceError {
    #[error("it is larger than 4 MiB; the limit for a config is 1 MiB")]
    TooLarge,
    #[error("it holds the key itself, and must name a file or a secret")]
    NameIsKey,
    #[error("it has not been fetched yet")]
    NotFetched,
    #[error(transparent)]
    Read(Arc<dyn Error + Send + Sync>),
}

impl SourceError {
    pub fn read(error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::Read(error.into().into())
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

/// A file on the local disk.
#[derive(Clone, Debug)]
pub struct File(pub PathBuf);

impl Source for File {
    fn name(&self) -> String {
        self.0.display().to_string()
    }

    fn read(&self) -> BoxFuture<'_, Content> {
        // A small local file is read faster than a thread is woken to do it.
        let mut bytes = Vec::new();
        let read = std::fs::File::open(&self.0)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
        let content = match read {
            Ok(length) if length as u64 > MAX_BYTES => Err(SourceError::TooLarge),
            Ok(_) => Ok(bytes),
            Err(error) => Err(SourceError::read(error)),
        };
        std::future::ready(content).boxed()
    }
}

/// A file that is read once and then kept, as a pipe such as `<(sops -d FILE)` must be.
#[derive(Clone)]
pub struct ReadOnce(File, Arc<OnceCell<Content>>);

impl ReadOnce {
    pub fn new(path: PathBuf) -> Self {
        Self(File(path), Arc::default())
    }
}

impl Source for ReadOnce {
    fn name(&self) -> String {
        self.0.name()
    }

    fn read(&self) -> BoxFuture<'_, Content> {
        self.1.get_or_init(|| self.0.read()).map(Clone::clone).boxed()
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

/// Several files that change as one. The content is only good for noticing a change.
impl Source for Vec<File> {
    fn name(&self) -> String {
        self.iter().map(File::name).collect::<Vec<_>>().join(", ")
    }

    fn read(&self) -> BoxFuture<'_, Content> {
        let all = futures::future::try_join_all(self.iter().map(File::read));
        all.map(|contents| Ok(contents?.concat())).boxed()
    }
}
