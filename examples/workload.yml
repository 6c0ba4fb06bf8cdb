---
# A workload for the lab: each pod really holds a simulated device, and only one may be missing at a time.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: inference
spec:
  replicas: 4
  selector:
    matchLabels: {app: inference}
  template:
    metadata:
      labels: {app: inference}
      annotations: {lab.ttfleet.io/opens-device: "true"}
    spec:
      containers:
        - name: server
          image: inference
          resources:
            limits: {tenstorrent.com/chip: 1}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: inference
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: inference}
