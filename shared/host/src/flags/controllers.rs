//! The flags that enable and configure the controllers. Flags that upstream has keep their names.

use std::str::FromStr;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, Error, FromArgMatches, value_parser};
use ipnet::IpNet;
use reconciler_core::{CsrVerify, Settings};
use reconciler_model::names::quoted;
use reconciler_model::{Controller, Controllers, DeletionReason, DeletionReasons};
use reconciler_plan::ipam::{self, Allocator};
use strum::VariantNames;

use crate::args::label;

// A flag that is not given must leave an installation's setting in place, so clap fills in no
// default for those. A test compares their help with `Settings::default`.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Controllers")]
pub(crate) struct ControllerFlags {
    #[command(flatten)]
    pub(super) controllers: ControllersFlag,

    /// The maximum number of concurrent writes to Kubernetes
    #[arg(long, value_name = "N", default_value_t = Settings::default().concurrency, value_parser = value_parser!(u16).range(1..=1024))]
    concurrency: u16,

    /// How to verify the names in a certificate request: `talos` asks the machine, and `node`
    /// trusts the Node object [default: talos]
    #[arg(long, value_name = "MODE", value_parser = one_of::<CsrVerify>())]
    csr_verify: Option<CsrVerify>,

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
    /// the IPv6 CIDR from each machine's own public subnet [default: RangeAllocator]
    #[arg(long, value_name = "TYPE", value_parser = one_of::<Allocator>())]
    cidr_allocator_type: Option<Allocator>,

    #[command(flatten)]
    claims: ClaimsFlag,

    #[arg(long, value_name = "LIST", help = deletion_reasons_help())]
    node_deletion_reasons: Option<DeletionReasons>,

    /// How many Nodes cloud-node-lifecycle may delete from the cluster in any five minutes [default: 5]
    #[arg(long, value_name = "N")]
    max_node_deletions: Option<u32>,
}

#[derive(Args, Clone, Debug)]
pub struct ClaimsFlag {
    /// The namespace of the Leases that reserve pod CIDRs. Every instance must use the same one
    /// [default: talos-reconciler]
    #[arg(long, value_name = "NAME", value_parser = label)]
    pub claim_namespace: Option<String>,
}

/// Parsed from one comma-separated value, so that repeating the flag replaces the list.
type Ranges = Vec<IpNet>;

impl ControllerFlags {
    /// `base`, with each setting replaced for which a flag is given.
    pub(super) fn over(&self, base: Settings) -> Settings {
        let flags = self.clone();
        let mut controllers = flags.controllers.0;
        // Upstream also requires both. With only one, kube-controller-manager may still be
        // allocating.
        if let Some(controllers) = controllers.as_mut().filter(|_| !flags.allocate_node_cidrs) {
            controllers.remove(Controller::Ipam);
        }
        // `--node-cidr-mask-size` cannot be combined with the sizes for each family.
        let size = flags.node_cidr_mask_size;
        let size_ipv4 = flags.node_cidr_mask_size_ipv4;
        let size_ipv6 = flags.node_cidr_mask_size_ipv6;
        Settings {
            controllers: controllers.unwrap_or(base.controllers),
            concurrency: flags.concurrency,
            csr_verify: flags.csr_verify.unwrap_or(base.csr_verify),
            ipam: ipam::Settings {
                allocator: flags.cidr_allocator_type.unwrap_or(base.ipam.allocator),
                pods: flags.cluster_cidr.unwrap_or(base.ipam.pods),
                services: flags.service_cluster_ip_range.unwrap_or(base.ipam.services),
                size: size.or(base.ipam.size.filter(|_| size_ipv4.or(size_ipv6).is_none())),
                size_ipv4: size_ipv4.or(base.ipam.size_ipv4.filter(|_| size.is_none())),
                size_ipv6: size_ipv6.or(base.ipam.size_ipv6.filter(|_| size.is_none())),
                namespace: flags.claims.claim_namespace.unwrap_or(base.ipam.namespace),
            },
            max_node_deletions: flags.max_node_deletions.unwrap_or(base.max_node_deletions),
            node_deletion_reasons: flags
                .node_deletion_reasons
                .unwrap_or(base.node_deletion_reasons),
            ..base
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
        let reasons = self.node_deletion_reasons.clone().unwrap_or_default();
        if reasons != DeletionReasons::default() && !settings.runs(Controller::Lifecycle) {
            tracing::warn!(
                "--node-deletion-reasons does nothing without cloud-node-lifecycle in --controllers"
            );
        }
    }
}

fn deletion_reasons_help() -> String {
    let mut names = Vec::from_iter(DeletionReason::ALL.iter().map(|reason| reason.name()));
    let last = names.pop().unwrap_or_default();
    let others = names.join(", ");
    let default = DeletionReasons::default();
    format!(
        "Why cloud-node-lifecycle may delete a Node: any of {others} and {last}, or none [default: {default}]"
    )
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
pub struct ControllersFlag(Option<Controllers>);

impl ControllersFlag {
    /// The enabled controllers. Logs a warning for each name that is accepted but ignored.
    pub fn get(&self) -> Controllers {
        let controllers = self.0.clone().unwrap_or_default();
        for name in &controllers.ignored {
            tracing::warn!("the controller {name} does nothing: it is not implemented for Talos");
        }
        controllers
    }
}

impl Args for ControllersFlag {
    fn augment_args(command: Command) -> Command {
        let help = format!(
            "The controllers to run, separated by commas: {}. `*` means cloud-node, and `-NAME` \
             disables a controller [default: cloud-node]",
            Controller::names()
        );
        let flag = Arg::new("controllers").long("controllers").value_name("LIST").help(help);
        command.arg(flag.allow_hyphen_values(true).action(ArgAction::Append))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for ControllersFlag {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let lists = matches.get_many::<String>("controllers");
        let refusal =
            |problem| Error::raw(ErrorKind::ValueValidation, format!("--controllers: {problem}\n"));
        let list = lists.map(|lists| Vec::from_iter(lists.cloned()).join(","));
        list.map(|list| list.parse()).transpose().map(Self).map_err(refusal)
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
    fn each_default_in_the_help_is_the_real_one() {
        let defaults = Settings::default();
        let mut by_flag = serde_json::json!(defaults);
        by_flag["controllers"] = defaults.controllers.to_string().into();
        let command = ControllerFlags::augment_args(Command::new("x"));
        for (name, value) in by_flag.as_object().unwrap() {
            let flag = command.get_arguments().find(|flag| flag.get_long() == Some(name)).unwrap();
            let shown = format!("[default: {}]", value.to_string().trim_matches('"'));
            let comes_from_talos = value.is_null() || value.is_array();
            assert!(
                comes_from_talos || flag.get_help().unwrap().to_string().ends_with(&shown),
                "{name}"
            );
        }
    }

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
