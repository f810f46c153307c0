# GPU nodes for `"nodes": "auto-mode"`, whose built-in pools launch none.
apiVersion: eks.amazonaws.com/v1
kind: NodeClass
metadata:
  name: gpus
spec:
  # Copy these three from `kubectl get nodeclass default -o yaml`.
  role: inference-nodes
  subnetSelectorTerms:
    - id: subnet-0a1b2c3d
  securityGroupSelectorTerms:
    - id: sg-0a1b2c3d
  # Room for the engine's image and, without a shared claim, the weights of each pod on the node.
  ephemeralStorage: {size: 500Gi, iops: 6000, throughput: 500}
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
      nodeClassRef: {group: eks.amazonaws.com, kind: NodeClass, name: gpus}
      taints:
        - {key: nvidia.com/gpu, effect: NoSchedule}
      requirements:
        - {key: eks.amazonaws.com/instance-family, operator: In, values: [g5, g6, g6e, p5]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand, spot]}
