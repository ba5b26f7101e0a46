//! The flags that enable and configure the controllers. Flags that upstream has keep their names.

use std::collections::BTreeSet;
use std::str::FromStr;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, Error, FromArgMatches, value_parser};
use ipnet::IpNet;
use reconciler_core::{CsrVerify, Settings};
use reconciler_model::names::quoted;
use reconciler_model::{Controller, Controllers, DeletionReason, DeletionReasons};
use reconciler_plan::ipam::{self, Allocator};
use strum::VariantNames;

use crate::args::label;

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Controllers")]
pub(crate) struct ControllerFlags {
    #[command(flatten)]
    given: Given,

    #[command(flatten)]
    pub(super) controllers: ControllersFlag,

    /// The maximum number of concurrent writes to Kubernetes
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = value_parser!(u16).range(1..=1024))]
    concurrency: u16,

    /// How to verify the names in a certificate request: `talos` asks the machine, and `node`
    /// trusts the Node object
    #[arg(long, value_name = "MODE", default_value = "talos",
        value_parser = one_of::<CsrVerify>())]
    csr_verify: CsrVerify,

    /// Allocate pod CIDRs to Nodes. Also needs node-ipam-controller in --controllers
    #[arg(long)]
    allocate_node_cidrs: bool,

    /// The cluster's pod CIDRs, one for each IP family [default: read from Talos]
    #[arg(long, value_name = "CIDRS", value_parser = ranges)]
    cluster_cidr: Option<Ranges>,

    /// The cluster's Service CIDRs, which are never allocated to a Node [default: read from Talos]
    #[arg(long, value_name = "CIDRS", value_parser = ranges)]
    service_cluster_ip_range: Option<Ranges>,

    /// The prefix length of each Node's pod CIDR, in a single-stack cluster
    #[arg(long, value_name = "BITS", value_parser = value_parser!(u8).range(1..=128))]
    node_cidr_mask_size: Option<u8>,

    /// The prefix length of each Node's IPv4 pod CIDR [default: 24]
    #[arg(long, value_name = "BITS", value_parser = value_parser!(u8).range(1..=32))]
    node_cidr_mask_size_ipv4: Option<u8>,

    /// The prefix length of each Node's IPv6 pod CIDR [default: 80]
    #[arg(long, value_name = "BITS", value_parser = value_parser!(u8).range(1..=128))]
    node_cidr_mask_size_ipv6: Option<u8>,

    /// Where pod CIDRs come from. RangeAllocator divides the cluster's CIDRs. CloudAllocator takes
    /// the IPv6 CIDR from each machine's own public subnet
    #[arg(long, value_name = "TYPE", default_value = "RangeAllocator",
        value_parser = one_of::<Allocator>())]
    cidr_allocator_type: Allocator,

    #[command(flatten)]
    claims: ClaimsFlag,

    #[arg(long, value_name = "LIST", default_value_t, help = deletion_reasons_help())]
    node_deletion_reasons: DeletionReasons,

    /// How many Nodes cloud-node-lifecycle may delete from the cluster in any five minutes
    #[arg(long, value_name = "N", default_value_t = 5)]
    max_node_deletions: u32,
}

#[derive(Args, Clone, Debug)]
pub struct ClaimsFlag {
    /// The namespace of the Leases that reserve pod CIDRs. Every instance must use the same one
    #[arg(long, value_name = "NAME", default_value = "talos-reconciler", value_parser = label)]
    pub claim_namespace: String,
}

/// Parsed from one comma-separated value, so that repeating the flag replaces the list.
type Ranges = Vec<IpNet>;

impl ControllerFlags {
    pub(super) fn settings(&self, installed: Option<Settings>) -> Settings {
        let own = self.own_settings();
        let Some(installed) = installed else { return own };
        let given = &self.given;
        let ours = own.ipam;
        let theirs = installed.ipam;
        // `--node-cidr-mask-size` cannot be combined with the sizes for each family.
        let gave_one_size = ours.size.is_some();
        let gave_family_size = ours.size_ipv4.or(ours.size_ipv6).is_some();
        Settings {
            controllers: given.pick("controllers", own.controllers, installed.controllers),
            csr_verify: given.pick("csr_verify", own.csr_verify, installed.csr_verify),
            ipam: ipam::Settings {
                allocator: given.pick("cidr_allocator_type", ours.allocator, theirs.allocator),
                pods: given.pick("cluster_cidr", ours.pods, theirs.pods),
                services: given.pick("service_cluster_ip_range", ours.services, theirs.services),
                size: ours.size.or(theirs.size.filter(|_| !gave_family_size)),
                size_ipv4: ours.size_ipv4.or(theirs.size_ipv4.filter(|_| !gave_one_size)),
                size_ipv6: ours.size_ipv6.or(theirs.size_ipv6.filter(|_| !gave_one_size)),
                namespace: given.pick("claim_namespace", ours.namespace, theirs.namespace),
            },
            max_node_deletions: given.pick(
                "max_node_deletions",
                own.max_node_deletions,
                installed.max_node_deletions,
            ),
            node_deletion_reasons: given.pick(
                "node_deletion_reasons",
                own.node_deletion_reasons,
                installed.node_deletion_reasons,
            ),
            ..own
        }
    }

