//! What can stand between a client and Talos, and ask for other credentials than a certificate.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use tonic::Status;
use tonic::metadata::MetadataMap;

use crate::omni::Omni;

pub(crate) enum Gateway {
    /// A reverse proxy that wants this `USER:PASSWORD`.
    Basic(String),
    Omni(Arc<Omni>),
}

impl Gateway {
    /// Checks the credentials of a call to `method`, which is its path.
    pub fn admit(&self, headers: &MetadataMap, method: &str) -> Result<(), Status> {
        let expected = match self {
            Self::Basic(login) => format!("Basic {}", BASE64_STANDARD.encode(login)),
            Self::Omni(omni) => return omni.admit(headers, method),
        };
        let is_known = headers.get("authorization").is_some_and(|given| *given == expected);
        if is_known { Ok(()) } else { Err(Status::unauthenticated("wrong user or password")) }
    }
}
