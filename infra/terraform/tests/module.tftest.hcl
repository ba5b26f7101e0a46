# The provider checks the form of an ARN, which a made-up string does not have.
mock_provider "aws" {
  mock_resource "aws_iam_role" {
    defaults = { arn = "arn:aws:iam::123456789012:role/role" }
  }
  mock_resource "aws_sqs_queue" {
    defaults = { arn = "arn:aws:sqs:eu-west-1:123456789012:queue" }
  }
  mock_resource "aws_lambda_function" {
    defaults = { arn = "arn:aws:lambda:eu-west-1:123456789012:function:function" }
  }
  mock_resource "aws_lambda_function_url" {
    defaults = { function_url = "https://function.example.com/" }
  }
  mock_resource "aws_cloudwatch_event_rule" {
    defaults = { arn = "arn:aws:events:eu-west-1:123456789012:rule/rule" }
  }
  mock_data "aws_partition" {
    defaults = { dns_suffix = "amazonaws.com" }
  }
  mock_data "aws_subnet" {
    defaults = { cidr_block = "10.200.0.0/26", ipv6_cidr_block = "2001:db8:200::/64" }
  }
}

variables {
  package              = "versions.tf" # Any file will do.
  talos_version        = "1.12"
  subnet_ids           = ["subnet-1"]
  control_plane_cidrs  = ["10.0.1.0/24"]
  create_vpc_endpoints = false
}

run "the_patches_lead_to_the_function" {
  assert {
    condition = alltrue([
      for text in ["https://function.example.com/audit", aws_secretsmanager_secret_version.token["token"].secret_string] :
      strcontains(join("", output.control_plane_patches), text)
    ])
    error_message = "The audit webhook lacks the function's URL or its token."
  }
  assert {
    condition     = issensitive(output.control_plane_patches) && issensitive(output.token) && !strcontains(join("", output.worker_patches), output.token)
    error_message = "The token is shown."
  }
  assert {
    condition     = [for patch in output.firewall_patches : yamldecode(patch).ingress[*].subnet] == [for _ in range(2) : ["10.200.0.0/26"]]
    error_message = "The firewall does not admit exactly the functions' subnet."
  }
  assert {
    condition     = !strcontains(aws_iam_role_policy.function["http"].policy, "sqs:")
    error_message = "Without admission, the public function has no use for the queue."
  }
}

run "only_the_public_function_has_tokens_and_only_the_worker_reads_the_queue" {
  variables {
    admission_webhook = true
    cloud_config      = "global: {clusterName: a}"
  }

  assert {
    condition = {
      for name, function in aws_lambda_function.this :
      name => join(" ", [for key in keys(function.environment[0].variables) : trimprefix(key, "TALOS_RECONCILER_")])
      } == {
      http   = "ADMISSION_TOKEN_SECRET ALLOW_UNREACHABLE CLOUDWATCH_NAMESPACE CLOUD_CONFIG_SECRET CONTROLLERS KUBECONFIG_SECRET LOG_FORMAT QUEUE_URL STATUS_LEASE TALOSCONFIG_SECRET TOKEN_SECRET"
      worker = "ALLOW_UNREACHABLE CLOUDWATCH_NAMESPACE CLOUD_CONFIG_SECRET CONTROLLERS KUBECONFIG_SECRET LOG_FORMAT QUEUE_URL STATUS_LEASE TALOSCONFIG_SECRET"
    }
    error_message = "A function has the wrong variables."
  }
  assert {
    condition = alltrue([
      for name, policy in aws_iam_role_policy.function :
      toset(one([for it in jsondecode(policy.policy).Statement : it.Resource if it.Sid == "Secrets"])) ==
      toset([for key, value in aws_lambda_function.this[name].environment[0].variables : value if endswith(key, "_SECRET")])
    ])
    error_message = "A role does not read exactly its function's secrets."
  }
  assert {
    condition     = flatten(regexall("sqs:[A-Z]\\w+", aws_iam_role_policy.function["http"].policy)) == ["sqs:SendMessage"]
    error_message = "The public function may do more than send hints."
  }
  assert {
    condition     = output.admission_token != output.token
    error_message = "The admission token, which the apiserver logs, opens the other routes."
  }
  assert {
    condition     = aws_lambda_event_source_mapping.hints.scaling_config[0].maximum_concurrency < aws_lambda_function.this["worker"].reserved_concurrent_executions
    error_message = "The queue can crowd out the sweep."
  }
}

run "a_machine_that_is_off_raises_no_alarm_by_default" {
  assert {
    condition = { for alarm in aws_cloudwatch_metric_alarm.count : alarm.metric_name => alarm.treat_missing_data } == {
      Failed = "breaching", Pending = "notBreaching", TaintDrift = "notBreaching"
    }
    error_message = "The default alarms are wrong."
  }
  assert {
    condition     = aws_cloudwatch_metric_alarm.count["failed"].namespace == aws_lambda_function.this["worker"].environment[0].variables.TALOS_RECONCILER_CLOUDWATCH_NAMESPACE
    error_message = "The alarms watch another namespace than the function writes to."
  }
}

