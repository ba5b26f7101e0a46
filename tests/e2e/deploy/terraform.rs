//! The Terraform module's config patches, evaluated by the real `tofu`. They need no provider;
//! `infra/terraform/check` tests the rest of the module.

use std::fs;
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};
use test_bed::programs::{self, Program, TALOSCTL, TOFU};
use test_bed::{Output, Process, Product, Scratch};

const MODULE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../infra/terraform");
const URL: &str = "https://example.lambda-url.eu-west-1.on.aws";
const TOKEN: &str = "0123456789abcdef";
const EVERY_CONTROLLER: &str = "cloud-node,node-csr-approval,node-ipam-controller";

/// The values of `--audit-log` and `--audit-step`.
#[derive(Clone, Copy)]
struct Audit {
    log: &'static str,
    step: &'static str,
}

const FIRST_STEP: Audit = Audit { log: "whole", step: "file" };
const WHOLE: Audit = Audit { log: "whole", step: "both" };
const NARROW: Audit = Audit { log: "narrow", step: "both" };

#[derive(serde::Deserialize)]
struct Patches {
    control_plane: Vec<String>,
    worker: Vec<String>,
    firewall: Vec<String>,
    /// The hardened example's own.
    example: String,
}

async fn run(program: &Program, files: &Scratch, args: &[&str]) -> Result<Output> {
    let mut command = Command::new(programs::find(program).await?);
    command.current_dir(files.path()).env("HOME", files.path()).args(args);
    Process::spawn(&command)?.wait().await?.exited(0)
}

async fn patches(version: &str, controllers: &str, audit: Option<Audit>) -> Result<Patches> {
    let files = Scratch::new()?;
    for name in ["main.tf", "outputs.tf", "variables.tf"] {
        let text = fs::read(format!("{MODULE}/modules/patches/{name}"))?;
        files.write(&format!("patches/{name}"), text)?;
    }
    let example = format!(
        r#"templatefile("{MODULE}/examples/hardened/control-plane.yaml.tftpl",
           {{pod_cidr = "10.244.0.0/16", private_cidr = "10.0.1.0/24", vip = "10.0.1.10", mesh_auth_key = "key"}})"#
    );
    let all = format!("${{merge(module.patches, {{example = {example}}})}}");
    let root = json!({
        "module": {"patches": {
            "source": "./patches",
            "talos_version": version,
            "controllers": Vec::from_iter(controllers.split(',')),
            "audit": audit.map(|_| json!({"url": format!("{URL}/audit"), "token": TOKEN})),
            "audit_log": audit.map(|audit| audit.log),
            "audit_file_only": audit.is_some_and(|audit| audit.step == "file"),
            "source_cidrs": ["10.200.0.0/26", "2001:db8:200::/64"],
        }},
        "output": {"all": {"value": all, "sensitive": true}},
    });
    files.write("main.tf.json", root.to_string())?;
    run(&TOFU, &files, &["init"]).await?;
    run(&TOFU, &files, &["apply", "-auto-approve"]).await?;
    Ok(serde_json::from_value(run(&TOFU, &files, &["output", "-json", "all"]).await?.json()?)?)
}

/// A fresh machine config with `patches`, which `talosctl validate --strict` has accepted.
async fn validated(machine_type: &str, patches: &[String]) -> Result<String> {
    let files = Scratch::new()?;
    let mut args = vec!["gen", "config", "test", "https://10.0.1.10:6443", "-o", "config.yaml"];
    args.extend(["--output-types", machine_type, "--with-docs=false", "--with-examples=false"]);
    args.extend(patches.iter().flat_map(|patch| ["--config-patch", patch]));
    run(&TALOSCTL, &files, &args).await?;
    run(&TALOSCTL, &files, &["validate", "--strict", "-m", "metal", "-c", "config.yaml"]).await?;
    Ok(fs::read_to_string(files.join("config.yaml"))?)
}

#[tokio::test]
async fn talosctl_accepts_the_patches_of_the_module_and_of_its_example() -> Result<()> {
    let Patches { control_plane, worker, firewall, example } =
        patches("1.12", EVERY_CONTROLLER, Some(NARROW)).await?;
    let config =
        validated("controlplane", &[vec![example], firewall, control_plane].concat()).await?;
    for part in [TOKEN, "ingress: block", "talos-reconciler-talos", "Layer2VIPConfig"] {
        assert!(config.contains(part), "the config lacks {part}");
    }
    assert!(validated("worker", &worker).await?.contains("externalCloudProvider"));
    Ok(())
}

/// Every setting in `patches` as `KIND/PATH=VALUE`, however they are spread over documents.
pub fn settings(patches: &str) -> Result<Vec<String>> {
    fn flatten(path: &str, value: &Value, lines: &mut Vec<String>) -> Result<()> {
        match value {
            Value::Object(map) => map
                .iter()
                .try_for_each(|(key, item)| flatten(&format!("{path}/{key}"), item, lines))?,
            Value::Array(list) => (list.iter().enumerate())
                .try_for_each(|(index, item)| flatten(&format!("{path}/{index}"), item, lines))?,
            Value::String(file) if path.ends_with("/content") => {
                flatten(path, &serde_saphyr::from_str(file)?, lines)?
            }
            _ if path == "/version" => {}
            _ => lines.push(format!("{path}={value}")),
        }
        Ok(())
    }
    let mut lines = Vec::new();
    for document in serde_saphyr::from_multiple::<Value>(patches)? {
        flatten(document["kind"].as_str().unwrap_or_default(), &document, &mut lines)?;
    }
    lines.sort();
    Ok(lines)
}

#[tokio::test]
async fn the_modules_patches_are_those_of_setup() -> Result<()> {
    let product = Product::new("", "")?;
    let token = product.home.write("token", TOKEN)?;
    for (version, controllers, audit) in [
        ("1.9", "cloud-node", Some(WHOLE)),
        ("1.13", "node-csr-approval", Some(NARROW)),
        ("1.13", EVERY_CONTROLLER, None),
        ("1.13", EVERY_CONTROLLER, Some(FIRST_STEP)),
        ("v1.14.0", EVERY_CONTROLLER, Some(NARROW)),
        ("v1.14.0", EVERY_CONTROLLER, Some(WHOLE)),
    ] {
        let Patches { control_plane, worker, .. } = patches(version, controllers, audit).await?;
        for (machine_type, patches) in [("controlplane", control_plane), ("worker", worker)] {
            let mut args =
                vec!["setup", "talos", "--no-pod-access", "--machine-type", machine_type];
            args.extend(["--talos-version", version, "--controllers", controllers]);
            if let Some(Audit { log, step }) = audit {
                args.extend(["--url", URL, "--token-file", &token]);
                args.extend(["--audit-log", log, "--audit-step", step]);
            }
            let printed = product.run(&args).await?.exited(0)?.stdout;
            assert_eq!(settings(&patches.join("---\n"))?, settings(&printed)?, "{args:?}");
        }
    }
    Ok(())
}
