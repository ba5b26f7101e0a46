# One package runs as two functions. Anyone can call the URL and so use up its function's
# concurrency; the sweep and the queue must go on meanwhile. ec2.tf explains the third function,
# which exists only on request.

locals {
  # Some regions have no Function URLs, and the module works there as long as nothing needs one.
  has_url = coalesce(var.function_url, var.audit_webhook || var.admission_webhook)

  functions = { for key, function in local.all_functions : key => function if lookup({ http = local.has_url, ec2 = local.asks_ec2 }, key, true) }

  all_functions = {
    http = {
      description = "Answers the Function URL"
      timeout     = 30 # The apiserver waits no longer.
      secrets     = keys(local.secrets)
      environment = var.admission_webhook ? { TALOS_RECONCILER_QUEUE_URL = aws_sqs_queue.hints.url } : {}
    }
    worker = {
      description = "Runs the sweep and drains the queue"
      timeout     = local.worker_timeout
      secrets     = setsubtract(keys(local.secrets), local.tokens)
      environment = local.reaches_sqs ? { TALOS_RECONCILER_QUEUE_URL = aws_sqs_queue.hints.url } : {}
    }
    ec2 = {
      description = "Deletes the Nodes of terminated instances"
      timeout     = 120
      secrets     = setsubtract(keys(local.secrets), local.tokens)
      environment = {}
    }
  }

  # An account with a low quota can reserve nothing, which the worker's setting then shows.
  concurrency = merge(var.reserved_concurrency, {
    ec2 = coalesce(var.reserved_concurrency.ec2, var.reserved_concurrency.worker == -1 ? -1 : 2)
  })

  deletion_reasons = coalesce(join(",", var.node_deletion_reasons), "none")

  # A sweep ends before the next one starts.
  worker_timeout = min(120, var.sweep_minutes * 60 - 5)

  # The function knows these two domains. The provider knows those of the other partitions.
  aws_endpoints = contains(["amazonaws.com", "amazonaws.com.cn"], data.aws_partition.current.dns_suffix) ? {} : {
    for variable, service in merge({ SECRETS_MANAGER = "secretsmanager" }, local.asks_ec2 ? { EC2 = "ec2" } : {}) :
    "AWS_ENDPOINT_URL_${variable}" => "https://${service}.${data.aws_region.current.region}.${data.aws_partition.current.dns_suffix}"
  }
}

data "aws_partition" "current" {}

resource "aws_lambda_function" "this" {
  for_each = local.functions

  function_name    = "${var.name}-${each.key}"
  description      = each.value.description
  role             = aws_iam_role.function[each.key].arn
  filename         = var.package
  source_code_hash = filebase64sha256(var.package)
  runtime          = "provided.al2023"
  handler          = "bootstrap"
  architectures    = [var.architecture]
  memory_size      = var.memory_mb
  timeout          = each.value.timeout
  tags             = var.tags

  reserved_concurrent_executions = local.concurrency[each.key]

  environment {
    variables = merge(
      {
        TALOS_RECONCILER_CONTROLLERS          = join(",", var.controllers)
        TALOS_RECONCILER_LOG_FORMAT           = "json"
        TALOS_RECONCILER_ALLOW_UNREACHABLE    = "true"
        TALOS_RECONCILER_STATUS_LEASE         = "talos-reconciler-external" # As `setup rbac` allows.
        TALOS_RECONCILER_CLOUDWATCH_NAMESPACE = local.metric_namespace
      },
      contains(var.controllers, "node-ipam-controller") ? { TALOS_RECONCILER_ALLOCATE_NODE_CIDRS = "true" } : {},
      contains(var.controllers, "cloud-node-lifecycle") ? { TALOS_RECONCILER_NODE_DELETION_REASONS = local.deletion_reasons } : {},
      {
        for key in each.value.secrets :
        "TALOS_RECONCILER_${upper(replace(key, "-", "_"))}_SECRET" => aws_secretsmanager_secret.this[key].arn
      },
      local.aws_endpoints,
      each.value.environment,
      var.environment,
    )
  }

  vpc_config {
    subnet_ids                  = var.subnet_ids
    security_group_ids          = [aws_security_group.functions.id]
    ipv6_allowed_for_dual_stack = local.ipv6
  }

  # Lambda checks the role's network rights when it creates the function.
  depends_on = [aws_iam_role_policy.function]
}
