---
# A leader and a worker as one MPI program. JobSet restarts them together, each time in a fresh PMIx namespace.
# Put in your image and its commands. On Kubernetes 1.33, write resource.k8s.io/v1beta2.
# A real model also needs hugepages, as in model.yml.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: meshset-device
spec:
  spec:
    devices:
      requests:
        - name: chip
          exactly: {deviceClassName: tenstorrent.com}
---
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: meshset
spec:
  failurePolicy: {maxRestarts: 3}
  replicatedJobs:
    - name: leader
      template:
        metadata:
          labels: {kubepmix.dev/enabled: "true", kubepmix.dev/create: "true", kubepmix.dev/size: "2"}
        spec: &rank
          completions: 1
          parallelism: 1
          backoffLimit: 0
          template:
            metadata:
              labels: {app: meshset}
            spec:
              restartPolicy: Never
              affinity:
                nodeAffinity:
                  requiredDuringSchedulingIgnoredDuringExecution:
                    nodeSelectorTerms:
                      - matchExpressions:
                          - {key: tenstorrent.com/fabric.group-size, operator: Gt, values: ["1"]}
                podAffinity:
                  requiredDuringSchedulingIgnoredDuringExecution:
                    - topologyKey: tenstorrent.com/fabric.group
                      labelSelector: {matchLabels: {app: meshset}}
                podAntiAffinity:
                  requiredDuringSchedulingIgnoredDuringExecution:
                    - topologyKey: kubernetes.io/hostname
                      labelSelector: {matchLabels: {app: meshset}}
              resourceClaims:
                - {name: device, resourceClaimTemplateName: meshset-device}
              containers:
                - name: rank
                  image: busybox
                  command: [sh, -c, 'echo "rank $PMIX_RANK of $PMIX_NAMESPACE has" /dev/tenstorrent/*']
                  resources:
                    claims: [{name: device}]
    - name: worker
      template:
        metadata:
          labels: {kubepmix.dev/enabled: "true"}
        spec: *rank
