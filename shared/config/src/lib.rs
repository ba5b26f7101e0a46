//! The config file: upstream's `ccm-config.yaml`, with our own settings under `reconciler`.
//!
//! [`Config::parse`] checks and compiles the whole file, so that a mistake stops a command before
//! any write. For each Node, it only remains to apply the [`Rule`]s to its [`Facts`].

mod label_selector;
mod pattern;
mod read;
mod rule;
mod semver;
mod settings;
mod template;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use reconciler_model::{Needs, OptionalFact};

use crate::read::file::Form;

pub use read::file::schema;
pub use read::problem::{ConfigError, Problem};
pub use rule::Rule;
pub use rule::facts::Facts;
pub use rule::outputs::{Output, OutputTarget, Override, Rendered};
pub use rule::selector::{Expression, Term};
pub use settings::{Enforce, ExternalIp, Global, Identity, LabelValue, Settings, Version};
pub use template::EmptyFacts;

/// The former name of [`OutputTarget`].
#[deprecated(note = "renamed to OutputTarget")]
pub type Target = OutputTarget;

/// A checked config. The default is what an empty file gives.
#[derive(Debug, Default)]
pub struct Config {
    /// False without a file, and for a file with no YAML content. Only a config that is given
    /// removes what rules once set.
    pub is_given: bool,
    /// Upstream's settings.
    pub global: Global,
    /// Upstream's `transformations`, in order.
    pub rules: Vec<Rule>,
    /// Our own settings.
    pub reconciler: Settings,
    /// The problems that do not stop the file from loading.
    pub warnings: Vec<Problem>,
}

impl Config {
    /// Reads a config from the bytes of its file.
    pub fn parse(bytes: &[u8]) -> Result<Self, ConfigError> {
        read::file::parse(bytes, Form::Config)
    }

    /// Reads the config that the chart makes of a Helm values file. Lines are those of that file,
    /// except within `configFile`.
    pub fn parse_values(bytes: &[u8]) -> Result<Self, ConfigError> {
        read::file::parse(bytes, Form::Values)
    }

    /// The optional facts that the rules name.
    pub fn optional_facts(&self) -> BTreeSet<OptionalFact> {
        self.rules.iter().flat_map(Rule::optional_facts).collect()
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
