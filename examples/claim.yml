---
# A workload that gets one Wormhole device, and sees no other. On Kubernetes 1.33, write resource.k8s.io/v1beta2.
# A real model also needs hugepages, as in model.yml.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: one-wormhole
spec:
  spec:
    devices:
      requests:
        - name: chip
          exactly:
            deviceClassName: tenstorrent.com
            selectors:
              - cel:
                  expression: device.attributes["tenstorrent.com"].chipArch == "wormhole_b0"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: claimant
spec:
  selector:
    matchLabels: {app: claimant}
  template:
    metadata:
      labels: {app: claimant}
    spec:
      resourceClaims:
        - {name: device, resourceClaimTemplateName: one-wormhole}
      containers:
        - name: main
          image: busybox
          command: [sh, -c, "ls -l /dev/tenstorrent; trap exit TERM; sleep 86400 & wait"]
          resources:
            claims: [{name: device}]
