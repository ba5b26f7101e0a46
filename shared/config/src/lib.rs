//! The config file: upstream's `ccm-config.yaml`, with our own settings under `reconciler`.
//!
//! [`Config::parse`] reads, checks and compiles all of it, so that a mistake stops a command before
//! any write. What is left for each Node is to try the [`Rule`]s on its [`Facts`].

mod facts;
mod file;
mod label_selector;
mod outputs;
mod pattern;
mod problem;
mod rule;
mod selector;
mod settings;
mod shape;
mod template;
#[cfg(test)]
mod tests;
mod values;

use reconciler_model::Needs;

use crate::file::Form;

pub use facts::Facts;
pub use file::schema;
pub use outputs::{Output, OutputTarget, Override, Rendered};
pub use problem::{ConfigError, Problem};
pub use rule::Rule;
pub use selector::{Expression, Term};
pub use settings::{Enforce, ExternalIp, Global, Identity, LabelValue, Settings, Version};
pub use template::EmptyFacts;

/// The former name of [`OutputTarget`].
#[deprecated(note = "renamed to OutputTarget")]
pub type Target = OutputTarget;

/// A checked config. The default is what an empty file gives.
#[derive(Debug, Default)]
pub struct Config {
    /// Upstream's settings.
    pub global: Global,
    /// Upstream's `transformations`, in order.
    pub rules: Vec<Rule>,
    /// Our own settings.
    pub reconciler: Settings,
    /// What is odd in the file without being wrong.
    pub warnings: Vec<Problem>,
}

impl Config {
    /// Reads a config from the bytes of its file.
    pub fn parse(bytes: &[u8]) -> Result<Self, ConfigError> {
        file::parse(bytes, Form::Config)
    }

    /// Reads the config that the chart makes of a Helm values file. Lines are those of that file,
    /// except within `configFile`.
    pub fn parse_values(bytes: &[u8]) -> Result<Self, ConfigError> {
        file::parse(bytes, Form::Values)
    }

    /// The facts that planning with this config depends on.
    pub fn needs(&self) -> Needs {
        let identity = self.reconciler.identity;
        Needs {
            nodename: identity != Identity::None,
            system: identity == Identity::NameOrUuid || !self.rules.is_empty(),
            ..Needs::default()
        }
    }
}
