//! What a Node gets: its fields, its rules, and who owns what.

pub mod cases;
pub mod conflicts;
pub mod facts;
pub mod failover;
pub mod identity;
pub mod installations;
pub mod no_rules;
pub mod optional_facts;
pub mod other_cluster;
pub mod ownership;
pub mod recipes;
pub mod recordings;
pub mod release;
pub mod rules;
pub mod scheduler;
pub mod settings;
pub mod sweep;
pub mod taints;
pub mod talos_labels;
pub mod unique_ids;
