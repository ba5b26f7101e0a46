//! The gRPC services: who may call, which machine is meant, and what it answers.

use std::net::Ipv6Addr;
use std::sync::Arc;

use futures::stream::{self, BoxStream, StreamExt};
use talos_proto::cosi::state_server::State;
use talos_proto::cosi::{GetRequest, GetResponse, ListRequest, ListResponse, Metadata, Resource};
use talos_proto::machine::machine_service_server::MachineService;
use talos_proto::machine::{VersionInfo, VersionMessage, VersionRequest, VersionResponse};
use tonic::{Request, Response, Status};
use x509_parser::certificate::X509CertificateParser;
use x509_parser::nom::Parser;

use crate::fleet::{Fault, Fleet, Reached};
use crate::gateway::Gateway;
use crate::omni::Omni;
use crate::resources;

const VERSION: &str = "v1.12.6";
const READING_ROLES: [&str; 3] = ["os:reader", "os:operator", "os:admin"];

/// The kind of machine that an endpoint runs on.
#[derive(Clone, Copy, Debug)]
pub enum Role<'a> {
    /// Forwards to any machine.
    ControlPlane,
    /// The machine with this address. It answers for itself and forwards nothing.
    Worker(&'a str),
}

#[derive(Clone)]
pub(crate) struct Api {
    pub fleet: Arc<Fleet>,
    pub gateway: Option<Arc<Gateway>>,
    worker: Option<Arc<str>>,
}

impl Api {
    pub fn new(fleet: Arc<Fleet>, role: Role<'_>) -> Self {
        let worker = match role {
            Role::ControlPlane => None,
            Role::Worker(address) => Some(address.into()),
        };
        Self { fleet, gateway: None, worker }
    }

    pub fn omni(&self) -> Option<Arc<Omni>> {
        let Gateway::Omni(omni) = self.gateway.as_deref()? else { return None };
        Some(omni.clone())
    }

    /// Takes a call of `method` to its machine. A gateway checks it before, and a machine after.
    async fn route<T>(
        &self,
        request: &Request<T>,
        method: &str,
        node: Option<&str>,
    ) -> Result<Reached, Status> {
        let Some(gateway) = &self.gateway else {
            let reached = self.reach(node).await?;
            return authorize(request, &READING_ROLES).map(|()| reached);
        };
        let address = match **gateway {
            Gateway::Omni(_) => Omni::resolve(&self.fleet, request.metadata(), node)?,
            Gateway::Basic(_) => node.map(Into::into),
        };
        gateway.admit(request.metadata(), method)?;
        self.reach(address.as_deref()).await
    }

    async fn reach(&self, node: Option<&str>) -> Result<Reached, Status> {
        match (self.worker.as_deref(), node) {
            (None, node) => self.fleet.reach(node).await,
            (Some(own), Some(node)) if !self.fleet.is_name_of(own, node) => {
                Err(Status::permission_denied("no request forwarding"))
            }
            (own, _) => self.fleet.reach(own).await,
        }
    }

    /// Omni serves its own resources at the same path, to a call without the header `runtime`.
    fn get_from_omni(
        &self,
        omni: &Omni,
        request: &Request<GetRequest>,
    ) -> Result<Resource, Status> {
        let _in_flight = self.fleet.begin_call();
        let GetRequest { namespace, r#type: kind, id } = request.get_ref();
        self.fleet.count_read(kind);
        omni.admit(request.metadata(), "/cosi.resource.State/Get")?;
        if omni.own_api_times_out() {
            return Err(Status::deadline_exceeded("context deadline exceeded"));
        }
        let is_status = namespace == "default" && kind == "MachineStatuses.omni.sidero.dev";
        let labels = self.fleet.omni_labels(id).filter(|_| is_status).ok_or_else(|| {
            Status::not_found(format!("resource {kind}({namespace}/{id}) doesn't exist"))
        })?;
        Ok(Resource { metadata: Some(Metadata { labels, ..Metadata::default() }), spec: None })
    }

    async fn read<T>(
        &self,
        request: &Request<T>,
        method: &str,
        namespace: &str,
        kind: &str,
    ) -> Result<Vec<Resource>, Status> {
        let _in_flight = self.fleet.begin_call();
        self.fleet.count_read(kind);
        if request.metadata().contains_key("nodes") {
            return Err(Status::invalid_argument("one-2-many proxying is not supported for COSI"));
        }
        let Reached { resources, fault } = self.route(request, method, node(request)?).await?;
        if !resources.is_known(namespace, kind) {
            let message = format!("resource type {kind:?} in {namespace:?} is not supported");
            return Err(Status::permission_denied(message));
        }
        Ok(match fault {
            Fault::Missing(missing) if missing == kind => Vec::new(),
            _ => resources.list(namespace, kind),
        })
    }
}

#[tonic::async_trait]
impl State for Api {
    type ListStream = BoxStream<'static, Result<ListResponse, Status>>;

