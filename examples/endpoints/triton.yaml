# Triton, with its model repository in S3, and gRPC inside the cluster.
endpoint_name: rank-triton
target_regions: [us-east-1]
spec:
  image: nvcr.io/nvidia/tritonserver:25.08-py3
  model_source: s3://amzn-s3-demo-bucket/repositories/rank
  # It needs an IAM role that reads the bucket, and a place in the settings' allowed_service_accounts.
  service_account: model-reader
  env:
    AWS_DEFAULT_REGION: us-east-1
  extra_ports:
    - {name: grpc, port: 8001}
