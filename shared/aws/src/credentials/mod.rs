//! Where the credentials, the region and the endpoints come from.

#[cfg(feature = "sdk")]
mod chain;
#[cfg(feature = "sdk")]
mod http;

use std::env;

use aws_credential_types::Credentials;
use futures::FutureExt;
use futures::future::BoxFuture;

use crate::Error;
use crate::endpoint::{EndpointSettings, Target};

/// What one call needs.
pub(crate) struct Config {
    pub(crate) credentials: Credentials,
    pub(crate) endpoint: EndpointSettings,
}

/// A trait and not an enum, so that a binary which never uses the SDK's chain links none of the SDK.
pub(crate) trait Provider: Send + Sync {
    fn load<'a>(&'a self, target: &'a Target<'a>) -> BoxFuture<'a, Result<Config, Error>>;

    /// Notes that AWS has refused a call, so the credentials may have been replaced.
    fn invalidate(&self) {}
}

/// The variables that Lambda, or the user, has set.
pub(crate) struct Environment;

impl Environment {
    pub(crate) fn credentials() -> Result<Credentials, Error> {
        let required = |name| variable(name).ok_or(Error::VariableNotSet(name));
        let id = required("AWS_ACCESS_KEY_ID")?;
        let key = required("AWS_SECRET_ACCESS_KEY")?;
        Ok(Credentials::new(id, key, variable("AWS_SESSION_TOKEN"), None, "environment"))
    }

    fn config(target: &Target<'_>) -> Result<Config, Error> {
        let credentials = Self::credentials()?;
        let region = target.region.map(str::to_owned);
        let region = region
            .or_else(|| variable("AWS_REGION"))
            .or_else(|| variable("AWS_DEFAULT_REGION"))
            .ok_or(Error::VariableNotSet("AWS_REGION"))?;
        let service = target.service.id.to_uppercase().replace(' ', "_");
        let url = variable(&format!("AWS_ENDPOINT_URL_{service}"))
            .or_else(|| variable("AWS_ENDPOINT_URL"));
        Ok(Config { credentials, endpoint: EndpointSettings { region, url, ..Default::default() } })
    }
}

impl Provider for Environment {
    fn load<'a>(&'a self, target: &'a Target<'a>) -> BoxFuture<'a, Result<Config, Error>> {
        async { Self::config(target) }.boxed()
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
