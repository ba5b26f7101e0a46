//! The config, with the digest of the version that is in use.

use std::sync::Arc;

use parking_lot::Mutex;
use reconciler_config::Config;
use sha2::{Digest, Sha256};

use super::{Reloading, Source};

pub(super) struct ConfigInput {
    pub(super) config: Reloading<Config>,
    name: String,
    in_use: Arc<Mutex<Option<InUse>>>,
}

struct InUse {
    sha256: String,
    is_given: bool,
}

impl ConfigInput {
    pub(super) fn new(source: Box<dyn Source>) -> Self {
        let name = source.name();
        let in_use = Arc::<Mutex<Option<InUse>>>::default();
        let config = Reloading::new("config", source, {
            let name = name.clone();
            let in_use = in_use.clone();
            move |bytes| {
                let config = Config::parse(bytes)
                    .map_err(|error| (error.to_string(), "correct the file"))?;
                let mut in_use = in_use.lock();
                // `>` empties a file before it writes, and a Node released then would lack its taints.
                if !config.is_given && in_use.as_ref().is_some_and(|last| last.is_given) {
                    let remedy = "to have no rules, write `transformations: []`";
                    return Err(("it has become empty".to_owned(), remedy));
                }
                for warning in &config.warnings {
                    tracing::warn!("config {name}: {warning}");
                }
                let sha256 = format!("{:x}", Sha256::digest(bytes));
                *in_use = Some(InUse { sha256, is_given: config.is_given });
                Ok(config)
            }
        });
        Self { config, name, in_use }
    }

    /// The source's name, and the SHA-256 of its last valid content. `None` if it was never valid.
    pub(super) fn in_use(&self) -> Option<(String, String)> {
        Some((self.name.clone(), self.in_use.lock().as_ref()?.sha256.clone()))
    }
}
