//! The config file and its rules
