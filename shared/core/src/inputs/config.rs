//! The config, with the digest of the version that is in use.

use std::sync::Arc;

use parking_lot::Mutex;
use reconciler_config::Config;
use sha2::{Digest, Sha256};

use crate::inputs::{Reloading, Source};

pub(crate) struct ConfigInput {
    pub(crate) live: Reloading<Config>,
    name: String,
    sha256: Arc<Mutex<Option<String>>>,
}

impl ConfigInput {
    pub(crate) fn new(source: Box<dyn Source>) -> Self {
        let (name, sha256) = (source.name(), Arc::<Mutex<_>>::default());
        let live = Reloading::new("config", source, {
            let (name, sha256) = (name.clone(), sha256.clone());
            move |bytes| {
                let config = Config::parse(bytes)
                    .map_err(|error| (error.to_string(), "correct the file"))?;
                for warning in &config.warnings {
                    tracing::warn!("config {name}: {warning}");
                }
                *sha256.lock() = Some(format!("{:x}", Sha256::digest(bytes)));
                Ok(config)
            }
        });
        Self { live, name, sha256 }
    }

    /// The source's name, and the SHA-256 of its last valid content. `None` if it was never valid.
    pub(crate) fn in_use(&self) -> Option<(String, String)> {
        Some((self.name.clone(), self.sha256.lock().clone()?))
    }
}
