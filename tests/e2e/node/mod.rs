//! What a Node gets: its fields, its rules, and who owns what.

pub mod cases;
pub mod conflicts;
pub mod facts;
pub mod identity;
pub mod optional_facts;
pub mod ownership;
pub mod recipes;
pub mod recordings;
pub mod release;
pub mod rules;
pub mod scheduler;
pub mod settings;
pub mod sweep;
