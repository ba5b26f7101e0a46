locals {
  url = one([for url in aws_lambda_function_url.this : trimsuffix(url.function_url, "/")])
}

module "patches" {
  source = "./modules/patches"

  talos_version = var.talos_version
  controllers   = var.controllers
  audit         = var.audit_webhook ? { url = "${local.url}/audit", token = random_password.token["token"].result } : null
  source_cidrs  = var.source_cidrs != null ? var.source_cidrs : local.subnet_cidrs

  audit_log       = var.audit_log
  audit_file_only = var.audit_webhook_file_only
}

output "control_plane_patches" {
  description = "The config_patches of each control plane machine. They hold the token."
  value       = module.patches.control_plane
  sensitive   = true
}

output "worker_patches" {
  description = "The config_patches of each worker."
  value       = module.patches.worker
}

output "firewall_patches" {
  description = "More config_patches, only for a control plane whose ingress firewall already has rules for ports 50000 and 6443. On any other, they close those ports to everyone else."
  value       = module.patches.firewall
}

output "url" {
  description = "The Function URL, or null if there is none."
  value       = local.url
}

output "token" {
  description = "The bearer token."
  value       = random_password.token["token"].result
  sensitive   = true
}

output "admission_token" {
  description = "The token for `talos-reconciler setup admission`, if admission_webhook is set."
  value       = var.admission_webhook ? random_password.token["admission-token"].result : null
  sensitive   = true
}

output "kubeconfig_secret" {
  description = "The ARN of the secret to put the kubeconfig in."
  value       = aws_secretsmanager_secret.this["kubeconfig"].arn
}

output "talosconfig_secret" {
  description = "The ARN of the secret to put the talosconfig in."
  value       = aws_secretsmanager_secret.this["talosconfig"].arn
}

output "omni_key_secret" {
  description = "The ARN of the secret to put the Omni service account's key in, if omni is set."
  value       = var.omni ? aws_secretsmanager_secret.this["omni-key"].arn : null
}

output "worker_function" {
  description = "The name of the function to invoke for a backfill."
  value       = aws_lambda_function.this["worker"].function_name
}

output "queue_url" {
  description = "The queue of hints, for `talos-reconciler relay --to-sqs`."
  value       = aws_sqs_queue.hints.url
}

output "queue_sender_policy" {
  description = "The IAM policy, as JSON, for whoever sends to the queue."
  value = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sqs:SendMessage", Resource = aws_sqs_queue.hints.arn }]
  })
}

output "security_group_id" {
  description = "The functions' security group, to admit in a control plane's own on AWS."
  value       = aws_security_group.functions.id
}
