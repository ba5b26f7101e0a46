//! A simulated Omni: it finds the machine that a call names, and verifies the call's signature.
//!
//! It shares no code with the product's signer.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest::{SHA256, SHA512, digest};
use ring::signature::{ED25519, UnparsedPublicKey};
use serde::Deserialize;
use tonic::Status;
use tonic::metadata::MetadataMap;

use crate::fleet::Fleet;
use crate::lock::lock;

/// The headers that must be as the payload has them.
const COVERED: &str = "x-sidero-timestamp nodes selectors fieldSelectors runtime context cluster \
                       namespace uid authorization";
const MAX_SKEW_SECONDS: u64 = 300;

/// An Omni with one cluster. Start it with [`Simulator::add_omni`](crate::Simulator::add_omni).
#[derive(Default)]
pub struct Omni(Mutex<State>);

/// What a service account may do.
#[derive(Clone, Copy, PartialEq)]
pub enum OmniRole {
    /// Nothing.
    None,
    /// Read the cluster's machines, as an access policy allows, but not Omni's own resources.
    ClusterReader,
    /// Read machines, and Omni's own resources.
    Reader,
}

/// A call whose signature was good.
#[derive(Clone)]
pub struct SignedCall {
    /// The `node` header.
    pub node: Option<String>,
    /// What was signed.
    pub payload: String,
    /// The detached OpenPGP signature.
    pub signature: Vec<u8>,
}

#[derive(Default)]
struct State {
    /// Ed25519 public keys, by their fingerprints.
    keys: HashMap<String, (Vec<u8>, OmniRole)>,
    clock_ahead: Duration,
    own_api_times_out: bool,
    calls: Vec<SignedCall>,
}

#[derive(Deserialize)]
struct Payload {
    headers: HashMap<String, Option<Vec<String>>>,
    method: String,
}

impl Omni {
    /// The cluster's name.
    pub const CLUSTER: &str = "prod";

    /// Accepts the Ed25519 key `point` under this fingerprint, and no earlier key.
    pub fn set_key(&self, fingerprint: &str, point: &[u8], role: OmniRole) {
        lock(&self.0).keys = [(fingerprint.to_lowercase(), (point.to_vec(), role))].into();
    }

    /// Sets its clock ahead.
    pub fn set_clock_ahead(&self, time: Duration) {
        lock(&self.0).clock_ahead = time;
    }

    /// Makes calls for Omni's own resources time out. Calls to machines are still forwarded.
    pub fn time_out_own_api(&self) {
        lock(&self.0).own_api_times_out = true;
    }

    pub(crate) fn own_api_times_out(&self) -> bool {
        lock(&self.0).own_api_times_out
    }

    /// The calls with a good signature since this was last called.
    pub fn take_calls(&self) -> Vec<SignedCall> {
        std::mem::take(&mut lock(&self.0).calls)
    }

    pub(crate) fn now(&self) -> SystemTime {
        SystemTime::now() + lock(&self.0).clock_ahead
    }

    /// The address of the machine that a call is for, or `None` for any control plane.
    pub(crate) fn resolve(
        fleet: &Fleet,
        headers: &MetadataMap,
        node: Option<&str>,
    ) -> Result<Option<String>, Status> {
        if text(headers, "runtime") != Some("Talos") {
            return Err(Status::unimplemented("this call to Omni itself is not simulated"));
        }
        let is_ours = text(headers, "cluster").or(text(headers, "context")) == Some(Self::CLUSTER);
        match node {
            None if is_ours => Ok(None),
            None => Err(Status::unavailable("the cluster is not known")),
            Some(node) => fleet.resolve(node).filter(|_| is_ours).map(Some).ok_or_else(|| {
                Status::not_found(format!("resolve nodes: node {node:?} was not found"))
            }),
        }
    }

    pub(crate) fn admit(&self, headers: &MetadataMap, method: &str) -> Result<(), Status> {
        let (call, role) =
            self.verify(headers, method).ok_or(Status::unauthenticated("invalid signature"))?;
        lock(&self.0).calls.push(call);
        match role {
            OmniRole::Reader => Ok(()),
            OmniRole::ClusterReader if headers.contains_key("runtime") => Ok(()),
            _ => Err(Status::permission_denied("insufficient role")),
        }
    }

    fn verify(&self, headers: &MetadataMap, method: &str) -> Option<(SignedCall, OmniRole)> {
        let words = Vec::from_iter(text(headers, "x-sidero-signature")?.split(' '));
        let ["siderov1", _, fingerprint, signature] = words[..] else { return None };
        let (point, role) = lock(&self.0).keys.get(fingerprint)?.clone();
        let call = SignedCall {
            node: text(headers, "node").map(Into::into),
            payload: text(headers, "x-sidero-payload")?.into(),
            signature: BASE64_STANDARD.decode(signature).ok()?,
        };
        let claimed: Payload = serde_json::from_str(&call.payload).ok()?;
        let is_as_claimed = |name: &str| {
            let sent = text(headers, &name.to_lowercase()).map(|value| vec![value.to_owned()]);
            sent == claimed.headers.get(name).cloned().flatten()
        };
        let now = self.now().duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs();
        let skew = now.abs_diff(text(headers, "x-sidero-timestamp")?.parse().ok()?);
        verify_signature(&point, call.payload.as_bytes(), &call.signature)?;
        let is_good = claimed.method == method
            && COVERED.split_whitespace().all(is_as_claimed)
            && skew <= MAX_SKEW_SECONDS;
        is_good.then_some((call, role))
    }
}

fn text<'a>(headers: &'a MetadataMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// Checks a version 4 EdDSA signature of a binary document.
fn verify_signature(point: &[u8], message: &[u8], packet: &[u8]) -> Option<()> {
    let ([0xC2, ..192, body @ ..] | [0xC2, 192..224, _, body @ ..]) = packet else { return None };
    let mut rest = body;
    let algorithm = match rest.split_off(..4)? {
        [4, 0, 22, 8] => &SHA256,
        [4, 0, 22, 10] => &SHA512,
        _ => return None,
    };
    let hashed = &body[..6 + counted(&mut rest, 1)?.len()];
    let trailer = [&[4, 0xFF][..], &u32::try_from(hashed.len()).ok()?.to_be_bytes()].concat();
    let hash = digest(algorithm, &[message, hashed, &trailer].concat());
    let _unhashed = counted(&mut rest, 1)?;
    let hash_start = rest.split_off(..2)?;
    let mut signature = Vec::new();
    for half in [counted(&mut rest, 8)?, counted(&mut rest, 8)?] {
        signature.extend(vec![0; 32_usize.checked_sub(half.len())?].iter().chain(half));
    }
    UnparsedPublicKey::new(&ED25519, point).verify(hash.as_ref(), &signature).ok()?;
    (hash.as_ref().starts_with(hash_start) && rest.is_empty()).then_some(())
}

/// A count of two bytes, and what it counts. `per_byte` is 8 for a count of bits.
fn counted<'a>(bytes: &mut &'a [u8], per_byte: usize) -> Option<&'a [u8]> {
    let count = u16::from_be_bytes(bytes.split_off(..2)?.try_into().ok()?);
    bytes.split_off(..usize::from(count).div_ceil(per_byte))
}
