//! What `setup` prints, given to the real talosctl, kubectl and kube-apiserver.

use std::process::Command;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use test_bed::programs::{self, KUBECTL, Program, TALOSCTL};
use test_bed::{
    Authority, Cluster, Node, Options, Output, Process, Product, Webhook, eventually, unique,
};

use crate::deploy::terraform::settings;
use crate::docs::Page;
use crate::world::{World, assert_mentions};

const ALL: &str = "--controllers=*,node-csr-approval,node-ipam-controller,cloud-node-lifecycle";
const HOOK: &str = "--url=https://function.example/ --token-file=token";
const TOKEN: &str = "s3cret-0123456789";

/// An installation with no credentials, and a token in the file `token`.
fn offline(token: &str) -> Result<Product> {
    let product = Product::new("", "")?;
    product.home.write("token", token)?;
    Ok(product)
}

async fn setup(product: &Product, args: &str) -> Result<Output> {
    product.run(&Vec::from_iter(["setup"].into_iter().chain(args.split_whitespace()))).await
}

async fn documents(product: &Product, args: &str) -> Result<Vec<Value>> {
    Ok(serde_saphyr::from_multiple(&setup(product, args).await?.exited(0)?.stdout)?)
}

/// Runs `program` in the product's home.
async fn tool(product: &Product, program: &Program, args: &str) -> Result<Output> {
    let mut command = Command::new(programs::find(program).await?);
    command.current_dir(product.home.path()).envs(&product.env).args(args.split_whitespace());
    Process::spawn(&command)?.wait().await
}

/// A fresh machine config with the patch of `setup talos ARGS`, which talosctl has found valid.
async fn machine_config(product: &Product, machine: &str, args: &str) -> Result<Value> {
    let patch = setup(product, &format!("talos --machine-type={machine} {args}")).await?;
    product.home.write("patch.yaml", patch.exited(0)?.stdout)?;
    let generate = format!(
        "gen config test https://192.0.2.1:6443 --config-patch=@patch.yaml -t {machine} -o -"
    );
    let config = tool(product, &TALOSCTL, &generate).await?.exited(0)?.stdout;
    product.home.write("machine.yaml", &config)?;
    tool(product, &TALOSCTL, "validate --strict --mode=cloud -c machine.yaml").await?.exited(0)?;
    Ok(serde_saphyr::from_multiple::<Value>(&config)?.remove(0))
}

/// Pipes `setup ARGS` to `kubectl apply`, as the administrator.
async fn apply(world: &World<'_>, args: &str, flags: &str) -> Result<Output> {
    world
        .product
        .home
        .write("objects.yaml", setup(&world.product, args).await?.exited(0)?.stdout)?;
    let admin = world.cluster.admin_kubeconfig()?;
    let apply = format!("apply --validate=strict -f objects.yaml --kubeconfig={admin} {flags}");
    tool(&world.product, &KUBECTL, &apply).await?.exited(0)
}

/// A cluster whose apiserver has the policy, the file and the flags that Talos would give it.
async fn patched_cluster(webhook: &Webhook, product: &Product, args: &str) -> Result<Cluster> {
    product.home.write("ca.crt", webhook.authority.certificate())?;
    let hook = format!("--url=https://{}/ --token-file=token --ca-file=ca.crt", webhook.address);
    let config = machine_config(product, "controlplane", &format!("{hook} {args}")).await?;
    let (file, apiserver) = (&config["machine"]["files"][0], &config["cluster"]["apiServer"]);
    let written = product.home.write("hook", file["content"].as_str().context("no file")?)?;
    let policy = product.home.write("policy", apiserver["auditPolicy"].to_string())?;
    let mut apiserver_flags = vec![format!("--audit-policy-file={policy}")];
    for (flag, value) in apiserver["extraArgs"].as_object().context("no flags")? {
        let value =
            if *value == file["path"] { &written } else { value.as_str().context("text")? };
        apiserver_flags.push(format!("--{flag}={value}"));
    }
    Cluster::start(Options { apiserver_flags, ..Options::default() }).await
}

