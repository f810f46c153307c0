# GPU nodes for `"nodes": "karpenter"`. The cluster also needs NVIDIA's device plugin.
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: gpus
spec:
  role: KarpenterNodeRole-inference-eu
  # Pin a release in place of `latest`, or each new one replaces the nodes.
  amiSelectorTerms:
    - alias: al2023@latest
  subnetSelectorTerms:
    - tags: {karpenter.sh/discovery: inference-eu}
  securityGroupSelectorTerms:
    - tags: {karpenter.sh/discovery: inference-eu}
  # Room for the engine's image and, without a shared claim, the weights of each pod on the node.
  blockDeviceMappings:
    - deviceName: /dev/xvda
      ebs: {volumeSize: 500Gi, volumeType: gp3, iops: 6000, throughput: 500, encrypted: true}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: gpus
spec:
  limits: {nvidia.com/gpu: 32}
  # To repack a busy node would make its pods load their models again.
  disruption: {consolidationPolicy: WhenEmpty, consolidateAfter: 2m}
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: gpus}
      taints:
        - {key: nvidia.com/gpu, effect: NoSchedule}
      requirements:
        - {key: karpenter.k8s.aws/instance-family, operator: In, values: [g5, g6, g6e, p5]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand, spot]}
