//! `--controllers`. As in Kubernetes, repeated flags add up, so all values are parsed together.

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, Error, FromArgMatches};
use reconciler_model::Controllers;

const FLAG: &str = "controllers";

/// The `--controllers` flag.
#[derive(Clone, Debug)]
pub struct ControllersFlag(pub(super) Controllers);

impl ControllersFlag {
    /// The enabled controllers. Logs a warning for each name that is accepted but ignored.
    pub fn get(&self) -> Controllers {
        for name in &self.0.ignored {
            tracing::warn!("the controller {name} does nothing: it is not implemented for Talos");
        }
        self.0.clone()
    }
}

impl Args for ControllersFlag {
    fn augment_args(command: Command) -> Command {
        let help = "The controllers to run, separated by commas: cloud-node, node-csr-approval, \
                    node-ipam-controller, cloud-node-lifecycle. `*` means cloud-node, and `-NAME` \
                    disables a controller";
        let flag =
            Arg::new(FLAG).long(FLAG).value_name("LIST").help(help).default_value("cloud-node");
        command.arg(flag.action(ArgAction::Append).allow_hyphen_values(true))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for ControllersFlag {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let lists: Vec<_> =
            matches.get_many::<String>(FLAG).into_iter().flatten().cloned().collect();
        let refusal =
            |problem| Error::raw(ErrorKind::ValueValidation, format!("--{FLAG}: {problem}\n"));
        lists.join(",").parse().map(Self).map_err(refusal)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use reconciler_model::Controller;

    use super::*;

    #[test]
    fn repeats_add_up() {
        let line = [
            "x",
            "--controllers=*,nodeipam",
            "--controllers=node-csr-approval",
            "--controllers",
            "-nodeipam",
        ];
        let matches = ControllersFlag::augment_args(Command::new("x").args_override_self(true))
            .get_matches_from(line);
        let on = ControllersFlag::from_arg_matches(&matches).unwrap().get();
        assert!(on.iter().eq([Controller::CloudNode, Controller::CsrApproval]));
    }
}