#[tokio::test]
async fn an_apiserver_with_the_patch_triggers_an_initialisation() -> Result<()> {
    for (extent, token) in
        [("--audit-log=narrow", r#"a: 'b" #c \d {e} 0123"#), ("", "0123456789012e456")]
    {
        let webhook = Webhook { token: token.into(), ..Webhook::new()? };
        let operator = offline(&format!("# newest first\n{token}\n{TOKEN}\n"))?;
        let args = format!("{extent} --audit-step=both {ALL}");
        let cluster = patched_cluster(&webhook, &operator, &args).await?;
        let world = World::on(&cluster).await?;
        let _server = world.product.serve_webhook(&webhook, &[]).await?;
        let member = world.join().await?;
        let node = world.api.released(&member.name).await?;
        assert_eq!(node.provider_id(), Some(&*member.metal_id()));
        assert_eq!(world.requests()?.is_empty(), !extent.is_empty(), "what the audit log keeps");
    }
    Ok(())
}

#[tokio::test]
async fn the_patch_has_only_what_the_controllers_need() -> Result<()> {
    let product = offline(TOKEN)?;
    let settings = [
        "/cluster/externalCloudProvider/enabled",
        "/machine/kubelet/extraArgs/rotate-server-certificates",
        "/machine/features/kubernetesTalosAPIAccess/enabled",
        "/cluster/controllerManager/extraArgs/allocate-node-cidrs",
        "/machine/files",
    ];
    for (machine, args, expected) in [
        ("controlplane", "", [true, false, true, false, false]),
        ("controlplane", &format!("{ALL} {HOOK}"), [true; 5]),
        ("controlplane", &format!("--no-pod-access {HOOK}"), [true, false, false, false, true]),
        ("worker", &format!("{ALL} {HOOK}"), [true, true, false, false, false]),
        ("worker", "--controllers=node-ipam-controller", [false; 5]),
    ] {
        let config = machine_config(&product, machine, args).await?;
        assert_eq!(settings.map(|path| config.pointer(path).is_some()), expected, "{args}");
    }
    Ok(())
}

#[tokio::test]
async fn the_patch_for_1_14_has_the_same_settings_in_their_own_documents() -> Result<()> {
    let product = offline(TOKEN)?;
    let args = format!("talos {ALL} {HOOK} -n ccm --audit-step=both --audit-log=narrow");
    let old = documents(&product, &args).await?.remove(0);
    let (machine, cluster) = (&old["machine"], &old["cluster"]);
    let document = |kind: &str, mut body: Value| {
        (body["apiVersion"], body["kind"]) = ("v1alpha1".into(), kind.into());
        body
    };
    let access = json!({"allowedRoles": ["os:reader"], "allowedKubernetesNamespaces": ["ccm"]});
    let apiserver = &cluster["apiServer"];
    let expected = [
        json!({
            "machine": {"files": machine["files"]},
            "cluster": {"externalCloudProvider": {"enabled": true}},
        }),
        document("KubeletConfig", machine["kubelet"].clone()),
        document("KubeTalosAPIAccessConfig", access),
        document("KubeControllerManagerConfig", cluster["controllerManager"].clone()),
        document("KubeAuditPolicyConfig", json!({"configuration": apiserver["auditPolicy"]})),
        document("KubeAPIServerConfig", json!({"extraArgs": apiserver["extraArgs"]})),
    ];
    assert_eq!(documents(&product, &format!("{args} --talos-version=v1.14.0")).await?, expected);
    Ok(())
}

#[tokio::test]
async fn the_two_audit_steps_make_the_whole_patch_and_the_first_names_no_flag() -> Result<()> {
    let product = offline(TOKEN)?;
    for version in ["1.13", "1.14"] {
        let args = format!("talos {ALL} {HOOK} --talos-version={version} --audit-log=narrow");
        let step = async |step| {
            settings(
                &setup(&product, &format!("{args} --audit-step={step}")).await?.exited(0)?.stdout,
            )
        };
        let mut steps = step("file").await?;
        assert!(!steps.concat().contains("audit-webhook"));
        steps.extend(step("flags").await?);
        steps.sort();
        assert_eq!(steps, step("both").await?);
    }
    for step in ["file", "flags"] {
        machine_config(&product, "controlplane", &format!("{HOOK} --audit-step={step}")).await?;
    }
    Ok(())
}

#[tokio::test]
async fn no_patch_replaces_the_audit_policy_or_can_stop_an_apiserver_unless_asked_to() -> Result<()>
{
    let product = offline(TOKEN)?;
    let has = async |args: &str, setting| {
        let patch = documents(&product, &format!("talos {HOOK} {args}")).await?;
        anyhow::Ok(json!(patch).to_string().contains(setting))
    };
    for version in ["--talos-version=1.13", "--talos-version=1.14"] {
        for step in ["", "--audit-step=file", "--audit-step=flags", "--audit-step=both"] {
            let args = format!("{version} {step}");
            assert!(!has(&args, "audit.k8s.io").await?, "{args}");
            let is_asked = step.ends_with("flags") || step.ends_with("both");
            assert_eq!(has(&args, "audit-webhook-config-file").await?, is_asked, "{args}");
        }
    }
    Ok(())
}

#[test]
fn the_documented_trigger_commands_cover_certificate_requests() -> Result<()> {
    let triggers = ["serve", "relay", "setup talos", "setup admission", "setup rbac"];
    for page in ["docs/triggers.md", "docs/lambda.md", "docs/knative.md"] {
        let scripts = Page::read(page)?.blocks.into_iter().filter(|block| block.language == "sh");
        let text = Vec::from_iter(scripts.map(|block| block.text)).join("\n").replace("\\\n", "");
        for line in text.lines() {
            if triggers.iter().any(|name| line.starts_with(&format!("talos-reconciler {name} "))) {
                assert_mentions(line, &["--controllers cloud-node,node-csr-approval"]);
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_notes_say_that_talos_shares_its_allowed_roles_between_namespaces() -> Result<()> {
    let product = offline(TOKEN)?;
    assert_mentions(setup(&product, "talos -n ccm").await?.stderr, &["os:admin", "ccm gains"]);
    assert!(!setup(&product, "talos --no-pod-access").await?.stderr.contains("os:admin"));
    Ok(())
}

#[tokio::test]
async fn the_notes_tell_of_the_reboot_the_audit_log_and_the_token() -> Result<()> {
    let product = offline(TOKEN)?;
    for (extent, cost) in [("narrow", "narrows"), ("whole", "million")] {
        let output =
            setup(&product, &format!("talos {HOOK} --audit-step=both --audit-log={extent}"))
                .await?;
        assert_mentions(&output.stderr, &["reboot", cost, "token is in"]);
        assert_mentions(&output.stdout, &["reboot", cost]);
        assert!(!output.stderr.contains("s3cret"));
    }
    assert!(!setup(&product, "talos").await?.stderr.to_lowercase().contains("reboot"));
    Ok(())
}

#[tokio::test]
async fn what_cannot_work_is_refused_with_the_reason_and_no_secret() -> Result<()> {
    let product = offline("s3cret/+=0123456789")?;
    product.home.write("empty", "# none\n")?;
    product.home.write("accented", "s3cret-0123456789\u{e9}")?;
    product.home.write("short", "s3cret")?;
    for (args, reason) in [
        ("talos --token-file=token --url=http://a.example", "does not send the token"),
        ("talos --token-file=token --url=https://a.example/?key=s3cret", "query"),
        ("talos --token-file=token --url=https://me:s3cret@a.example", "password"),
        ("talos --token-file=token --url=a.example:443", "absolute URL"),
        ("talos --url=https://a.example", "--token-file"),
        ("talos --url=https://a.example --token-file=empty", "no token"),
        ("talos --url=https://a.example --token-file=accented", "ASCII"),
        ("talos --url=https://a.example --token-file=absent", "absent"),
        ("talos --url=https://a.example --token-file=token --ca-file=token", "certificate"),
        ("talos --audit-step=file", "--url"),
        ("rbac --user=", "--user"),
        ("talos --namespace=Kube_System", "lower-case"),
        ("admission --admission-token-file=token --url=http://a.example", "TLS"),
        ("admission --admission-token-file=token --url=https://a.example", "URL path"),
        ("admission --admission-token-file=short --url=https://a.example", "16"),
    ] {
        let output = setup(&product, args).await?.exited(2)?;
        assert_mentions(&output.stderr, &[reason]);
        assert!(output.stdout.is_empty() && !output.stderr.contains("s3cret"), "{output:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_key_in_the_ca_file_is_not_printed() -> Result<()> {
    let (product, pair) = (offline(TOKEN)?, Authority::new()?.server()?);
    product.home.write("both.pem", pair.key + &pair.certificate)?;
    let args = "admission --url=https://a.example --admission-token-file=token --ca-file=both.pem";
    let client = &documents(&product, args).await?[0]["webhooks"][0]["clientConfig"];
    assert_eq!(client["caBundle"], BASE64_STANDARD.encode(pair.certificate));
    Ok(())
}

#[tokio::test]
async fn the_apiserver_accepts_the_admission_webhook_and_it_cannot_block_a_node() -> Result<()> {
    let world = World::new().await?;
    world.product.home.write("token", TOKEN)?;
    let args = format!("admission --url=https://127.0.0.1:1/ --admission-token-file=token {ALL}");
    let accepted = apply(&world, &args, "--dry-run=server -o json").await?.json()?;
    let webhooks = accepted["webhooks"].as_array().context("no webhooks")?;
    let resources =
        Vec::from_iter(webhooks.iter().map(|webhook| &webhook["rules"][0]["resources"][0]));
    assert_eq!(resources, ["nodes", "certificatesigningrequests"]);
    for webhook in webhooks {
        assert_eq!(
            webhook["clientConfig"]["url"],
            format!("https://127.0.0.1:1/admission/{TOKEN}")
        );
        assert!(webhook["failurePolicy"] == "Ignore" && webhook["timeoutSeconds"] == 2);
    }
    Ok(())
}

#[tokio::test]
async fn the_admission_webhook_triggers_an_initialisation() -> Result<()> {
    let (cluster, webhook) = (Cluster::start(Options::default()).await?, Webhook::new()?);
    let world = World::on(&cluster).await?;
    world.product.home.write("token", "a.B_c~1-2-0123456789")?;
    world.product.home.write("ca.crt", webhook.authority.certificate())?;
    let flag = "--admission-token-file=token";
    let _server = world.product.serve_webhook(&webhook, &[flag]).await?;
    let args = format!("admission --url=https://{} --ca-file=ca.crt {flag}", webhook.address);
    apply(&world, &args, "").await?;
    // The apiserver learns of a webhook some time after it is stored, and calls it only once.
    eventually("a Node to be released", async || {
        world.join().await?;
        let mut nodes = world.api.list("/api/v1/nodes").await?.into_iter().map(Node);
        Ok(nodes.any(|node| node.is_released()).then_some(()))
    })
    .await
}

/// The rows of `kubectl auth can-i --list` for resources, but for those that every user has.
async fn rights(product: &Product, namespace: &str) -> Result<Vec<String>> {
    let list = format!("auth can-i --list --no-headers -n {namespace}");
    let rows = tool(product, &KUBECTL, &list).await?.exited(0)?.stdout;
    let rows = rows.lines().filter(|row| !row.starts_with(' ') && !row.starts_with("selfsubject"));
    let words =
        |row: &str| Vec::from_iter(row.split_whitespace().filter(|word| *word != "[]")).join(" ");
    let mut rights: Vec<_> = rows.map(words).collect();
    rights.sort();
    Ok(rights)
}

#[tokio::test]
async fn the_kubeconfig_initialises_a_node_and_can_do_no_more() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let _tokens = cluster.start_controller_manager(&["serviceaccount-token-controller"]).await?;
    let (world, admin) = (World::on(&cluster).await?, cluster.admin_kubeconfig()?);
    apply(&world, "rbac", "").await?;
    let secret = "/api/v1/namespaces/kube-system/secrets/talos-reconciler-external";
    let issued = async || Ok(world.api.get(secret).await?.get("data").cloned());
    eventually("the token", issued).await?;

    let server = cluster.url().replace("127.0.0.1", "localhost");
    let args = format!("kubeconfig --kubeconfig={admin} --server={server}");
    let printed = setup(&world.product, &args).await?.exited(0)?.stdout;
    assert!(printed.contains(&server) && !printed.contains("client-"), "{printed}");
    world.product.home.write("kubeconfig", printed)?;
    world.expect(&world.join().await?, "initialized").await?;

    let least = ["nodes [get list patch watch]", "nodes/status [patch]"];
    let status = [
        "leases.coordination.k8s.io [list]",
        "leases.coordination.k8s.io [talos-reconciler-external] [create patch]",
    ];
    assert_eq!(rights(&world.product, "kube-system").await?, [status, least].concat());
    assert_eq!(
        rights(&world.product, "default").await?,
        ["events [create get patch]", least[0], least[1]]
    );

    apply(&world, &format!("rbac --relay --claim-namespace=claims {ALL}"), "").await?;
    let most = [
        "certificatesigningrequests.certificates.k8s.io [get list watch]",
        "certificatesigningrequests.certificates.k8s.io/approval [patch]",
        "leases.coordination.k8s.io [create delete list watch]",
        "nodes [delete get list patch watch]",
        "nodes/status [patch]",
        "signers.certificates.k8s.io [kubernetes.io/kubelet-serving] [approve]",
    ];
    assert_eq!(rights(&world.product, "claims").await?, most);
    let leases = "leases.coordination.k8s.io [get]".to_owned();
    assert!(rights(&world.product, "kube-node-lease").await?.contains(&leases));
    Ok(())
}

#[tokio::test]
async fn the_roles_can_be_bound_to_a_user_or_a_group_with_no_service_account() -> Result<()> {
    let world = World::new().await?;
    for flag in ["user", "group"] {
        let (name, user, group) = (unique("roles"), unique("me@example.com"), unique("team"));
        let subject = if flag == "user" { &user } else { &group };
        let applied = apply(&world, &format!("rbac --name={name} --{flag}={subject}"), "").await?;
        assert!(!applied.stdout.contains("serviceaccount") && !applied.stdout.contains("secret"));

        let pair = world.cluster.authority().client(&user, Some(&group))?;
        world.product.home.write("kubeconfig", world.cluster.certificate_kubeconfig(&pair))?;
        let api = world.cluster.user(&user, &group)?;
        eventually("the binding", async || Ok(api.list("/api/v1/nodes").await.ok())).await?;
        world.expect(&world.join().await?, "initialized").await?;
    }
    Ok(())
}

#[tokio::test]
async fn without_the_right_secret_no_kubeconfig_is_printed() -> Result<()> {
    let (world, other) = (World::new().await?, unique("other"));
    let secret = json!({"metadata": {"name": other}, "stringData": {"token": "a", "ca.crt": "b"}});
    world.api.create("/api/v1/namespaces/kube-system/secrets", &secret).await?;
    let admin = format!("--kubeconfig={}", world.cluster.admin_kubeconfig()?);
    for (args, status, words) in [
        (admin.clone(), 1, ["does not exist", "setup rbac"]),
        (format!("{admin} --name={other}"), 1, ["not a service account's", "--name"]),
        (String::new(), 1, ["403", "administrator"]),
        (format!("{admin} --server=http://a.example"), 2, ["--server", "https"]),
    ] {
        let output = setup(&world.product, &format!("kubeconfig {args}")).await?.exited(status)?;
        assert_mentions(&output.stderr, &words);
        assert_eq!(output.stdout, "");
    }
    Ok(())
}