run "each_count_can_have_an_alarm_or_none" {
  variables {
    alarm_thresholds = { unreachable = 3, pending = 0, taint_drift = 0 }
  }

  assert {
    condition     = { for alarm in aws_cloudwatch_metric_alarm.count : alarm.metric_name => alarm.threshold } == { Failed = 1, Unreachable = 3 }
    error_message = "The alarms do not follow the thresholds."
  }
}

run "under_omni_there_is_a_key_and_the_audit_webhook_starts_with_its_file" {
  variables {
    omni = true
  }

  assert {
    condition = alltrue([
      for function in aws_lambda_function.this :
      function.environment[0].variables["TALOS_RECONCILER_OMNI_KEY_SECRET"] == output.omni_key_secret
    ])
    error_message = "A function lacks the key."
  }
  assert {
    condition     = [for text in ["talos-reconciler.kubeconfig", "apiServer"] : strcontains(join("", output.control_plane_patches), text)] == [true, false]
    error_message = "The first step lacks the file, or changes the apiserver."
  }
}

run "omni_cannot_be_reached_through_vpc_endpoints" {
  command = plan

  variables {
    omni                 = true
    create_vpc_endpoints = true
  }

  expect_failures = [var.omni]
}

run "by_default_the_patches_leave_the_apiserver_alone" {
  assert {
    condition     = !strcontains(join("", output.control_plane_patches), "apiServer")
    error_message = "The default patches can stop an apiserver."
  }
}

run "the_second_step_keeps_the_audit_log_whole" {
  variables {
    audit_webhook_file_only = false
  }

  assert {
    condition     = [for text in ["audit-webhook-config-file", "auditPolicy"] : strcontains(join("", output.control_plane_patches), text)] == [true, false]
    error_message = "The webhook is off, or the audit policy is replaced."
  }
}

run "a_sweep_ends_before_the_next" {
  variables {
    sweep_minutes = 1
  }

  assert {
    condition     = aws_scheduler_schedule.sweep.schedule_expression == "rate(1 minute)" && aws_lambda_function.this["worker"].timeout < 60
    error_message = "Sweeps overlap."
  }
}

run "with_endpoints_the_functions_reach_the_control_plane_and_those_alone" {
  variables {
    create_vpc_endpoints = true
    admission_webhook    = true
    control_plane_cidrs  = ["10.0.1.0/24", "2001:db8:1::/64"]
  }

  assert {
    condition = toset([for rule in aws_vpc_security_group_egress_rule.cluster : "${coalesce(rule.cidr_ipv4, rule.cidr_ipv6)} ${rule.to_port}"]) == toset(
      ["10.0.1.0/24 6443", "10.0.1.0/24 50000", "2001:db8:1::/64 6443", "2001:db8:1::/64 50000"]
    )
    error_message = "The routes to the cluster are wrong."
  }
  assert {
    condition     = aws_vpc_security_group_egress_rule.aws.cidr_ipv4 == null && keys(aws_vpc_endpoint.this) == ["secretsmanager", "sqs"]
    error_message = "The functions do not go through the endpoints."
  }
  assert {
    condition     = strcontains(output.firewall_patches[0], "2001:db8:200::/64")
    error_message = "The firewall does not admit the functions over IPv6."
  }
}

run "a_worker_with_no_route_to_sqs_does_not_poll" {
  variables {
    create_vpc_endpoints = true
  }

  assert {
    condition     = keys(aws_vpc_endpoint.this) == ["secretsmanager"] && !contains(keys(aws_lambda_function.this["worker"].environment[0].variables), "TALOS_RECONCILER_QUEUE_URL")
    error_message = "The worker is told of a queue that it cannot reach."
  }
}

run "the_endpoint_for_sqs_can_be_had_without_admission" {
  variables {
    create_vpc_endpoints = true
    create_sqs_endpoint  = true
  }

  assert {
    condition     = keys(aws_vpc_endpoint.this) == ["secretsmanager", "sqs"] && contains(keys(aws_lambda_function.this["worker"].environment[0].variables), "TALOS_RECONCILER_QUEUE_URL")
    error_message = "The worker cannot poll the queue."
  }
}

run "the_public_function_is_called_daily_and_does_not_sweep" {
  assert {
    condition     = aws_scheduler_schedule.keep_active[0].schedule_expression == "rate(1 day)" && jsondecode(aws_scheduler_schedule.keep_active[0].target[0].input) == { detail-type = "Keep Active" }
    error_message = "The function can become inactive."
  }
  assert {
    condition     = length(jsondecode(aws_iam_role_policy.schedule.policy).Statement[0].Resource) == 2
    error_message = "The schedules may not call both functions."
  }
}

