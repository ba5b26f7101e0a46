//! What we read from Talos, as methods of [`Talos`].

mod cluster;
pub(crate) mod machine;
pub(crate) mod optional;

pub use machine::Route;

use talos_proto::Located;
use tokio::time::Instant;

use crate::client::Channel;
use crate::{ReadError, Talos};

impl Talos {
    /// The one resource of its type on the machine `node`, or else on an endpoint.
    async fn get<S: Located>(
        &self,
        node: Option<&str>,
        deadline: Instant,
    ) -> Result<Option<S>, ReadError> {
        self.call(|channel: Channel| async move { channel.get(node).await }, deadline).await
    }

    async fn list<S: Located>(
        &self,
        Route(node): &Route,
        deadline: Instant,
    ) -> Result<Vec<(String, S)>, ReadError> {
        self.call(|channel: Channel| async move { channel.list(Some(node)).await }, deadline).await
    }
}

/// Talos denies a type that its version does not have. A real denial shows in the other calls.
fn if_known<T: Default>(result: Result<T, ReadError>) -> Result<T, ReadError> {
    match result {
        Err(ReadError::Denied(_)) => Ok(T::default()),
        result => result,
    }
}
