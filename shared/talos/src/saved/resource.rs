//! Reads the resources in the text that `talosctl get` and `omnictl get` print.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_saphyr::Spanned;
use talos_proto::specs;

use super::SavedError;

/// One YAML or JSON document of a file.
#[derive(Clone)]
struct Document {
    file: String,
    first_line: usize,
    text: String,
}

/// The form of a spec depends on its type, so it is parsed only when it is asked for.
pub(super) struct Resource {
    /// The machine that talosctl asked. It is empty for Omni's resources.
    pub(super) node: String,
    pub(super) metadata: Metadata,
    document: Document,
}

#[derive(Deserialize)]
struct Printed<S> {
    node: Option<String>,
    metadata: Metadata,
    spec: S,
}

#[derive(Deserialize)]
pub(super) struct Metadata {
    pub(super) r#type: String,
    #[serde(default)]
    pub(super) id: String,
    #[serde(default)]
    pub(super) labels: BTreeMap<String, Option<String>>,
}

/// The contents of a resource. Serializing its default tells which keys it has.
pub(super) trait Spec: Default + Serialize + DeserializeOwned {}

impl<S: Default + Serialize + DeserializeOwned> Spec for S {}

pub(super) fn read_all(file: &str, text: &str) -> Result<Vec<Resource>, SavedError> {
    let mut resources = Vec::new();
    for document in documents(file, text) {
        let Ok(printed) = document.parse::<Option<Printed<IgnoredAny>>>() else {
            document.parse::<IgnoredAny>()?;
            return Err(SavedError::NotAResource { place: document.place(1) });
        };
        if let Some(Printed { node, metadata, .. }) = printed {
            resources.push(Resource { node: node.unwrap_or_default(), metadata, document });
        }
    }
    Ok(resources)
}

/// talosctl puts no `---` after its last resource, so the outputs of several commands run together.
/// This splits `text` wherever a new resource starts.
fn documents(file: &str, text: &str) -> Vec<Document> {
    let mut documents = Vec::new();
    let mut seen = BTreeSet::new();
    let text = text.replace("\r\n", "\n");
    let lines = text.split(['\n', '\r']).map(|line| line.trim_start_matches('\u{feff}'));
    let mut lines = lines.enumerate().peekable();
    while let Some((number, line)) = lines.next() {
        let start = ["node:", "metadata:", "{"].into_iter().find(|start| line.starts_with(start));
        // omnictl prints no `node:`, so a talosctl resource that follows it cannot be detected by a
        // repeated `node:`.
        let follows_omnictl = start == Some("node:")
            && lines.peek().is_some_and(|(_, next)| next.starts_with("metadata:"))
            && seen.contains("metadata:");
        let repeats = start.is_some_and(|start| !seen.insert(start));
        if documents.is_empty() || line.starts_with("---") || follows_omnictl || repeats {
            seen = start.into_iter().collect();
            documents.push(Document { file: file.into(), first_line: number + 1, text: "".into() });
        }
        if let Some(document) = documents.last_mut() {
            document.text.extend([line, "\n"]);
        }
    }
    documents
}

impl Document {
    fn parse<T: DeserializeOwned>(&self) -> Result<T, SavedError> {
        serde_saphyr::from_str(&self.text).map_err(|error| {
            let line = error.location().map_or(1, |location| location.line() as usize);
            SavedError::Yaml { place: self.place(line), error: Box::new(error) }
        })
    }

    fn place(&self, line: usize) -> String {
        format!("{}: line {}", self.file, self.first_line + line - 1)
    }
}

impl Resource {
    /// Talos is not consistent in the case of its keys, and serde would skip one in another case.
    /// So the keys are respelt, in the text: a tree of values would turn `1.10` into `1.1`.
    pub(super) fn spec<S: Spec>(&self) -> Result<S, SavedError> {
        let fields = serde_json::json!(S::default());
        let mut document = self.document.clone();
        let printed = document.parse::<Printed<HashMap<Spanned<String>, IgnoredAny>>>();
        for key in printed.iter().flat_map(|printed| printed.spec.keys()) {
            let mut names = fields.as_object().into_iter().flat_map(|fields| fields.keys());
            if let Some(name) = names.find(|name| name.eq_ignore_ascii_case(&key.value))
                && let Some(start) = key.defined.span().byte_offset()
                && let Some((before, rest)) = document.text.split_at_checked(start as usize)
            {
                document.text = before.to_owned() + &rest.replacen(&key.value, name, 1);
            }
        }
        Ok(document.parse::<Printed<S>>()?.spec)
    }

    pub(super) fn pci_device(&self) -> Result<(String, specs::PciDevice), SavedError> {
        let spec: BTreeMap<String, Option<String>> = self.spec()?;
        let spec = BTreeMap::from_iter(spec.iter().map(|(key, text)| (key.to_lowercase(), text)));
        let field = |key: &str| spec.get(key).and_then(|&text| text.clone()).unwrap_or_default();
        let place = || self.document.place(1);
        // A YAML tool may have turned `0x10de` into 4318, which must not be read as hex.
        let id = |key: &'static str, digits: usize| {
            let text = field(key);
            let is_id =
                |hex: &str| hex.len() == digits && hex.bytes().all(|b| b.is_ascii_hexdigit());
            if text.strip_prefix("0x").is_some_and(is_id) {
                return Ok(text);
            }
            Err(SavedError::BadPciId { place: place(), key, text, digits })
        };
        if self.metadata.id.is_empty() {
            return Err(SavedError::NoPciAddress { place: place() });
        }
        let device = specs::PciDevice {
            vendor: field("vendor"),
            product: field("product"),
            class_id: id("class_id", 2)?,
            subclass_id: id("subclass_id", 2)?,
            vendor_id: id("vendor_id", 4)?,
            product_id: id("product_id", 4)?,
        };
        Ok((self.metadata.id.clone(), device))
    }
}
