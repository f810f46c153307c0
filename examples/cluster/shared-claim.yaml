# The claim for `"model_claim": "models"`, on an EFS file system of yours, with the EFS CSI driver.
# Apply it after `inferfleet cluster rbac`, which makes the namespace. Each allowed namespace needs such a claim.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: models
provisioner: efs.csi.aws.com
reclaimPolicy: Retain
mountOptions: [tls]
parameters:
  provisioningMode: efs-ap
  fileSystemId: fs-0123456789abcdef0
  directoryPerms: "700"
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: models
  namespace: gco-inference
spec:
  storageClassName: models
  accessModes: [ReadWriteMany]
  resources:
    # EFS ignores the size. To limit the cache, set `weights.max_store_size`.
    requests: {storage: 1Ti}
