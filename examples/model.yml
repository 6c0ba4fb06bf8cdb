---
# A workload with one device and the hugepages through which it reaches it. Put in your image and its command.
# On Kubernetes 1.33, write resource.k8s.io/v1beta2.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: model-device
spec:
  spec:
    devices:
      requests:
        - name: chip
          exactly: {deviceClassName: tenstorrent.com}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: model
spec:
  selector:
    matchLabels: {app: model}
  template:
    metadata:
      labels: {app: model}
    spec:
      resourceClaims:
        - {name: device, resourceClaimTemplateName: model-device}
      containers:
        - name: main
          image: busybox
          command: [sh, -c, "grep hugepages-1G /proc/mounts; trap exit TERM; sleep 86400 & wait"]
          resources:
            claims: [{name: device}]  # which also mounts the host's /dev/hugepages-1G
            limits:
              memory: 16Gi  # Kubernetes takes hugepages only beside memory or CPU
              # 4Gi for each device. Leave it out where an IOMMU translates, since such a node has no pages.
              hugepages-1Gi: 4Gi
