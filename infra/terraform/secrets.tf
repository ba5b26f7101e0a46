# The kubeconfig and talosconfig secrets are made empty. That keeps the cluster's credentials out
# of the state, and lets the URL exist before the cluster does.

locals {
  tokens = toset(concat(["token"], var.admission_webhook ? ["admission-token"] : []))

  # Whether there is a config is no secret, even if its text is.
  has_cloud_config = nonsensitive(sensitive(var.cloud_config != null))

  secrets = merge(
    {
      kubeconfig  = "Credentials for Kubernetes"
      talosconfig = "Credentials for Talos, with the role os:reader"
      token       = "The Function URL's bearer tokens, one a line"
    },
    var.admission_webhook ? { admission-token = "The token in the admission webhook's path" } : {},
    var.omni ? { omni-key = "The key of an Omni service account with the role Reader" } : {},
    local.has_cloud_config ? { cloud-config = "ccm-config.yaml" } : {},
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
  count = local.has_cloud_config ? 1 : 0

  secret_id     = aws_secretsmanager_secret.this["cloud-config"].id
  secret_string = var.cloud_config
}
