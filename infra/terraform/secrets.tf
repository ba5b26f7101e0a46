# The kubeconfig and talosconfig secrets are made empty. That keeps the cluster's credentials out
# of the state, and lets the URL exist before the cluster does.

locals {
  tokens = toset(concat(["token"], var.admission_webhook ? ["admission-token"] : []))

  # The function takes a config without content for "no config", and would keep what the last rule set.
  no_rules     = "transformations: []\n"
  is_blank     = can(regex("^\\x{FEFF}?(\\s|#[^\\r\\n]*|---|\\.\\.\\.)*$", coalesce(var.cloud_config, " ")))
  cloud_config = local.is_blank ? local.no_rules : var.cloud_config

  secrets = merge(
    {
      cloud-config = "ccm-config.yaml"
      kubeconfig   = "Credentials for Kubernetes"
      talosconfig  = "Credentials for Talos, with the role os:reader"
      token        = "The Function URL's bearer tokens, one a line"
    },
    var.admission_webhook ? { admission-token = "The token in the admission webhook's path" } : {},
    var.omni ? { omni-key = "The key of an Omni service account with the role Reader" } : {},
  )
}

resource "aws_secretsmanager_secret" "this" {
  for_each = local.secrets

  # A deleted secret holds on to its name for a month.
  name_prefix = "${var.name}/${each.key}-"
  description = each.value
  tags        = var.tags
}

resource "random_password" "token" {
  for_each = local.tokens

  length  = 48
  special = false
}

resource "aws_secretsmanager_secret_version" "token" {
  for_each = local.tokens

  secret_id     = aws_secretsmanager_secret.this[each.key].id
  secret_string = random_password.token[each.key].result
}

resource "aws_secretsmanager_secret_version" "cloud_config" {
  secret_id     = aws_secretsmanager_secret.this["cloud-config"].id
  secret_string = local.cloud_config
}

moved {
  from = aws_secretsmanager_secret_version.cloud_config[0]
  to   = aws_secretsmanager_secret_version.cloud_config
}
