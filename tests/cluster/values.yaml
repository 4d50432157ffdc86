# Many runs share one small node.
image: {pullPolicy: Never}
ingestor:
  resources:
    requests: {cpu: 10m, memory: 64Mi}
  env:
    - {name: AWS_EC2_METADATA_DISABLED, value: "true"}
