# One package runs as two functions. Anyone can call the URL and so use up its function's
# concurrency; the sweep and the queue must go on meanwhile.

locals {
  functions = {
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
      environment = {}
    }
  }

  # A sweep ends before the next one starts.
  worker_timeout = min(120, var.sweep_minutes * 60 - 5)
}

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

  reserved_concurrent_executions = var.reserved_concurrency[each.key]

  environment {
    variables = merge(
      {
        TALOS_RECONCILER_CONTROLLERS = join(",", var.controllers)
        TALOS_RECONCILER_LOG_FORMAT  = "json"
      },
      contains(var.controllers, "node-ipam-controller") ? { TALOS_RECONCILER_ALLOCATE_NODE_CIDRS = "true" } : {},
      {
        for key in each.value.secrets :
        "TALOS_RECONCILER_${upper(replace(key, "-", "_"))}_SECRET" => aws_secretsmanager_secret.this[key].arn
      },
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

# The apiserver cannot sign requests for IAM, so the URL is public and the function checks a token.
resource "aws_lambda_function_url" "this" {
  function_name      = aws_lambda_function.this["http"].function_name
  authorization_type = "NONE"
}

# With only one of these two grants, the URL answers 403.
resource "aws_lambda_permission" "url" {
  statement_id           = "PublicUrl"
  function_name          = aws_lambda_function_url.this.function_name
  principal              = "*"
  action                 = "lambda:InvokeFunctionUrl"
  function_url_auth_type = "NONE"
}

resource "aws_lambda_permission" "invoke_through_url" {
  statement_id             = "InvokeThroughUrl"
  function_name            = aws_lambda_function_url.this.function_name
  principal                = "*"
  action                   = "lambda:InvokeFunction"
  invoked_via_function_url = true
}
