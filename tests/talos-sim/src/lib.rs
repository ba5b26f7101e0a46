//! A simulated Talos API: a real gRPC server with mutual TLS
