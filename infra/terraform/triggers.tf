# What calls the worker: the queue of hints, and the schedule.

resource "aws_sqs_queue" "hints" {
  name                       = "${var.name}-hints"
  visibility_timeout_seconds = 6 * local.worker_timeout
  sqs_managed_sse_enabled    = true
  tags                       = var.tags

  redrive_policy = jsonencode({
    deadLetterTargetArn = aws_sqs_queue.dead_letters.arn
    maxReceiveCount     = 5
  })
}

resource "aws_sqs_queue" "dead_letters" {
  name                      = "${var.name}-dead-letters"
  message_retention_seconds = 14 * 24 * 3600
  sqs_managed_sse_enabled   = true
  tags                      = var.tags
}

resource "aws_lambda_event_source_mapping" "hints" {
  event_source_arn = aws_sqs_queue.hints.arn
  function_name    = aws_lambda_function.this["worker"].arn
  batch_size       = 10
  tags             = var.tags

  # Without this, the messages that failed are deleted with the rest.
  function_response_types = ["ReportBatchItemFailures"]

  scaling_config {
    maximum_concurrency = max(2, var.reserved_concurrency.worker - 1)
  }
}

resource "aws_scheduler_schedule" "sweep" {
  name                = "${var.name}-sweep"
  schedule_expression = "rate(${var.sweep_minutes} ${var.sweep_minutes == 1 ? "minute" : "minutes"})"

  flexible_time_window {
    mode = "OFF"
  }

  target {
    arn      = aws_lambda_function.this["worker"].arn
    role_arn = aws_iam_role.schedule.arn
    input    = jsonencode({ all = true })

    retry_policy {
      maximum_retry_attempts = 0
    }
  }
}

# The next sweep is the retry.
resource "aws_lambda_function_event_invoke_config" "sweep" {
  function_name                = aws_lambda_function.this["worker"].function_name
  maximum_retry_attempts       = 0
  maximum_event_age_in_seconds = var.sweep_minutes * 60
}
