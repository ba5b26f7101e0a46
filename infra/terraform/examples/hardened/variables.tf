variable "package" {
  description = "The path of the Lambda zip."
  type        = string
}

variable "transit_gateway_id" {
  description = "A transit gateway that routes between its VPCs and the cluster's private network."
  type        = string
}

variable "zones" {
  description = "One to four availability zones for the functions."
  type        = list(string)
}

variable "mesh_auth_key" {
  description = "The key with which the machines join the Tailscale network."
  type        = string
  sensitive   = true
}

variable "vpc_cidr" {
  description = "The range of the functions' VPC."
  type        = string
  default     = "10.200.0.0/24"
}

variable "pod_cidr" {
  description = "The cluster's range for pods."
  type        = string
  default     = "10.244.0.0/16"
}

variable "private_cidr" {
  description = "The network of the machines' private NICs."
  type        = string
  default     = "10.0.1.0/24"
}

variable "vip" {
  description = "The Kubernetes endpoint: a free address on that network."
  type        = string
  default     = "10.0.1.10"
}
