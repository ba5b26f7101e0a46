//! Joins hints, reads, plans and patches
