//! The methods of [`Api`](crate::Api), by resource.

pub(crate) mod access;
pub(crate) mod csrs;
pub(crate) mod events;
pub(crate) mod leases;
pub(crate) mod nodes;
pub(crate) mod workloads;
