//! An endpoint that answers with the very bytes that Talos's own server once sent.
//!
//! Nothing is decoded here, so a test does not depend on our `.proto` files being right. A request
//! is answered only if it equals a recorded one, byte for byte.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use futures::stream;
use http::{HeaderMap, Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use serde::Deserialize;
use tokio::task::JoinSet;
use tonic::body::Body;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Code, Status};

use crate::credentials::{Authority, Credentials};

/// One recorded call, and its answer.
#[derive(Clone, Debug, Deserialize)]
pub struct Call {
    /// A short name for what was asked, such as `platformmetadata`.
    pub name: String,
    /// The status that ended the call.
    #[serde(flatten)]
    pub status: CallStatus,
    method: String,
    request: Hex,
    replies: Vec<Hex>,
}

/// A recorded gRPC status.
#[derive(Clone, Debug, Deserialize)]
pub struct CallStatus {
    #[serde(with = "CodeName")]
    code: Code,
    message: String,
}

#[derive(Deserialize)]
#[serde(remote = "Code")]
enum CodeName {
    #[serde(rename = "OK")]
    Ok,
    NotFound,
    PermissionDenied,
    Unavailable,
}

#[derive(Clone, Debug, Deserialize)]
struct Hex(#[serde(with = "hex")] Vec<u8>);

/// The calls of each machine, by its `node` header. `None` is the endpoint itself.
pub type Script = HashMap<Option<String>, Vec<Call>>;

/// A gRPC server on loopback, with mutual TLS, that follows a [`Script`]. It stops on drop.
pub struct Replay {
    address: SocketAddr,
    authority: Authority,
    _server: JoinSet<Result<(), tonic::transport::Error>>,
}

impl Replay {
    /// Starts serving on the current runtime.
    pub fn start(script: Script) -> Result<Self> {
        let authority = Authority::new()?;
        let script = Arc::new(script);
        let incoming = TcpIncoming::bind((Ipv4Addr::LOCALHOST, 0).into())?.with_nodelay(Some(true));
        let address = incoming.local_addr()?;
        let service = tower::service_fn(move |request| respond(script.clone(), request));
        let server = Server::builder().tls_config(authority.server_tls(&["127.0.0.1"])?)?;
        let mut task = JoinSet::new();
        task.spawn(server.serve_with_incoming(service, incoming));
        Ok(Self { address, authority, _server: task })
    }

    /// A talosconfig for this endpoint.
    pub fn talosconfig(&self) -> Result<String> {
        self.authority.talosconfig(Credentials::default(), self.address.to_string())
    }
}

async fn respond(script: Arc<Script>, request: Request<Body>) -> Result<Response<Body>, Status> {
    let (head, body) = request.into_parts();
    let node = head.headers.get("node").and_then(|node| node.to_str().ok()).map(String::from);
    let method = head.uri.path();
    let body = body.collect().await?.to_bytes();
    let calls = script.get(&node).map_or(&[][..], Vec::as_slice);
    let recorded = calls.iter().find(|call| call.method == method && call.request.framed() == body);
    // Of a machine that failed every call, only the first few were recorded.
    let refusal = calls.first().filter(|_| calls.iter().all(|call| call.status.code != Code::Ok));
    let Some(Call { status, replies, .. }) = recorded.or(refusal) else {
        let message = format!("{method} {body:?} was not recorded for {node:?}");
        return Ok(Status::unimplemented(message).into_http());
    };

    let status = Status::new(status.code, &status.message);
    if status.code() != Code::Ok {
        return Ok(status.into_http());
    }
    let mut trailers = HeaderMap::new();
    status.add_header(&mut trailers)?;
    let messages = replies.iter().map(|reply| Frame::data(reply.framed()));
    let frames =
        Vec::from_iter(messages.chain([Frame::trailers(trailers)]).map(Ok::<_, Infallible>));
    let mut response = Response::new(Body::new(StreamBody::new(stream::iter(frames))));
    response.headers_mut().insert("content-type", tonic::metadata::GRPC_CONTENT_TYPE);
    Ok(response)
}

impl Hex {
    /// The message as gRPC sends it: a zero for "not compressed", the length, and the bytes.
    fn framed(&self) -> Bytes {
        let length = u32::try_from(self.0.len()).expect("a recorded message is small");
        [&[0][..], &length.to_be_bytes(), &self.0].concat().into()
    }
}
