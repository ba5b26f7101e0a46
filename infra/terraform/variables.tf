locals {
  # What the program says about itself. infra/generate writes it.
  generated = jsondecode(file("${path.module}/../chart/generated.json"))
}

variable "name" {
  description = "The start of every resource's name. Use one for each cluster."
  type        = string
  default     = "talos-reconciler"

  validation {
    condition     = can(regex("^[a-z][a-z0-9-]{0,49}$", var.name))
    error_message = "Use at most 50 lower-case letters, digits and dashes, starting with a letter."
  }
}

variable "package" {
  description = "The path of the Lambda zip."
  type        = string
}

variable "architecture" {
  description = "What the zip was built for: x86_64 or arm64."
  type        = string
  default     = "x86_64"

  validation {
    condition     = contains(["x86_64", "arm64"], var.architecture)
    error_message = "Use x86_64 or arm64."
  }
}

variable "subnet_ids" {
  description = "Private subnets of one VPC, at most one in each zone, with a route to the control plane."
  type        = list(string)

  validation {
    condition     = length(var.subnet_ids) > 0
    error_message = "Give at least one subnet."
  }
}

variable "control_plane_cidrs" {
  description = "The ranges that hold the Kubernetes and Talos endpoints. The functions reach no other part of the cluster."
  type        = list(string)

  validation {
    condition     = length(var.control_plane_cidrs) > 0 && alltrue([for cidr in var.control_plane_cidrs : can(cidrhost(cidr, 0))])
    error_message = "Give at least one range, such as 10.0.1.0/24."
  }
}

variable "kubernetes_port" {
  description = "The port in the kubeconfig's server URL, if a load balancer listens on another than the apiserver."
  type        = number
  default     = 6443
}

variable "source_cidrs" {
  description = "The functions' addresses as the control plane sees them, if a NAT is in between. By default, the subnets' ranges."
  type        = list(string)
  default     = null
}

variable "create_vpc_endpoints" {
  description = "Whether to reach Secrets Manager, and SQS and EC2 where they are used, through new interface endpoints, which are billed by the hour. With false, the subnets need a NAT gateway or endpoints of their own."
  type        = bool
}

variable "create_sqs_endpoint" {
  description = "Whether create_vpc_endpoints makes an endpoint for SQS even without the admission webhook. Set it if a relay sends to the queue: the worker can then take more messages while it waits for hung machines."
  type        = bool
  default     = false
}

variable "controllers" {
  description = "The controllers to run."
  type        = list(string)
  default     = ["cloud-node"]

  validation {
    condition     = length(var.controllers) > 0 && length(setsubtract(var.controllers, local.generated.controllers[*].name)) == 0
    error_message = "Name one or more of ${join(", ", local.generated.controllers[*].name)}."
  }
}

variable "node_deletion_reasons" {
  description = "The reasons for which cloud-node-lifecycle may delete a Node. With terminated, the module adds the right to ask EC2, and a rule and a function for EC2's events. An empty list only reports."
  type        = list(string)
  default     = ["preempted", "disposable"]
  nullable    = false

  validation {
    condition     = length(setsubtract(var.node_deletion_reasons, local.generated.deletionReasons)) == 0
    error_message = "Name any of ${join(", ", local.generated.deletionReasons)}."
  }

  validation {
    condition     = length(setsubtract(var.node_deletion_reasons, local.generated.defaultDeletionReasons)) == 0 || contains(var.controllers, "cloud-node-lifecycle")
    error_message = "These reasons need cloud-node-lifecycle in controllers."
  }
}

variable "cloud_config" {
  description = "The text of ccm-config.yaml."
  type        = string
  default     = null

  validation {
    condition     = var.cloud_config != ""
    error_message = "The config is empty. Leave cloud_config out, or write \"transformations: []\" to remove what rules once set."
  }
}

variable "environment" {
  description = "More variables for every function, such as TALOS_RECONCILER_CSR_VERIFY."
  type        = map(string)
  default     = {}
}

variable "audit_webhook" {
  description = "Whether the control plane's patches send audit events to the function. That takes two steps with a reboot in between: see audit_webhook_file_only."
  type        = bool
  default     = true
}

variable "audit_log" {
  description = "With whole, the audit policy stays as it is, and the function gets every audit event. With narrow, the policy is replaced: the function gets far fewer calls, and the audit log loses nearly everything."
  type        = string
  default     = "whole"
  nullable    = false

  validation {
    condition     = contains(["whole", "narrow"], var.audit_log)
    error_message = "Use whole or narrow."
  }
}

variable "audit_webhook_file_only" {
  description = "Whether the patches only write the webhook's kubeconfig, and leave the webhook off. An apiserver does not start without that file, and Talos writes it only at boot. Set this to false once every control plane has rebooted, or for a cluster that does not exist yet."
  type        = bool
  default     = true
  nullable    = false
}

variable "omni" {
  description = "Whether the talosconfig goes through Omni. It adds a secret for the service account's key."
  type        = bool
  default     = false

  validation {
    condition     = !(var.omni && var.create_vpc_endpoints)
    error_message = "With create_vpc_endpoints, the functions have no route to Omni. Use subnets with a NAT gateway, and set create_vpc_endpoints to false."
  }
}

variable "admission_webhook" {
  description = "Whether the function takes admission requests."
  type        = bool
  default     = false
}

variable "function_url" {
  description = "Whether to make the Function URL and its function. By default, they are made if either webhook is on. Set it for `relay --to`."
  type        = bool
  default     = null

  validation {
    condition     = var.function_url != false || !(var.audit_webhook || var.admission_webhook)
    error_message = "The webhooks need the URL: set audit_webhook and admission_webhook to false too."
  }
}

variable "talos_version" {
  description = "The Talos version that the machine config was generated for, such as 1.12."
  type        = string
}

variable "sweep_minutes" {
  description = "The time between sweeps."
  type        = number
  default     = 5

  validation {
    condition     = contains(range(1, 61), var.sweep_minutes)
    error_message = "Use a whole number from 1 to 60."
  }
}

variable "memory_mb" {
  description = "Each function's memory. Lambda gives CPU in proportion."
  type        = number
  default     = 256
}

variable "reserved_concurrency" {
  description = "The most copies of each function, or -1 to reserve none. One of the worker's is kept for the sweep. The function ec2 exists only for the deletion reason terminated, and by default reserves 2 unless the worker reserves none."
  type        = object({ http = optional(number, 10), worker = optional(number, 3), ec2 = optional(number) })
  default     = {}

  validation {
    condition     = var.reserved_concurrency.worker == -1 || var.reserved_concurrency.worker >= 3
    error_message = "The worker needs at least 3: SQS takes two, and the sweep one."
  }
}

variable "log_retention_days" {
  description = "How long logs are kept."
  type        = number
  default     = 30
}

variable "alarm_actions" {
  description = "The ARNs, such as an SNS topic's, to tell when an alarm starts or ends."
  type        = list(string)
  default     = []
}

variable "alarm_thresholds" {
  description = "For each of a sweep's counts, the number at which its alarm starts. 0 means no alarm."
  type = object({
    failed      = optional(number, 1)
    unreachable = optional(number, 0)
    drifting    = optional(number, 0)
    taint_drift = optional(number, 1)
    pending     = optional(number, 1)
    remaining   = optional(number, 0)
  })
  default  = {}
  nullable = false

  validation {
    condition     = min(values(var.alarm_thresholds)...) >= 0
    error_message = "Use 0 for no alarm, or a higher number."
  }
}

variable "tags" {
  description = "Tags for every resource that takes them."
  type        = map(string)
  default     = {}
}
