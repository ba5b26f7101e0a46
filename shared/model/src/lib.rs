//! Nodes, machines, failures and reports, as plain data