    pub(super) fn warn_of_unused(&self, settings: &Settings) {
        if self.controllers.get().has(Controller::Ipam) && !self.allocate_node_cidrs {
            tracing::warn!("node-ipam-controller does nothing without --allocate-node-cidrs");
        }
        if self.allocate_node_cidrs && !settings.runs(Controller::Ipam) {
            tracing::warn!(
                "--allocate-node-cidrs does nothing without node-ipam-controller in --controllers"
            );
        }
        if !self.node_deletion_reasons.is_default() && !settings.runs(Controller::Lifecycle) {
            tracing::warn!(
                "--node-deletion-reasons does nothing without cloud-node-lifecycle in --controllers"
            );
        }
    }

    fn own_settings(&self) -> Settings {
        let mut controllers = self.controllers.0.clone();
        // Upstream also requires both. With only one, kube-controller-manager may still be
        // allocating.
        if !self.allocate_node_cidrs {
            controllers.remove(Controller::Ipam);
        }
        Settings {
            controllers,
            concurrency: self.concurrency.into(),
            csr_verify: self.csr_verify,
            ipam: ipam::Settings {
                allocator: self.cidr_allocator_type,
                pods: self.cluster_cidr.clone().unwrap_or_default(),
                services: self.service_cluster_ip_range.clone().unwrap_or_default(),
                size: self.node_cidr_mask_size,
                size_ipv4: self.node_cidr_mask_size_ipv4,
                size_ipv6: self.node_cidr_mask_size_ipv6,
                namespace: self.claims.claim_namespace.clone(),
            },
            max_node_deletions: self.max_node_deletions,
            node_deletion_reasons: self.node_deletion_reasons.clone(),
            ..Settings::default()
        }
    }
}

fn deletion_reasons_help() -> String {
    let mut names = Vec::from_iter(DeletionReason::ALL.iter().map(|reason| reason.name()));
    let last = names.pop().unwrap_or_default();
    let others = names.join(", ");
    format!("Why cloud-node-lifecycle may delete a Node: any of {others} and {last}, or none")
}

fn one_of<T>() -> impl TypedValueParser<Value = T>
where
    T: VariantNames + FromStr<Err = strum::ParseError> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(T::VARIANTS).try_map(|name| name.parse())
}

#[derive(Debug, thiserror::Error)]
#[error("{} is not a range such as 10.244.0.0/16", quoted(.0))]
struct InvalidRange(String);

fn ranges(list: &str) -> Result<Ranges, InvalidRange> {
    let range = |text: &str| text.parse().map_err(|_| InvalidRange(text.into()));
    list.split(',').map(str::trim).filter(|text| !text.is_empty()).map(range).collect()
}

/// As in Kubernetes, repeats of `--controllers` add up, so all its values are parsed together.
#[derive(Clone, Debug)]
pub struct ControllersFlag(Controllers);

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
        let help = format!(
            "The controllers to run, separated by commas: {}. `*` means cloud-node, and `-NAME` \
             disables a controller",
            Controller::names()
        );
        let flag = Arg::new("controllers").long("controllers").value_name("LIST").help(help);
        let flag = flag.default_value("cloud-node").allow_hyphen_values(true);
        command.arg(flag.action(ArgAction::Append))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for ControllersFlag {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let lists = matches.get_many::<String>("controllers").into_iter().flatten();
        let refusal =
            |problem| Error::raw(ErrorKind::ValueValidation, format!("--controllers: {problem}\n"));
        Vec::from_iter(lists.cloned()).join(",").parse().map(Self).map_err(refusal)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

/// The flags that the user set. The values cannot show this, because a user may give a flag its
/// default value. Flatten this before the flags that it tracks, because parsing a flag removes it
/// from clap's matches.
#[derive(Clone, Debug)]
struct Given(BTreeSet<String>);

impl Given {
    /// Returns `own` if the user set the flag with this field name, or its variable. Otherwise
    /// returns `other`.
    fn pick<T>(&self, field: &str, own: T, other: T) -> T {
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

#[cfg(test)]
mod tests {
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
