# The Function URL, which the apiserver's webhooks call.

# The apiserver cannot sign requests for IAM, so the URL is public and the function checks a token.
resource "aws_lambda_function_url" "this" {
  count = local.has_url ? 1 : 0

  function_name      = aws_lambda_function.this["http"].function_name
  authorization_type = "NONE"
}

# With only one of these two grants, the URL answers 403.
resource "aws_lambda_permission" "url" {
  count = local.has_url ? 1 : 0

  statement_id           = "PublicUrl"
  function_name          = aws_lambda_function_url.this[0].function_name
  principal              = "*"
  action                 = "lambda:InvokeFunctionUrl"
  function_url_auth_type = "NONE"
}

resource "aws_lambda_permission" "invoke_through_url" {
  count = local.has_url ? 1 : 0

  statement_id             = "InvokeThroughUrl"
  function_name            = aws_lambda_function_url.this[0].function_name
  principal                = "*"
  action                   = "lambda:InvokeFunction"
  invoked_via_function_url = true
}

# A function in a VPC becomes inactive after 14 idle days, and its next call fails. In a quiet
# cluster that call would be a new Node's. The function ignores this event.
resource "aws_scheduler_schedule" "keep_active" {
  count = local.has_url ? 1 : 0

  name                = "${var.name}-keep-active"
  schedule_expression = "rate(1 day)"

  flexible_time_window {
    mode = "OFF"
  }

  target {
    arn      = aws_lambda_function.this["http"].arn
    role_arn = aws_iam_role.schedule.arn
    input    = jsonencode({ detail-type = "Keep Active" })
  }
}

# A new URL would have another host name, and each control plane would need a patch and a reboot.
moved {
  from = aws_lambda_function_url.this
  to   = aws_lambda_function_url.this[0]
}

moved {
  from = aws_lambda_permission.url
  to   = aws_lambda_permission.url[0]
}

moved {
  from = aws_lambda_permission.invoke_through_url
  to   = aws_lambda_permission.invoke_through_url[0]
}
