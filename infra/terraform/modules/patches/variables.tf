variable "talos_version" {
  description = "The Talos version that the machine config was generated for, such as 1.12."
  type        = string

  validation {
    condition     = can(regex("^v?1\\.[0-9]+(\\.|$)", var.talos_version))
    error_message = "Write a version such as 1.13 or v1.14.0."
  }
}

variable "controllers" {
  description = "The controllers that run."
  type        = list(string)
}

variable "audit" {
  description = "Where the apiserver sends audit events, or null for no audit webhook."
  type        = object({ url = string, token = string })
  sensitive   = true
}

variable "audit_file_only" {
  description = "Whether to write the webhook's kubeconfig, and not yet have the apiserver use it."
  type        = bool
  default     = true
}

variable "audit_log" {
  description = "Whether the audit policy stays whole, or is replaced by a narrow one."
  type        = string
  default     = "whole"
}

variable "source_cidrs" {
  description = "The ranges from which the functions call."
  type        = list(string)
}
