//! The simulator as a gRPC client sees it.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::TryStreamExt;
use futures::future::join_all;
use serde_json::Value;
use talos_proto::Located;
use talos_proto::cosi::state_client::StateClient;
use talos_proto::cosi::{GetRequest, ListRequest};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Identity};
use tonic::{Code, Request};

use crate::specs::{
    AddressSpec, AddressStatus, ControllerManagerConfig, NodeIpConfig, Nodename, SystemInformation,
};
use crate::{Credentials, Fault, Machine, Role, Simulator, resources};

const IP: &str = "10.0.0.11";
const NODE: &[(&str, &str)] = &[("node", IP)];

type Headers<'a> = &'a [(&'static str, &'a str)];

struct Client(StateClient<Channel>);

impl Client {
    fn new(endpoint: SocketAddr, talosconfig: &str) -> Self {
        let key = pem_in(talosconfig, "key").replace("ED25519 ", "");
        let tls = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(pem_in(talosconfig, "ca")))
            .identity(Identity::from_pem(pem_in(talosconfig, "crt"), key));
        let endpoint = Channel::from_shared(format!("https://{endpoint}")).unwrap();
        Self(StateClient::new(endpoint.tls_config(tls).unwrap().connect_lazy()))
    }

    async fn get<S: Located>(&self, headers: Headers<'_>) -> Result<S, Code> {
        let get =
            GetRequest { namespace: S::NAMESPACE.into(), r#type: S::TYPE.into(), id: S::ID.into() };
        let reply = self.0.clone().get(request(get, headers)).await.map_err(|s| s.code())?;
        Ok(S::decode(&*reply.into_inner().resource.unwrap().spec.unwrap().proto_spec).unwrap())
    }

    async fn name(&self, headers: Headers<'_>) -> Result<String, Code> {
        Ok(self.get::<Nodename>(headers).await?.nodename)
    }

    async fn ids(&self, namespace: &str, kind: &str) -> Result<Vec<String>, Code> {
        let list = ListRequest { namespace: namespace.into(), r#type: kind.into() };
        let stream = self.0.clone().list(request(list, NODE)).await.map_err(|s| s.code())?;
        let ids = stream.into_inner().map_ok(|m| resources::id(&m.resource.unwrap()).to_owned());
        Ok(ids.try_collect().await.unwrap())
    }
}

fn request<T>(message: T, headers: Headers<'_>) -> Request<T> {
    let mut request = Request::new(message);
    for (name, value) in headers {
        request.metadata_mut().append(*name, value.parse().unwrap());
    }
    request
}

fn pem_in(talosconfig: &str, field: &str) -> String {
    let config: Value = serde_saphyr::from_str(talosconfig).unwrap();
    let encoded = config["contexts"]["simulator"][field].as_str().unwrap();
    String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap()
}

async fn start() -> (Simulator, Client) {
    let talos = Simulator::start().await.unwrap();
    let machine = Machine::metal("one", &["fd00::11/64", "10.0.0.11/24"]).vip("eth0", "10.0.0.5");
    talos.add("10.0.0.11,fd00::11", machine);
    let client = Client::new(talos.endpoint(), &talos.talosconfig());
    (talos, client)
}

fn client_with(talos: &Simulator, credentials: Credentials) -> Client {
    Client::new(talos.endpoint(), &talos.talosconfig_with(credentials))
}

#[tokio::test]
async fn the_node_header_picks_the_machine() {
    let (talos, client) = start().await;
    assert_eq!(client.name(NODE).await.unwrap(), "one");
    assert_eq!(client.name(&[("node", "fd00::11")]).await.unwrap(), "one");
    assert_eq!(client.name(&[]).await.unwrap(), "endpoint");
    assert_eq!((talos.calls(), talos.calls_for(IP), talos.connections()), (3, 1, 1));
}

#[tokio::test]
async fn bad_headers_get_the_codes_of_talos() {
    let (_talos, client) = start().await;
    for (headers, code) in [
        (&[("node", "10.9.9.9")][..], Code::Unavailable),
        (&[("node", "")], Code::Internal),
        (&[("node", "10.0.0.11:50000")], Code::Internal),
        (&[("node", "[fd00::11]:50000")], Code::Internal),
        (&[("node", IP), ("node", IP)], Code::InvalidArgument),
        (&[("nodes", IP)], Code::InvalidArgument),
    ] {
        assert_eq!(client.name(headers).await, Err(code), "{headers:?}");
    }
}

#[tokio::test]
async fn unknown_and_sensitive_types_are_denied() {
    let (_talos, client) = start().await;
    for (namespace, kind) in [
        ("network", "addressstatuses.net.talos.dev"),
        ("nowhere", AddressStatus::TYPE),
        ("network", "OperatorSpecs.net.talos.dev"),
    ] {
        assert_eq!(client.ids(namespace, kind).await, Err(Code::PermissionDenied), "{kind}");
    }
}

#[tokio::test]
async fn a_missing_resource_is_not_found_and_its_list_is_empty() {
    let (talos, client) = start().await;
    talos.set(IP, Fault::Missing(SystemInformation::TYPE));
    assert_eq!(client.get::<SystemInformation>(NODE).await, Err(Code::NotFound));
    assert_eq!(client.ids("hardware", SystemInformation::TYPE).await, Ok(vec![]));
    assert_eq!(client.name(NODE).await.unwrap(), "one");
}

#[tokio::test]
async fn a_machine_that_is_down_or_removed_is_unavailable_at_every_address() {
    let (talos, client) = start().await;
    talos.set("fd00::11", Fault::Down);
    assert_eq!(client.name(NODE).await, Err(Code::Unavailable));
    talos.add("10.0.0.11,fd00::11", Machine::metal("two", &[]));
    assert_eq!(client.name(NODE).await.unwrap(), "two");
    talos.remove("fd00::11");
    assert_eq!(client.name(NODE).await, Err(Code::Unavailable));
}

#[tokio::test]
async fn hung_calls_wait_together_on_one_connection_until_the_fault_ends() {
    let (talos, client) = start().await;
    talos.set(IP, Fault::Hung);
    let release = async {
        while talos.most_in_flight() < 300 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        talos.set(IP, Fault::None);
    };
    let both = async { tokio::join!(join_all((0..300).map(|_| client.name(NODE))), release) };
    let (names, ()) = tokio::time::timeout(Duration::from_secs(60), both).await.unwrap();
    assert!(names.iter().all(Result::is_ok));
    assert_eq!(talos.connections(), 1);
}

#[tokio::test]
async fn a_slow_machine_adds_to_the_common_delay() {
    let (talos, client) = start().await;
    talos.set_delay(Duration::from_millis(100));
    talos.set(IP, Fault::Slow(Duration::from_millis(100)));
    let started = std::time::Instant::now();
    client.name(NODE).await.unwrap();
    assert!(started.elapsed() >= Duration::from_millis(200));
}

#[tokio::test]
async fn calls_beyond_the_rate_wait_and_are_all_answered() {
    let (talos, client) = start().await;
    talos.set_rate(100);
    let started = std::time::Instant::now();
    let names = join_all((0..31).map(|_| client.name(NODE))).await;
    assert!(names.iter().all(Result::is_ok));
    assert!(started.elapsed() >= Duration::from_millis(300));
}

#[tokio::test]
async fn a_worker_answers_only_for_itself() {
    let (talos, _) = start().await;
    talos.add("10.0.0.12", Machine::metal("two", &[]));
    let client = Client::new(talos.add_endpoint(Role::Worker(IP)).await, &talos.talosconfig());
    assert_eq!(client.name(&[]).await.unwrap(), "one");
    assert_eq!(client.name(&[("node", "fd00::11")]).await.unwrap(), "one");
    assert_eq!(client.name(&[("node", "10.0.0.12")]).await, Err(Code::PermissionDenied));
}

#[tokio::test]
async fn a_vip_shows_in_three_resources_and_lists_are_sorted() {
    let (_talos, client) = start().await;
    let statuses = client.ids("network", AddressStatus::TYPE).await.unwrap();
    assert_eq!(statuses, ["eth0/10.0.0.11/24", "eth0/10.0.0.5/32", "eth0/fd00::11/64"]);
    let specs = client.ids("network-config", AddressSpec::TYPE).await.unwrap();
    assert_eq!(specs.last().unwrap(), "vip/eth0/eth0/10.0.0.5/32");
    let excluded = client.get::<NodeIpConfig>(NODE).await.unwrap().exclude_subnets;
    assert_eq!(excluded, ["10.244.0.0/16", "10.96.0.0/12", "10.0.0.5"]);
}

#[tokio::test]
async fn only_the_control_plane_has_the_controller_managers_ranges() {
    let (talos, client) = start().await;
    talos.set_ranges("10.32.0.0/12,fd00:32::/56", "10.200.0.0/22");
    let config = client.get::<ControllerManagerConfig>(&[]).await.unwrap();
    assert_eq!(config.pod_cidrs, ["10.32.0.0/12", "fd00:32::/56"]);
    assert_eq!(config.service_cidrs, ["10.200.0.0/22"]);
    assert_eq!(client.get::<ControllerManagerConfig>(NODE).await, Err(Code::NotFound));
}

#[tokio::test]
async fn a_role_that_may_not_read_is_denied() {
    let (talos, _) = start().await;
    let backup = Credentials { role: Some("os:etcd:backup".into()), ..Credentials::default() };
    assert_eq!(client_with(&talos, backup).name(NODE).await, Err(Code::PermissionDenied));
}

#[tokio::test]
async fn an_expired_certificate_makes_no_call() {
    let (talos, _) = start().await;
    let not_after = Some(SystemTime::now() - Duration::from_secs(60));
    let client = client_with(&talos, Credentials { not_after, ..Credentials::default() });
    assert!(client.name(NODE).await.is_err());
    assert_eq!(talos.calls(), 0);
}

#[tokio::test]
async fn rotating_the_ca_shuts_out_a_connected_client() {
    let (talos, old) = start().await;
    old.name(NODE).await.unwrap();
    talos.rotate_ca();
    assert!(old.name(NODE).await.is_err());
    assert!(client_with(&talos, Credentials::default()).name(NODE).await.is_ok());
}

#[tokio::test]
async fn a_stopped_endpoint_comes_back_on_its_port() {
    let (talos, client) = start().await;
    client.name(NODE).await.unwrap();
    talos.stop().await;
    assert!(client.name(NODE).await.is_err());
    assert!(std::net::TcpStream::connect(talos.endpoint()).is_err());
    talos.restart().await;
    assert!(client_with(&talos, Credentials::default()).name(NODE).await.is_ok());
}

#[tokio::test]
async fn the_key_is_written_as_talos_writes_it() {
    let (talos, _) = start().await;
    let key = pem::parse(pem_in(&talos.talosconfig(), "key")).unwrap();
    assert_eq!((key.tag(), key.contents().len()), ("ED25519 PRIVATE KEY", 48));
}

#[test]
fn a_machine_is_read_from_yaml() {
    let machine: Machine = serde_saphyr::from_str(
        "platform: {platform: aws, providerId: 'aws:///a/i-1', internalDNS: a.internal}\n\
         system: {serialNumber: S1}\n\
         addresses: [{link: eth0, cidr: 10.0.0.11/24, permanent: true, flags: 2}]",
    )
    .unwrap();
    assert_eq!(machine.platform.provider_id, "aws:///a/i-1");
    assert_eq!(machine.platform.internal_dns, "a.internal");
    assert_eq!(machine.system.serial_number, b"S1");
    assert_eq!(machine.addresses[0].cidr.to_string(), "10.0.0.11/24");
    assert_eq!(machine.addresses[0].flags, 0x82);
}
