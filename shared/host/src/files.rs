//! Files as sources of a config, credentials or tokens.

use std::future::ready;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use futures::FutureExt;
use futures::future::BoxFuture;
use reconciler_core::{Content, Source, SourceError};

/// Far above any real file, and low enough that a wrong path cannot exhaust memory.
const MAX_BYTES: u64 = 4 << 20;

/// A file that is read again each time. A pipe, such as `<(sops -d FILE)`, can be read only once, so
/// its content is kept.
#[derive(Clone)]
pub struct File {
    path: PathBuf,
    piped: Option<Arc<OnceLock<Content>>>,
}

impl File {
    pub fn new(path: PathBuf) -> Self {
        Self { piped: is_pipe(&path).then(Arc::default), path }
    }

    pub fn boxed(path: PathBuf) -> Box<dyn Source> {
        Box::new(Self::new(path))
    }
}

impl Source for File {
    fn name(&self) -> String {
        self.path.display().to_string()
    }

    fn read(&self) -> BoxFuture<'_, Content> {
        let read = || read(&self.path);
        ready(self.piped.as_ref().map_or_else(read, |kept| kept.get_or_init(read).clone())).boxed()
    }
}

/// Several files that change as one. The content is only good for noticing a change.
pub struct Files(pub Vec<PathBuf>);

impl Source for Files {
    fn name(&self) -> String {
        Vec::from_iter(self.0.iter().map(|path| path.display().to_string())).join(", ")
    }

    fn read(&self) -> BoxFuture<'_, Content> {
        let contents: Result<Vec<_>, _> = self.0.iter().map(|path| read(path)).collect();
        ready(contents.map(|contents| contents.concat())).boxed()
    }
}

/// A terminal or a socket behind `/dev/stdin` counts too.
pub(crate) fn is_pipe(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
}

/// It blocks, because a small local file is read faster than a thread is woken to do it.
fn read(path: &Path) -> Content {
    let mut bytes = Vec::new();
    let file = std::fs::File::open(path).map_err(SourceError::new)?;
    file.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(SourceError::new)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(SourceError::new("it is larger than 4 MiB; the limit for a config is 1 MiB"));
    }
    Ok(bytes)
}
