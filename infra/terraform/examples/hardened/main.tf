# A control plane outside AWS, with a public and a private NIC, a VIP, a mesh VPN for its operators
# and an ingress firewall that denies by default. The functions get a VPC with no way to the
# internet, and reach the private NICs through a transit gateway.

terraform {
  required_version = ">= 1.9"

  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = "~> 6.46"
    }
  }
}

resource "aws_vpc" "this" {
  cidr_block = var.vpc_cidr

  # For the names of the VPC endpoints.
  enable_dns_hostnames = true
}

resource "aws_subnet" "functions" {
  count = length(var.zones)

  vpc_id            = aws_vpc.this.id
  availability_zone = var.zones[count.index]
  cidr_block        = cidrsubnet(var.vpc_cidr, 2, count.index)
}

resource "aws_ec2_transit_gateway_vpc_attachment" "this" {
  transit_gateway_id = var.transit_gateway_id
  vpc_id             = aws_vpc.this.id
  subnet_ids         = aws_subnet.functions[*].id
}

resource "aws_route" "cluster" {
  route_table_id         = aws_vpc.this.main_route_table_id
  destination_cidr_block = var.private_cidr
  transit_gateway_id     = aws_ec2_transit_gateway_vpc_attachment.this.transit_gateway_id
}

module "reconciler" {
  source = "../.."

  package              = var.package
  talos_version        = "1.12"
  controllers          = ["cloud-node", "node-csr-approval"]
  subnet_ids           = aws_subnet.functions[*].id
  control_plane_cidrs  = [var.private_cidr]
  create_vpc_endpoints = true
}

output "control_plane_patches" {
  description = "The config_patches of each control plane machine."
  sensitive   = true
  value = concat(
    [templatefile("${path.module}/control-plane.yaml.tftpl", {
      pod_cidr      = var.pod_cidr
      private_cidr  = var.private_cidr
      vip           = var.vip
      mesh_auth_key = var.mesh_auth_key
    })],
    module.reconciler.firewall_patches,
    module.reconciler.control_plane_patches,
  )
}

output "worker_patches" {
  description = "The config_patches of each worker."
  value       = module.reconciler.worker_patches
}

output "reconciler" {
  description = "All of the module's outputs: the secrets to fill, the URL and its token."
  value       = module.reconciler
  sensitive   = true
}
