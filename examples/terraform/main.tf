# An endpoint from Terraform, through the inferfleet command.
#
# aws_dynamodb_table_item does not suit: it compares the whole item, so the status that inferfleet writes, and its flip
# of desired_state to running, would be a change in every plan. With ignore_changes your own edits would be ignored too,
# and replacing the resource deletes the row, which tears the endpoint down.

terraform {
  required_version = ">= 1.4"
}

variable "installation" {
  type    = string
  default = "main"
}

variable "home_region" {
  type    = string
  default = "us-east-1"
}

variable "image" {
  type    = string
  default = "vllm/vllm-openai:v0.26.0"
}

locals {
  item = {
    endpoint_name  = "qwen-terraform"
    target_regions = ["us-east-1"]
    spec = {
      image        = var.image
      model_source = "Qwen/Qwen2.5-7B-Instruct"
      replicas     = 1
    }
  }
}

# Lives as long as the endpoint does. It is apart from the write, so that a changed item deletes nothing.
resource "terraform_data" "endpoint" {
  triggers_replace = {
    ENDPOINT                = local.item.endpoint_name
    INFERFLEET_INSTALLATION = var.installation
    INFERFLEET_HOME_REGION  = var.home_region
  }

  provisioner "local-exec" {
    when        = destroy
    command     = "inferfleet delete \"$ENDPOINT\" --wait"
    environment = self.triggers_replace
  }
}

# Runs at each change to the item. A failed rollout fails the apply.
resource "terraform_data" "write" {
  triggers_replace = [terraform_data.endpoint.id, jsonencode(local.item)]

  provisioner "local-exec" {
    command     = "printenv ITEM | inferfleet apply -f - --wait"
    environment = merge(terraform_data.endpoint.triggers_replace, { ITEM = jsonencode(local.item) })
  }
}
