output "control_plane" {
  description = "The patches for a control plane machine."
  value       = local.patches.control_plane
  sensitive   = true
}

output "worker" {
  description = "The patches for a worker."
  value       = local.patches.worker
}

output "firewall" {
  description = "The rules that let the functions through a control plane's ingress firewall."
  value = [
    for api, port in { kubernetes = 6443, talos = 50000 } : yamlencode(merge(local.document, {
      kind         = "NetworkRuleConfig"
      name         = "talos-reconciler-${api}"
      portSelector = { protocol = "tcp", ports = [port] }
      ingress      = [for cidr in var.source_cidrs : { subnet = cidr }]
    }))
  ]
}
