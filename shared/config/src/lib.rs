//! The config file: upstream's `ccm-config.yaml`, with our own settings under `reconciler`.
//!
//! [`Config::parse`] checks and compiles the whole file. Whatever would be ignored, or can be
//! proved pointless, is an error, so that a mistake stops a command before any write. For each
//! Node, it only remains to apply the [`Rule`]s to its [`Facts`].

mod pattern;
mod read;
mod rule;
mod semver;
mod settings;
mod template;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use reconciler_model::OptionalFact;

pub use read::file::schema;
pub use read::problem::{ConfigError, Problem};
pub use rule::facts::Facts;
pub use rule::outputs::{Output, OutputTarget, Override, Rendered};
pub use rule::selector::{Expression, Term};
pub use rule::{Rule, RuleError};
pub use settings::{Enforce, ExternalIp, Global, Identity, Settings};
pub use template::EmptyFacts;

/// A checked config. The default is what an empty file gives.
#[derive(Debug, Default)]
pub struct Config {
    /// False without a file, and for a file with no YAML content. Only a config that is given
    /// removes what rules once set.
    pub is_given: bool,
    pub global: Global,
    /// Upstream's `transformations`, in order.
    pub rules: Vec<Rule>,
    pub reconciler: Settings,
    pub warnings: Vec<Problem>,
}

impl Config {
    pub fn parse(bytes: &[u8]) -> Result<Self, ConfigError> {
        read::file::parse(bytes, read::file::config)
    }

    /// Reads the config that the chart makes of a Helm values file. Lines are those of that file,
    /// except within `configFile`.
    pub fn parse_values(bytes: &[u8]) -> Result<Self, ConfigError> {
        read::file::parse(bytes, read::values::config)
    }

    /// The optional facts that the rules name.
    pub fn optional_facts(&self) -> BTreeSet<OptionalFact> {
        let is_used = |fact: &OptionalFact| self.rules.iter().any(|rule| rule.uses(*fact));
        OptionalFact::ALL.iter().copied().filter(is_used).collect()
    }
}
