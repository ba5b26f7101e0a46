//! The variables in which talosctl and omnictl look for a service account's key.

use futures::FutureExt;
use futures::future::BoxFuture;
use reconciler_core::Source;

const VARIABLES: [&str; 2] = ["SIDERO_SERVICE_ACCOUNT_KEY", "OMNI_SERVICE_ACCOUNT_KEY"];

struct Variable {
    name: &'static str,
    value: Vec<u8>,
}

/// The first of the variables that is not empty.
pub(crate) fn from_env() -> Option<Box<dyn Source>> {
    VARIABLES.into_iter().find_map(|name| {
        let value = std::env::var_os(name).filter(|value| !value.is_empty())?;
        Some(Box::new(Variable { name, value: value.into_encoded_bytes() }) as _)
    })
}

impl Source for Variable {
    fn name(&self) -> String {
        format!("in {}", self.name)
    }

    fn read(&self) -> BoxFuture<'_, Result<Vec<u8>, String>> {
        std::future::ready(Ok(self.value.clone())).boxed()
    }
}
