//! What can stand between a client and Talos, and ask for other credentials than a certificate.

use base64::prelude::{BASE64_STANDARD, Engine};
use tonic::Status;
use tonic::metadata::MetadataMap;

pub(crate) enum Gateway {
    /// A reverse proxy that wants this `USER:PASSWORD`.
    Basic(String),
}

impl Gateway {
    /// Checks a call's credentials.
    pub fn admit(&self, headers: &MetadataMap) -> Result<(), Status> {
        let Self::Basic(expected) = self;
        let expected = format!("Basic {}", BASE64_STANDARD.encode(expected));
        let is_known = headers.get("authorization").is_some_and(|given| *given == expected);
        if is_known { Ok(()) } else { Err(Status::unauthenticated("wrong user or password")) }
    }
}