run "without_a_webhook_there_is_no_url_and_a_relay_can_send_to_the_queue" {
  variables {
    audit_webhook = false
  }

  assert {
    condition     = output.url == null && keys(aws_lambda_function.this) == ["worker"] && keys(aws_iam_role.function) == ["worker"]
    error_message = "The public function is still there."
  }
  assert {
    condition     = length(aws_lambda_function_url.this) + length(aws_lambda_permission.url) + length(aws_lambda_permission.invoke_through_url) + length(aws_scheduler_schedule.keep_active) == 0
    error_message = "A part of the URL is still there."
  }
  assert {
    condition     = jsondecode(output.queue_sender_policy).Statement == [{ Effect = "Allow", Action = "sqs:SendMessage", Resource = aws_sqs_queue.hints.arn }]
    error_message = "A sender may do more or less than send to the queue."
  }
}

run "the_url_can_be_had_without_a_webhook" {
  variables {
    audit_webhook = false
    function_url  = true
  }

  assert {
    condition     = output.url == "https://function.example.com"
    error_message = "There is no URL."
  }
}

run "in_another_partition_the_functions_are_told_its_endpoint" {
  override_data {
    target = data.aws_partition.current
    values = { dns_suffix = "amazonaws.eu" }
  }
  override_data {
    target = data.aws_region.current
    values = { region = "eusc-de-east-1" }
  }

  assert {
    condition     = aws_lambda_function.this["worker"].environment[0].variables.AWS_ENDPOINT_URL_SECRETS_MANAGER == "https://secretsmanager.eusc-de-east-1.amazonaws.eu"
    error_message = "The function would look for its secrets in another partition."
  }
}

run "mistakes_are_refused" {
  command = plan

  variables {
    controllers          = ["cloudnode"]
    control_plane_cidrs  = ["10.0.1.5"]
    sweep_minutes        = 0.5
    reserved_concurrency = { worker = 2 }
    function_url         = false
  }

  expect_failures = [var.controllers, var.control_plane_cidrs, var.sweep_minutes, var.reserved_concurrency, var.function_url]
}

run "by_default_nothing_of_ec2_is_made" {
  variables {
    controllers          = ["cloud-node", "cloud-node-lifecycle"]
    create_vpc_endpoints = true
  }

  assert {
    condition     = length(aws_cloudwatch_event_rule.terminated) == 0 && keys(aws_vpc_endpoint.this) == ["secretsmanager"]
    error_message = "There is a rule or an endpoint that nobody asked for."
  }
  assert {
    condition     = keys(aws_cloudwatch_log_group.function) == ["http", "worker"] && keys(aws_lambda_function.this) == ["http", "worker"]
    error_message = "There is a function or a log group that nobody asked for."
  }
  assert {
    condition     = !anytrue([for policy in aws_iam_role_policy.function : strcontains(policy.policy, "DescribeInstances")])
    error_message = "A role may read instances without need."
  }
}

run "terminated_brings_the_rule_the_right_and_the_endpoint" {
  variables {
    controllers           = ["cloud-node", "cloud-node-lifecycle"]
    node_deletion_reasons = ["superseded", "terminated"]
    create_vpc_endpoints  = true
  }

  assert {
    condition = alltrue([
      for name in ["ec2", "http", "worker"] :
      strcontains(aws_iam_role_policy.function[name].policy, "ec2:DescribeInstances") &&
      aws_lambda_function.this[name].environment[0].variables.TALOS_RECONCILER_NODE_DELETION_REASONS == "superseded,terminated"
    ])
    error_message = "A function lacks the reasons, or the right to ask EC2."
  }
  assert {
    condition     = jsondecode(aws_cloudwatch_event_rule.terminated[0].event_pattern).detail.state == ["terminated"]
    error_message = "The rule does not select terminated instances."
  }
  assert {
    condition     = aws_lambda_permission.terminated[0].function_name == "talos-reconciler-ec2" && aws_lambda_permission.terminated[0].source_arn == aws_cloudwatch_event_rule.terminated[0].arn
    error_message = "The rule may not call its function."
  }
  assert {
    condition     = contains(keys(aws_vpc_endpoint.this), "ec2")
    error_message = "The functions have no route to EC2."
  }
}

run "an_empty_list_of_reasons_deletes_nothing" {
  variables {
    controllers           = ["cloud-node-lifecycle"]
    node_deletion_reasons = []
  }

  assert {
    condition     = aws_lambda_function.this["worker"].environment[0].variables.TALOS_RECONCILER_NODE_DELETION_REASONS == "none"
    error_message = "An empty variable would mean the default."
  }
}

run "a_reason_without_its_controller_is_refused" {
  command = plan

  variables {
    node_deletion_reasons = ["terminated"]
  }

  expect_failures = [var.node_deletion_reasons]
}
