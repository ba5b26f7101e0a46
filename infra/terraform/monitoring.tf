# The logs of the function behind the URL outlive it.
resource "aws_cloudwatch_log_group" "function" {
  for_each = { for key, function in local.all_functions : key => function if key != "ec2" || local.asks_ec2 }

  name              = "/aws/lambda/${var.name}-${each.key}"
  retention_in_days = var.log_retention_days
  tags              = var.tags
}

# A sweep fails when any Node does, so this covers whatever the other triggers got wrong. A Node
# whose machine is off does not fail.
resource "aws_cloudwatch_metric_alarm" "sweep" {
  alarm_name          = "${var.name}-sweep"
  alarm_description   = "Three sweeps in a row failed or did not run. Read ${aws_cloudwatch_log_group.function["worker"].name}."
  namespace           = "AWS/Lambda"
  metric_name         = "Errors"
  dimensions          = { FunctionName = aws_lambda_function.this["worker"].function_name }
  statistic           = "Sum"
  period              = var.sweep_minutes * 60
  evaluation_periods  = 3
  comparison_operator = "GreaterThanThreshold"
  threshold           = 0
  treat_missing_data  = "breaching"
  alarm_actions       = var.alarm_actions
  ok_actions          = var.alarm_actions
  tags                = var.tags
}

locals {
  metric_namespace = "talos-reconciler/${var.name}"

  counted = {
    failed      = "failed objects, or did not work"
    unreachable = "initialised Nodes whose machines do not answer"
    drifting    = "Nodes with drift"
    taint_drift = "Nodes whose taints differ from the rules'"
    pending     = "pending certificate requests"
    remaining   = "objects that time did not allow"
  }
}

# Each sweep that worked writes these counts to its log, in the embedded metric format.
resource "aws_cloudwatch_metric_alarm" "count" {
  for_each = { for count, threshold in var.alarm_thresholds : count => threshold if threshold > 0 }

  alarm_name          = "${var.name}-${each.key}"
  alarm_description   = "Three sweeps in a row left ${each.value} or more ${local.counted[each.key]}. Read ${aws_cloudwatch_log_group.function["worker"].name}."
  namespace           = local.metric_namespace
  metric_name         = replace(title(replace(each.key, "_", " ")), " ", "")
  statistic           = "Minimum"
  period              = var.sweep_minutes * 60
  evaluation_periods  = 3
  comparison_operator = "GreaterThanOrEqualToThreshold"
  threshold           = each.value
  treat_missing_data  = each.key == "failed" ? "breaching" : "notBreaching"
  alarm_actions       = var.alarm_actions
  ok_actions          = var.alarm_actions
  tags                = var.tags
}

resource "aws_cloudwatch_metric_alarm" "dead_letters" {
  alarm_name          = "${var.name}-dead-letters"
  alarm_description   = "A hint failed five times. Read it in ${aws_sqs_queue.dead_letters.name}, then purge that queue."
  namespace           = "AWS/SQS"
  metric_name         = "ApproximateNumberOfMessagesVisible"
  dimensions          = { QueueName = aws_sqs_queue.dead_letters.name }
  statistic           = "Maximum"
  period              = 300
  evaluation_periods  = 1
  comparison_operator = "GreaterThanThreshold"
  threshold           = 0
  treat_missing_data  = "notBreaching"
  alarm_actions       = var.alarm_actions
  ok_actions          = var.alarm_actions
  tags                = var.tags
}
