//! Where a config, credentials or tokens are kept.

use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::OnceCell;

/// Far above any real file, and low enough that a wrong path cannot exhaust memory.
const MAX_BYTES: u64 = 4 << 20;

pub type Content = Result<Vec<u8>, String>;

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
        let read = || {
            let mut bytes = Vec::new();
            std::fs::File::open(&self.0)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
            if bytes.len() as u64 > MAX_BYTES {
                return Err(std::io::Error::other(
                    "it is larger than 4 MiB; the limit for a config is 1 MiB",
                ));
            }
            Ok(bytes)
        };
        std::future::ready(read().map_err(|error| error.to_string())).boxed()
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
