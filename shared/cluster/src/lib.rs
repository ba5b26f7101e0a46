//! Reads and patches Kubernetes objects
