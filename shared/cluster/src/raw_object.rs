//! An object of any kind, in the form that kube's watcher asks for. Our own types hold only the
//! fields that we read, so they are decoded from it afterwards.

use std::borrow::Cow;

use kube::api::ObjectMeta;
use kube::core::ClusterResourceScope;
use reconciler_model::Metadata;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

#[derive(Clone, Debug)]
pub(crate) struct RawObject {
    metadata: ObjectMeta,
    json: Box<RawValue>,
}

impl RawObject {
    pub(crate) fn decode<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(self.json.get())
    }
}

impl<'de> Deserialize<'de> for RawObject {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Metadata,
        }
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let Object { metadata } = serde_json::from_str(json.get()).map_err(D::Error::custom)?;
        let resource_version = Some(metadata.resource_version);
        Ok(Self { metadata: ObjectMeta { resource_version, ..Default::default() }, json })
    }
}

/// The watcher asks only for the path and the version.
impl kube::Resource for RawObject {
    type DynamicType = &'static str;
    type Scope = ClusterResourceScope;

    fn url_path(path: &&'static str, _: Option<&str>) -> String {
        (*path).to_owned()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }

    fn kind<'a>(_: &'a &'static str) -> Cow<'a, str> {
        Cow::default()
    }

    fn group<'a>(_: &'a &'static str) -> Cow<'a, str> {
        Cow::default()
    }

    fn version<'a>(_: &'a &'static str) -> Cow<'a, str> {
        Cow::default()
    }

    fn plural<'a>(_: &'a &'static str) -> Cow<'a, str> {
        Cow::default()
    }
}
