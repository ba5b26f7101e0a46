# Talos machine config patches. A test holds them to those of `talos-reconciler setup talos`.

terraform {
  required_version = ">= 1.9"
}

locals {
  # From 1.14, each Kubernetes component has a document of its own, and Talos refuses a mix.
  layout = tonumber(split(".", var.talos_version)[1]) < 14 ? "single" : "split"

  has_audit = nonsensitive(var.audit != null)
  has_flags = local.has_audit && !var.audit_file_only
  narrows   = var.audit_log == "narrow"
  has_csr   = contains(var.controllers, "node-csr-approval")
  has_nodes = length(setsubtract(var.controllers, ["node-csr-approval"])) > 0

  # Talos mounts this directory in the apiserver's pod, and keeps other users out of it.
  webhook_path = "/var/log/audit/kube/talos-reconciler.kubeconfig"

  webhook_file = {
    op          = "create"
    path        = local.webhook_path
    permissions = parseint("444", 8)
    content = yamlencode({
      apiVersion      = "v1"
      kind            = "Config"
      clusters        = [{ name = "talos-reconciler", cluster = { server = try(var.audit.url, "") } }]
      users           = [{ name = "talos-reconciler", user = { token = try(var.audit.token, "") } }]
      contexts        = [{ name = "talos-reconciler", context = { cluster = "talos-reconciler", user = "talos-reconciler" } }]
      current-context = "talos-reconciler"
    })
  }

  audit_policy = {
    apiVersion = "audit.k8s.io/v1"
    kind       = "Policy"
    omitStages = ["RequestReceived"]
    rules = [{
      level      = "Metadata"
      verbs      = ["create"]
      userGroups = ["system:nodes"]
      resources = concat(
        local.has_nodes ? [{ group = "", resources = ["nodes"] }] : [],
        local.has_csr ? [{ group = "certificates.k8s.io", resources = ["certificatesigningrequests"] }] : [],
      )
    }]
  }

  kubelet            = { extraArgs = { rotate-server-certificates = "true" } }
  controller_manager = { extraArgs = { allocate-node-cidrs = "false" } }

  # By default, the apiserver waits up to 30 s for a batch to fill. Each batch occupies a copy of the
  # function, so with a wait much below 100 ms a burst of Nodes uses up the reserved copies.
  apiserver = {
    extraArgs = {
      audit-webhook-config-file           = local.webhook_path
      audit-webhook-mode                  = "batch"
      audit-webhook-batch-max-wait        = local.narrows ? "100ms" : "1s"
      audit-webhook-batch-throttle-enable = tostring(!local.narrows)
    }
  }

  document = { apiVersion = "v1alpha1" }

  # Each patch has a form for both layouts, unless `single` serves for both.
  every_machine = [
    {
      wanted = contains(var.controllers, "cloud-node")
      single = { cluster = { externalCloudProvider = { enabled = true } } }
    },
    {
      wanted = local.has_csr
      single = { machine = { kubelet = local.kubelet } }
      split  = merge(local.document, { kind = "KubeletConfig" }, local.kubelet)
    },
  ]

  control_plane_only = [
    {
      wanted = contains(var.controllers, "node-ipam-controller")
      single = { cluster = { controllerManager = local.controller_manager } }
      split  = merge(local.document, { kind = "KubeControllerManagerConfig" }, local.controller_manager)
    },
    {
      wanted = local.has_flags && local.narrows
      single = { cluster = { apiServer = { auditPolicy = local.audit_policy } } }
      split  = merge(local.document, { kind = "KubeAuditPolicyConfig", configuration = local.audit_policy })
    },
    {
      wanted = local.has_flags
      single = { cluster = { apiServer = local.apiserver } }
      split  = merge(local.document, { kind = "KubeAPIServerConfig" }, local.apiserver)
    },
    {
      wanted = local.has_audit
      single = { machine = { files = [local.webhook_file] } }
    },
  ]

  patches = {
    for type, patches in { worker = local.every_machine, control_plane = concat(local.every_machine, local.control_plane_only) } :
    type => [for patch in patches : yamlencode(try(patch[local.layout], patch.single)) if patch.wanted]
  }
}