    async fn get(&self, request: Request<GetRequest>) -> Result<Response<GetResponse>, Status> {
        if let Some(omni) = self.omni().filter(|_| !request.metadata().contains_key("runtime")) {
            let resource = Some(self.get_from_omni(&omni, &request)?);
            return Ok(Response::new(GetResponse { resource }));
        }
        let GetRequest { namespace, r#type: kind, id } = request.get_ref();
        let all = self.read(&request, "/cosi.resource.State/Get", namespace, kind).await?;
        match all.into_iter().find(|resource| resources::id(resource) == id) {
            None => {
                Err(Status::not_found(format!("resource {kind}({namespace}/{id}) doesn't exist")))
            }
            resource => Ok(Response::new(GetResponse { resource })),
        }
    }

    async fn list(
        &self,
        request: Request<ListRequest>,
    ) -> Result<Response<Self::ListStream>, Status> {
        let ListRequest { namespace, r#type: kind } = request.get_ref();
        let all = self.read(&request, "/cosi.resource.State/List", namespace, kind).await?;
        let messages = all.into_iter().map(|resource| ListResponse { resource: Some(resource) });
        Ok(Response::new(stream::iter(messages).map(Ok).boxed()))
    }
}

#[tonic::async_trait]
impl MachineService for Api {
    async fn version(
        &self,
        request: Request<VersionRequest>,
    ) -> Result<Response<VersionResponse>, Status> {
        let _in_flight = self.fleet.begin_call();
        // talosctl names its target in `nodes`. Fanning out to several is not simulated.
        let node = node(&request)?.or(target(&request, "nodes")?);
        self.route(&request, "/machine.MachineService/Version", node).await?;
        let message = VersionMessage { version: Some(VersionInfo { tag: VERSION.into() }) };
        Ok(Response::new(VersionResponse { messages: vec![message] }))
    }
}

fn node<T>(request: &Request<T>) -> Result<Option<&str>, Status> {
    target(request, "node")
}

fn target<'a, T>(request: &'a Request<T>, header: &str) -> Result<Option<&'a str>, Status> {
    let mut values = request.metadata().get_all(header).iter();
    let Some(value) = values.next() else { return Ok(None) };
    if values.next().is_some() {
        return Err(Status::invalid_argument(format!("{header} metadata must be single-valued")));
    }
    let target = value.to_str().unwrap_or_default();
    let has_port = target.contains(':') && target.parse::<Ipv6Addr>().is_err();
    if target.is_empty() || has_port {
        return Err(Status::internal(format!("invalid target {target:?}")));
    }
    Ok(Some(target))
}

/// A client's roles are the organisations in its certificate's subject.
fn authorize<T>(request: &Request<T>, allowed: &[&str]) -> Result<(), Status> {
    let chain = request.peer_certs().unwrap_or_default();
    let mut parser = X509CertificateParser::new().with_deep_parse_extensions(false);
    let may_read = chain.first().and_then(|der| parser.parse(der).ok()).is_some_and(|(_, leaf)| {
        let mut roles = leaf.subject().iter_organization().filter_map(|role| role.as_str().ok());
        roles.any(|role| allowed.contains(&role))
    });
    if may_read { Ok(()) } else { Err(Status::permission_denied("not authorized")) }
}
