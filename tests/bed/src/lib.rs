//! A real Kubernetes control plane and the real binaries, on loopback, for the tests and the demo.
//!
//! Start a [`Cluster`], give a [`Product`] the kubeconfig of an [`Account`], and register a Node
//! as its [`Kubelet`] would. Every program runs as a [`Process`], which cannot outlive this one.

mod account;
mod api;
mod audit;
mod binaries;
mod cases;
mod cluster;
mod crd;
mod event_source;
mod forward_proxy;
mod gpg;
mod kubelet;
mod lambda;
mod listener;
mod moto;
mod node;
mod page;
mod pki;
mod ports;
mod process;
mod product;
pub mod programs;
mod proxy;
mod recorder;
mod recordings;
mod registry;
mod scratch;
mod server;
mod wait;
mod watch;
mod wire;

pub use account::{Account, CLAIM_NAMESPACE};
pub use api::{Api, CSRS, loopback_client};
pub use audit::{Request, Webhook, batch, created, requested};
pub use binaries::{binary, built_binary};
pub use cases::Case;
pub use cluster::{Cluster, Options};
pub use event_source::EventSourceMapping;
pub use forward_proxy::ForwardProxy;
pub use gpg::ServiceAccountKey;
pub use kubelet::{Kubelet, PROVIDED_IP};
pub use lambda::{Answer, Lambda, function_url_event};
pub use listener::{Hangup, Listener};
pub use moto::Moto;
pub use node::{Node, UNINITIALIZED};
pub use page::{Block, Page};
pub use pki::{Authority, KeyPair};
pub use ports::free_address;
pub use process::{Output, Process, memory};
pub use product::Product;
pub use proxy::{ApiProxy, Backend};
pub use recorder::Recorder;
pub use recordings::{EndpointRecording, NodeFields, Recording};
pub use registry::Registry;
pub use scratch::Scratch;
pub use server::{Reply, Server};
pub use wait::{eventually, eventually_within, unique};
pub use watch::{Version, Watch};
pub use wire::Wire;
