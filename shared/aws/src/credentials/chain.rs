//! Credentials and settings from the SDK's default chain, for a process that may run for months
//! and on any kind of host.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use aws_config::{BehaviorVersion, Region, SdkConfig, profile};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_types::os_shim_internal::{Env, Fs};
use aws_types::service_config::ServiceConfigKey;
use futures::FutureExt;
use futures::future::BoxFuture;
use reconciler_model::causes;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::http::Http;
use super::{Config, Provider};
use crate::endpoint::{EndpointSettings, Service, Target};
use crate::{Aws, Error};

/// A `credential_process` has no timeout of its own.
const LOAD_TIMEOUT: Duration = Duration::from_secs(30);
/// Calls that fail together cause only one reload.
const MIN_AGE: Duration = Duration::from_secs(2);
/// A profile may be replaced while its old keys still work.
const MAX_AGE: Duration = Duration::from_mins(5);
/// How long before their expiry credentials are renewed. An instance's role offers the next ones
/// five minutes ahead.
const EXPIRY_MARGIN: Duration = Duration::from_mins(2);

impl Aws {
    /// A client with the credentials and the endpoints that AWS's own tools would use. They may
    /// come from a profile, a web identity, or the container's or the instance's role.
    pub fn with_default_chain() -> Self {
        Self::new(DefaultChain::default())
    }
}

#[derive(Default)]
struct DefaultChain {
    /// By the target's region, which chooses the endpoint of STS. It is locked during a load, so
    /// that concurrent calls share one.
    cache: Mutex<HashMap<Option<String>, Entry>>,
    was_refused: AtomicBool,
}

struct Entry {
    loaded_at: Instant,
    was_refused: bool,
    result: Result<Loaded, Error>,
}

#[derive(Clone)]
struct Loaded {
    sdk: SdkConfig,
    credentials: Credentials,
}

impl Provider for DefaultChain {
    fn load<'a>(&'a self, target: &'a Target<'a>) -> BoxFuture<'a, Result<Config, Error>> {
        async { self.current(target.region).await?.config_for(target.service) }.boxed()
    }

    fn invalidate(&self) {
        self.was_refused.store(true, Ordering::Relaxed);
    }
}

impl DefaultChain {
    async fn current(&self, region: Option<&str>) -> Result<Loaded, Error> {
        let mut cache = self.cache.lock().await;
        if self.was_refused.swap(false, Ordering::Relaxed) {
            cache.values_mut().for_each(|entry| entry.was_refused = true);
        }
        let region = region.map(str::to_owned);
        let previous = cache.get(&region);
        if let Some(entry) = previous.filter(|entry| entry.is_fresh()) {
            return entry.result.clone();
        }
        let loading = timeout(LOAD_TIMEOUT, load(region.clone()));
        let result = loading.await.unwrap_or(Err(Error::CredentialsTimeout(LOAD_TIMEOUT)));
        // An outage of the credentials' source must not stop calls while the old ones still work.
        let result = result.or_else(|error| previous.and_then(Entry::usable).cloned().ok_or(error));
        let entry = Entry { loaded_at: Instant::now(), was_refused: false, result: result.clone() };
        cache.insert(region, entry);
        result
    }
}

impl Entry {
    fn is_fresh(&self) -> bool {
        let age = self.loaded_at.elapsed();
        let will_last = self.usable().is_some_and(|loaded| !loaded.expires_within(EXPIRY_MARGIN));
        age < MIN_AGE || (age < MAX_AGE && will_last)
    }

    fn usable(&self) -> Option<&Loaded> {
        let loaded = self.result.as_ref().ok()?;
        (!self.was_refused && !loaded.expires_within(Duration::ZERO)).then_some(loaded)
    }
}

impl Loaded {
    fn expires_within(&self, time: Duration) -> bool {
        self.credentials.expiry().is_some_and(|expiry| expiry <= SystemTime::now() + time)
    }

    fn config_for(self, service: &Service) -> Result<Config, Error> {
        let key = ServiceConfigKey::builder()
            .service_id(service.id)
            .env("AWS_ENDPOINT_URL")
            .profile("endpoint_url")
            .build();
        let url = key.ok().and_then(|key| self.sdk.service_config()?.load_config(key));
        let url = url.or_else(|| self.sdk.endpoint_url().map(str::to_owned));
        let endpoint = EndpointSettings {
            region: self.sdk.region().ok_or(Error::VariableNotSet("AWS_REGION"))?.to_string(),
            url: url.filter(|url| !url.is_empty()),
            use_fips: self.sdk.use_fips().unwrap_or_default(),
            use_dual_stack: self.sdk.use_dual_stack().unwrap_or_default(),
        };
        Ok(Config { credentials: self.credentials, endpoint })
    }
}

/// Builds the whole chain again, because a chain reads the profile's files only once.
async fn load(region: Option<String>) -> Result<Loaded, Error> {
    let loader = aws_config::defaults(BehaviorVersion::latest()).http_client(Http::new()?);
    let sdk = match region {
        Some(region) => loader.region(Region::new(region)).load().await,
        None => loader.load().await,
    };
    let credentials = match sdk.credentials_provider() {
        Some(provider) => provider.provide_credentials().await,
        None => Err(CredentialsError::not_loaded_no_source()),
    };
    match credentials {
        Ok(credentials) => Ok(Loaded { sdk, credentials }),
        Err(error) => Err(explain(&error).await),
    }
}

/// The SDK's error does not say which kind of profile failed, and the remedy depends on that.
async fn explain(error: &CredentialsError) -> Error {
    let profiles = profile::load(&Fs::real(), &Env::real(), &Default::default(), None).await;
    let has_setting = |key| {
        profiles.as_ref().is_ok_and(|profiles| {
            let source = profiles.get("source_profile").unwrap_or(profiles.selected_profile());
            profiles.get_profile(source).is_some_and(|profile| profile.get(key).is_some())
        })
    };
    match error {
        CredentialsError::CredentialsNotLoaded(_) => Error::NoCredentials(redacted(error)),
        _ if has_setting("login_session") => Error::LoginProfile,
        _ if has_setting("sso_account_id") => Error::SsoCredentials(redacted(error)),
        _ => Error::LoadCredentials(redacted(error)),
    }
}

/// The causes of `error`, up to where the SDK starts to quote what may hold a key: the output of a
/// `credential_process`, or STS's complaint about a signature.
fn redacted(error: &CredentialsError) -> String {
    let mut text = causes(error);
    for start in [". Stderr:", ": invalid JSON", " The Canonical String"] {
        text.truncate(text.find(start).unwrap_or(text.len()));
    }
    text
}
