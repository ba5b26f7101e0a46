//! Does a kubelet's part for a pod spec: the real binary gets its arguments, environment, volumes
//! and service account.
//!
//! There is no container, so volumes are put below a scratch directory, and the account's token goes
//! in a kubeconfig for the apiserver that the pod's variables name.

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use talos_sim::Credentials;
use test_bed::{Process, Product, eventually};

use super::{items, text};
use crate::world::World;

const NAMESPACE: &str = "/api/v1/namespaces/kube-system";

pub struct Pod {
    pub product: Product,
    args: Vec<String>,
}

impl Pod {
    pub async fn prepare(world: &World<'_>, spec: &Value) -> Result<Self> {
        let container = &spec["containers"][0];
        let mut product = Product::new(&credentials(world, spec).await?, "")?;
        for variable in items(&container["env"]) {
            let value = match variable["valueFrom"]["fieldRef"]["fieldPath"].as_str() {
                // The simulator cannot have port 50000, so its own comes with the address.
                Some("status.podIP") => world.talos.endpoint().to_string(),
                // The pod's other Talos endpoint is a fixed port, which is not the test's to dial.
                _ if variable["name"] == "TALOS_ENDPOINTS" => product.env["POD_IP"].clone(),
                _ => variable["value"].as_str().context("an unknown kind of variable")?.to_owned(),
            };
            product.set(text(&variable["name"]), value);
        }
        if spec["hostNetwork"] == true {
            let [host, port] =
                ["HOST", "PORT"].map(|part| &product.env[&format!("KUBERNETES_SERVICE_{part}")]);
            assert_eq!(format!("https://{host}:{port}"), world.cluster.url());
        }
        for mount in items(&container["volumeMounts"]) {
            let volume = items(&spec["volumes"]).find(|volume| volume["name"] == mount["name"]);
            for (name, contents) in files(world, spec, volume.context("no such volume")?).await? {
                product
                    .home
                    .write(&format!("root{}/{name}", text(&mount["mountPath"])), contents)?;
            }
        }
        let below_root = format!("={}/", product.home.join("root"));
        let args = items(&container["args"]).map(|arg| text(arg).replace("=/", &below_root));
        Ok(Self { args: args.collect(), product })
    }

    pub fn start(&self) -> Result<Process> {
        Process::spawn(self.product.command("talos-reconciler")?.args(&self.args))
    }
}

/// A kubeconfig for the pod's account, once the authoriser has seen its role.
async fn credentials(world: &World<'_>, spec: &Value) -> Result<String> {
    let name = text(&spec["serviceAccountName"]);
    let account = world.cluster.existing_account("kube-system", name).await?;
    let right = match name.strip_suffix("-wake") {
        None => json!({"verb": "get", "resource": "nodes"}),
        Some(release) => json!({
            "verb": "patch", "group": "apps", "resource": "deployments", "subresource": "scale",
            "namespace": "kube-system", "name": format!("{release}-on-demand"),
        }),
    };
    let review = json!({"spec": {"user": account.user, "resourceAttributes": right}});
    eventually("the chart's role to be in force", async || {
        let reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
        Ok((world.api.create(reviews, &review).await?["status"]["allowed"] == true).then_some(()))
    })
    .await?;
    let mut kubeconfig: Value = serde_json::from_str(&account.kubeconfig)?;
    kubeconfig["contexts"][0]["context"]["namespace"] = "kube-system".into();
    Ok(kubeconfig.to_string())
}

async fn files(world: &World<'_>, spec: &Value, volume: &Value) -> Result<Vec<(String, Vec<u8>)>> {
    let data = async |path: String| -> Result<_> {
        let data = world.api.get(&path).await?["data"].take();
        Ok(data.as_object().cloned().context("no data")?.into_iter())
    };
    if let Some(name) = volume["configMap"]["name"].as_str() {
        let data = data(format!("{NAMESPACE}/configmaps/{name}")).await?;
        return Ok(data.map(|(key, value)| (key, text(&value).into())).collect());
    }
    let name = text(&volume["secret"]["secretName"]);
    let request = format!("/apis/talos.dev/v1alpha1/namespaces/kube-system/serviceaccounts/{name}");
    if let Ok(request) = world.api.get(&request).await {
        ensure!(request["spec"]["roles"] == json!(["os:reader"]), "Talos would refuse {request}");
        // Talos writes a Service's name as the endpoint, which is of no use without cluster DNS.
        let endpoints = (spec["hostNetwork"] == true).then(Vec::new);
        let config = world.talos.talosconfig_with(Credentials { endpoints, ..Default::default() });
        return Ok(vec![("config".into(), config.into())]);
    }
    let data = data(format!("{NAMESPACE}/secrets/{name}")).await?;
    data.map(|(key, value)| Ok((key, BASE64_STANDARD.decode(text(&value))?))).collect()
}
