# A Ray Serve application, in an image of yours that is built on Ray's. Each replica is a Ray cluster of one pod.
endpoint_name: summarize-ray
target_regions: [us-east-1]
spec:
  image: 111122223333.dkr.ecr.us-east-1.amazonaws.com/summarize:1.4.0
  framework: ray-serve
  command: [serve, run, "summarize:app"]
  resources:
    requests: {cpu: 3, memory: 12Gi}
