//! Records which flags the user set. The values cannot show this, because a user may give a flag
//! its default value.

use std::collections::BTreeSet;

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, Error, FromArgMatches};

/// The flags that the user set. Flatten this before the flags that it tracks, because parsing a
/// flag removes it from clap's matches.
#[derive(Clone, Debug)]
pub(crate) struct Given(BTreeSet<String>);

impl Given {
    /// Returns `own` if the user set the flag with this field name, or its variable. Otherwise
    /// returns `other`.
    pub(crate) fn pick<T>(&self, field: &str, own: T, other: T) -> T {
        if self.0.contains(field) { own } else { other }
    }
}

impl Args for Given {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        command
    }
}

impl FromArgMatches for Given {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let is_given = |id: &String| matches.value_source(id) != Some(ValueSource::DefaultValue);
        Ok(Self(matches.ids().map(ToString::to_string).filter(is_given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
