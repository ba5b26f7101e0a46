//! Which flags were given, which their values cannot tell if they equal the defaults.

use std::collections::BTreeSet;

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, Error, FromArgMatches};

/// Flatten it before the flags that it is asked about: parsing those takes them out of the matches.
#[derive(Clone, Debug)]
pub(crate) struct Given(BTreeSet<String>);

impl Given {
    /// `own` if the flag with this field name was given, as a flag or a variable, else `other`.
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
