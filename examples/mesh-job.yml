---
# One MPI program on two hosts that are cabled together, with a device for each rank and no mpirun.
# Put in your image and its command. On Kubernetes 1.33, write resource.k8s.io/v1beta2.
# A real model also needs hugepages, as in model.yml.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: mesh-device
spec:
  spec:
    devices:
      requests:
        - name: chip
          exactly: {deviceClassName: tenstorrent.com}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: mesh
  labels: {kubepmix.dev/enabled: "true"}
spec:
  completionMode: Indexed  # the rank is the index
  completions: 2
  parallelism: 2
  backoffLimit: 6  # when one rank is lost, every rank fails once
  podReplacementPolicy: Failed
  template:
    metadata:
      labels: {app: mesh}
    spec:
      restartPolicy: Never
      affinity:
        # The first rank picks a group that is large enough, and the others follow it.
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: tenstorrent.com/fabric.group-size, operator: Gt, values: ["1"]}
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: tenstorrent.com/fabric.group
              labelSelector: {matchLabels: {app: mesh}}
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector: {matchLabels: {app: mesh}}
      resourceClaims:
        - {name: device, resourceClaimTemplateName: mesh-device}
      containers:
        - name: rank
          image: busybox
          command: [sh, -c, 'echo "rank $PMIX_RANK of $PMIX_NAMESPACE has" /dev/tenstorrent/*']
          resources:
            claims: [{name: device}]
