//! The config file: upstream's `ccm-config.yaml`, with our own settings under `reconciler`.
//!
//! [`Config::parse`] reads and checks all of it, so that a mistake stops a command before any write.

mod settings;

use reconciler_model::Needs;
use serde::Deserialize;
use serde::de::IgnoredAny;

pub use settings::{ExternalIp, Global, Identity, Settings};

/// A checked config. The default is what an empty file gives.
#[derive(Debug, Default)]
pub struct Config {
    /// Upstream's settings.
    pub global: Global,
    /// Our own.
    pub reconciler: Settings,
    /// What is odd in the file without being wrong.
    pub warnings: Vec<String>,
}

/// Why a config was refused.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    global: Option<Global>,
    reconciler: Option<Settings>,
    transformations: Option<Vec<IgnoredAny>>,
}

impl Config {
    /// Reads a config from the bytes of its file.
    pub fn parse(bytes: &[u8]) -> Result<Self, ConfigError> {
        let options = serde_saphyr::options! { with_snippet: false };
        let file: Option<File> = serde_saphyr::from_slice_with_options(bytes, options)
            .map_err(|error| ConfigError(error.to_string()))?;
        let file = file.unwrap_or_default();
        if file.transformations.is_some_and(|rules| !rules.is_empty()) {
            return Err(ConfigError("transformations are not supported yet".into()));
        }
        Ok(Self {
            global: file.global.unwrap_or_default(),
            reconciler: file.reconciler.unwrap_or_default(),
            warnings: Vec::new(),
        })
    }

    /// The facts that planning with this config depends on.
    pub fn needs(&self) -> Needs {
        let identity = self.reconciler.identity;
        Needs {
            nodename: identity != Identity::None,
            system: identity == Identity::NameOrUuid,
            ..Needs::default()
        }
    }
}
