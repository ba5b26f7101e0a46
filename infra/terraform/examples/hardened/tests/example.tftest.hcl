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
  mock_data "aws_partition" {
    defaults = { dns_suffix = "amazonaws.com" }
  }
  mock_data "aws_subnet" {
    defaults = { cidr_block = "10.200.0.0/26" }
  }
}

variables {
  package            = "main.tf" # Any file will do.
  transit_gateway_id = "tgw-1"
  zones              = ["eu-west-1a"]
  mesh_auth_key      = "key"
}

run "the_firewall_denies_by_default_and_admits_the_functions" {
  assert {
    condition     = strcontains(output.control_plane_patches[0], "ingress: block")
    error_message = "The firewall does not deny by default."
  }
  assert {
    condition = [
      for patch in slice(nonsensitive(output.control_plane_patches), 1, 3) :
      "${yamldecode(patch).ingress[0].subnet} ${yamldecode(patch).portSelector.ports[0]}"
    ] == ["${aws_subnet.functions[0].cidr_block} 6443", "${aws_subnet.functions[0].cidr_block} 50000"]
    error_message = "The functions cannot reach both APIs."
  }
}
