data "aws_caller_identity" "current" {}

locals {
  # What Lambda needs to join a VPC. These take no resource.
  interface_actions = [
    "ec2:AssignPrivateIpAddresses",
    "ec2:CreateNetworkInterface",
    "ec2:DeleteNetworkInterface",
    "ec2:DescribeNetworkInterfaces",
    "ec2:DescribeSubnets",
    "ec2:UnassignPrivateIpAddresses",
  ]

  queue_actions = {
    http   = var.admission_webhook ? ["sqs:SendMessage"] : []
    worker = ["sqs:DeleteMessage", "sqs:GetQueueAttributes", "sqs:ReceiveMessage"]
    ec2    = []
  }
}

resource "aws_iam_role" "function" {
  for_each = local.functions

  name = "${var.name}-${each.key}"
  tags = var.tags

  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "lambda.amazonaws.com" } }]
  })
}

resource "aws_iam_role_policy" "function" {
  for_each = local.functions

  name = "function"
  role = aws_iam_role.function[each.key].id

  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [for statement in [
      {
        Sid      = "Logs"
        Effect   = "Allow"
        Action   = ["logs:CreateLogStream", "logs:PutLogEvents"]
        Resource = ["${aws_cloudwatch_log_group.function[each.key].arn}:*"]
      },
      {
        Sid      = "Secrets"
        Effect   = "Allow"
        Action   = ["secretsmanager:GetSecretValue"]
        Resource = [for key in each.value.secrets : aws_secretsmanager_secret.this[key].arn]
      },
      {
        Sid      = "Queue"
        Effect   = "Allow"
        Action   = local.queue_actions[each.key]
        Resource = [aws_sqs_queue.hints.arn]
      },
      {
        # This action cannot be limited to certain instances.
        Sid      = "Instances"
        Effect   = "Allow"
        Action   = local.asks_ec2 ? ["ec2:DescribeInstances", "ec2:DescribeNetworkInterfaces"] : []
        Resource = ["*"]
      },
      {
        Sid      = "Interfaces"
        Effect   = "Allow"
        Action   = local.interface_actions
        Resource = ["*"]
      },
      {
        # The key is set on calls from the function's code, and not on Lambda's own.
        Sid       = "InterfacesNotFromCode"
        Effect    = "Deny"
        Action    = local.interface_actions
        Resource  = ["*"]
        Condition = { ArnLike = { "lambda:SourceFunctionArn" = "arn:*:lambda:*:*:function:${var.name}-${each.key}" } }
      },
    ] : statement if length(statement.Action) > 0]
  })
}

resource "aws_iam_role" "schedule" {
  name = "${var.name}-schedule"
  tags = var.tags

  assume_role_policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Action    = "sts:AssumeRole"
      Principal = { Service = "scheduler.amazonaws.com" }
      Condition = { StringEquals = { "aws:SourceAccount" = data.aws_caller_identity.current.account_id } }
    }]
  })
}

resource "aws_iam_role_policy" "schedule" {
  name = "sweep"
  role = aws_iam_role.schedule.id

  policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "lambda:InvokeFunction", Resource = [for key, function in aws_lambda_function.this : function.arn if key != "ec2"] }]
  })
}
