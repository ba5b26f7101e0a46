//! The facts that are read only when a rule names them.
//!
//! Selectors, templates, `check` and `explain` know a fact only by its name and its [`FactKind`].

use std::collections::BTreeMap;

use strum::{IntoStaticStr, VariantArray};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, VariantArray)]
pub enum OptionalFact {
    /// The version of Talos, such as `v1.12.6`.
    TalosVersion,
    /// `controlplane` or `worker`.
    MachineType,
    /// The version of each system extension, by its name.
    Extensions,
    #[strum(serialize = "PCIDevices")]
    PciDevices,
    /// The machine's labels in Omni.
    OmniLabels,
}

impl OptionalFact {
    pub const ALL: &[Self] = Self::VARIANTS;

    /// The fact's name in templates. Selectors take it in any case.
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn kind(self) -> FactKind {
        match self {
            Self::TalosVersion | Self::MachineType => FactKind::Text,
            Self::Extensions | Self::OmniLabels => FactKind::Map,
            Self::PciDevices => FactKind::List(&[
                "Address",
                "VendorID",
                "ProductID",
                "ClassID",
                "Vendor",
                "Product",
            ]),
        }
    }
}

/// The form of a fact's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FactKind {
    Text,
    Map,
    /// Items that each have these fields. The first field identifies the item.
    List(&'static [&'static str]),
}

/// A fact's value, in the form that its [`FactKind`] declares.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FactValue {
    Text(String),
    Map(BTreeMap<String, String>),
    /// Items, each with the values of its fields in the declared order.
    List(Vec<Vec<String>>),
}

impl FactValue {
    pub fn is_empty(&self) -> bool {
        match self {
            Self::Text(text) => text.is_empty(),
            Self::Map(map) => map.is_empty(),
            Self::List(items) => items.is_empty(),
        }
    }
}

/// The optional facts that were read from one machine.
pub type OptionalFacts = BTreeMap<OptionalFact, FactValue>;
