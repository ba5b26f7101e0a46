//! The calls that we make on a connection. `node` is the address or the name of the machine that a
//! call is for, and `None` is the endpoint itself.

use std::collections::BTreeMap;
use std::time::Instant;

use futures::FutureExt;
use talos_proto::Located;
use talos_proto::cosi::state_client::StateClient;
use talos_proto::cosi::{GetRequest, ListRequest, Resource};
use talos_proto::machine::VersionRequest;
use talos_proto::machine::machine_service_client::MachineServiceClient;
use tonic::{Request, Status};

use super::error::is_missing_resource;
use super::{Channel, ReadError};
use crate::omni::{ForOmniItself, MACHINE_STATUS};

/// A Node that runs many Services behind IPVS has an address for each. A longer list than this
/// means a faulty machine, which must not exhaust our memory.
const MAX_LIST_ITEMS: usize = 50_000;

impl Channel {
    /// The Talos version of the endpoint itself.
    pub(crate) async fn version(self) -> Result<String, ReadError> {
        let response = MachineServiceClient::new(self.clone()).version(VersionRequest {}).await;
        let messages = response.map_err(|status| self.error(status))?.into_inner().messages;
        Ok(messages.into_iter().find_map(|message| message.version).unwrap_or_default().tag)
    }

    /// The one resource of its type, if the machine has it.
    pub(crate) async fn get<S: Located>(&self, node: Option<&str>) -> Result<Option<S>, ReadError> {
        let request =
            GetRequest { namespace: S::NAMESPACE.into(), r#type: S::TYPE.into(), id: S::ID.into() };
        self.observed(S::NAME, async {
            let resource = self.resource(addressed(node, request)?).await?;
            resource.map(|resource| Ok(decode(resource)?.1)).transpose()
        })
        .await
    }

    /// Every resource of a type, with its id.
    pub(crate) async fn list<S: Located>(
        &self,
        node: Option<&str>,
    ) -> Result<Vec<(String, S)>, ReadError> {
        let request = ListRequest { namespace: S::NAMESPACE.into(), r#type: S::TYPE.into() };
        self.observed(S::NAME, async {
            let response = StateClient::new(self.clone()).list(addressed(node, request)?).await;
            let mut stream = response.map_err(|status| self.error(status))?.into_inner();
            let mut items = Vec::new();
            while let Some(message) = stream.message().await.map_err(|status| self.error(status))? {
                if items.len() == MAX_LIST_ITEMS {
                    let cause = format!("more than {MAX_LIST_ITEMS} {}", S::TYPE);
                    return Err(ReadError::Other(cause));
                }
                items.push(decode(message.resource.unwrap_or_default())?);
            }
            Ok(items)
        })
        .await
    }

    /// The labels that Omni has for the machine with this UUID. An unknown machine has none.
    pub(crate) async fn omni_labels(
        self,
        uuid: &str,
    ) -> Result<BTreeMap<String, String>, ReadError> {
        let status = GetRequest {
            namespace: "default".into(),
            r#type: MACHINE_STATUS.into(),
            id: uuid.into(),
        };
        let mut request = Request::new(status);
        request.extensions_mut().insert(ForOmniItself);
        let resource = self.observed("omnimachinestatus", self.resource(request)).await?;
        Ok(resource.and_then(|resource| resource.metadata).unwrap_or_default().labels)
    }

    async fn resource(&self, request: Request<GetRequest>) -> Result<Option<Resource>, ReadError> {
        match StateClient::new(self.clone()).get(request).await {
            Ok(response) => Ok(Some(response.into_inner().resource.unwrap_or_default())),
            Err(status) if is_missing_resource(&status) => Ok(None),
            Err(status) => Err(self.error(status)),
        }
    }

    fn error(&self, status: Status) -> ReadError {
        ReadError::from_status(status, &self.settings.endpoint)
    }

    /// Not an `async fn`, whose future would have room for `call` twice.
    fn observed<T>(
        &self,
        name: &'static str,
        call: impl Future<Output = Result<T, ReadError>>,
    ) -> impl Future<Output = Result<T, ReadError>> {
        let started = Instant::now();
        call.inspect(move |result| {
            (self.settings.observer)(name, result.is_ok().then(|| started.elapsed()))
        })
    }
}

fn addressed<M>(node: Option<&str>, message: M) -> Result<Request<M>, ReadError> {
    let mut request = Request::new(message);
    if let Some(node) = node {
        let value = node.parse().map_err(|_| ReadError::Other("bad address".into()))?;
        request.metadata_mut().insert("node", value);
    }
    Ok(request)
}

fn decode<S: Located>(Resource { metadata, spec }: Resource) -> Result<(String, S), ReadError> {
    let spec = S::decode(&spec.unwrap_or_default().proto_spec[..])
        .map_err(|error| ReadError::Other(format!("cannot decode {}: {error}", S::TYPE)))?;
    Ok((metadata.unwrap_or_default().id, spec))
}
