//! Reads machines over the Talos API
