---
# Made by `make crds` from crds/templates.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tenstorrentfirmwarepolicies.firmware.tenstorrent.com
spec:
  group: firmware.tenstorrent.com
  scope: Cluster
  names:
    kind: TenstorrentFirmwarePolicy
    listKind: TenstorrentFirmwarePolicyList
    plural: tenstorrentfirmwarepolicies
    singular: tenstorrentfirmwarepolicy
    shortNames: [ttfwp]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Version, type: string, jsonPath: .spec.version}
        - {name: Matched, type: integer, jsonPath: .status.summary.matched}
        - {name: UpToDate, type: integer, jsonPath: .status.summary.upToDate}
        - {name: InProgress, type: integer, jsonPath: .status.summary.inProgress}
        - {name: Failed, type: integer, jsonPath: .status.summary.failed}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Keeps the firmware of the selected nodes at one version.
          type: object
          required: [spec]
          properties:
            apiVersion:
              type: string
            kind:
              type: string
            metadata:
              type: object
            spec:
              type: object
              required: [version]
              x-kubernetes-validations:
                - rule: has(self.nodeAffinity) != has(self.nodeSelector)
                  message: set exactly one of nodeAffinity and nodeSelector
              properties:
                version:
                  description: The firmware bundle's version, such as 19.8.0, 19.8.0-rc1 or 80.17.0.0.
                  type: string
                  pattern: '^[0-9]+\.[0-9]+\.[0-9]+(\.[0-9]+|-rc[0-9]+)?$'
                nodeAffinity:
                  description: A label selector for the nodes. An empty one selects them all. It or nodeSelector is required.
                  type: object
                  x-kubernetes-map-type: atomic
                  properties:
                    matchLabels:
                      type: object
                      additionalProperties:
                        type: string
                    matchExpressions:
                      type: array
                      x-kubernetes-list-type: atomic
                      items:
                        type: object
                        required: [key, operator]
                        properties:
                          key:
                            type: string
                          operator:
                            type: string
                            enum: [In, NotIn, Exists, DoesNotExist]
                          values:
                            type: array
                            x-kubernetes-list-type: atomic
                            items:
                              type: string
                nodeSelector:
                  description: The deprecated name of nodeAffinity.
                  type: object
                  x-kubernetes-map-type: atomic
                  properties:
                    matchLabels:
                      type: object
                      additionalProperties:
                        type: string
                    matchExpressions:
                      type: array
                      x-kubernetes-list-type: atomic
                      items:
                        type: object
                        required: [key, operator]
                        properties:
                          key:
                            type: string
                          operator:
                            type: string
                            enum: [In, NotIn, Exists, DoesNotExist]
                          values:
                            type: array
                            x-kubernetes-list-type: atomic
                            items:
                              type: string
                paused:
                  description: Start nothing new. Work under way finishes.
                  type: boolean
                upgradePolicy:
                  type: object
                  properties:
                    autoUpgrade:
                      description: When false, report drift and change nothing.
                      type: boolean
                      default: true
                    maxParallel:
                      description: Nodes or groups out of service at once, as a count or a percentage, rounded down to at least 1.
                      x-kubernetes-int-or-string: true
                      minimum: 1
                      pattern: "^(100|[1-9][0-9]?)%$"
                      default: 1
                    maxUnavailable:
                      description: Matched nodes that may be down at once for any reason, as a count or a percentage.
                      x-kubernetes-int-or-string: true
                      minimum: 1
                      pattern: "^(100|[1-9][0-9]?)%$"
                    groupBy:
                      description: A node label. Nodes with one value of it are drained, upgraded and returned together, and count as one.
                      type: string
                    perDomain:
                      description: A limit for each value of a node label, such as a rack or a zone.
                      type: object
                      required: [topologyKey]
                      properties:
                        topologyKey:
                          description: The label.
                          type: string
                        maxParallel:
                          description: Nodes or groups out of service at once in each domain.
                          type: integer
                          format: int32
                          minimum: 1
                          default: 1
                    canary:
                      description: Nodes that go first, and must stay healthy for a while before the others follow.
                      type: object
                      properties:
                        nodes:
                          description: A count or a percentage. By default, 1.
                          x-kubernetes-int-or-string: true
                          minimum: 1
                          pattern: "^(100|[1-9][0-9]?)%$"
                        selector:
                          description: Which nodes may be canaries, as a label selector or in kubectl's syntax. By default, all.
                          x-kubernetes-preserve-unknown-fields: true
                        soakSeconds:
                          description: For how long they must stay healthy. By default, 0.
                          type: integer
                          format: int32
                          minimum: 0
                    windows:
                      description: When nodes may begin. One that has begun always finishes.
                      type: array
                      maxItems: 32
                      items:
                        type: object
                        required: [start, end]
                        properties:
                          days:
                            description: On which it opens, as in Sat or Saturday. By default, all.
                            type: array
                            maxItems: 7
                            items:
                              type: string
                              pattern: "(?i)^(mon(day)?|tue(sday)?|wed(nesday)?|thu(rsday)?|fri(day)?|sat(urday)?|sun(day)?)$"
                          start:
                            description: A time of day, as in 21:00.
                            type: string
                            pattern: "^([01]?[0-9]|2[0-3]):[0-5][0-9]$"
                          end:
                            description: If it is not after start, it is on the next day.
                            type: string
                            pattern: "^(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)$"
                          timeZone:
                            description: As in Europe/Berlin. By default, UTC.
                            type: string
                            maxLength: 64
                            x-kubernetes-validations:
                              - rule: timestamp('2025-01-01T00:00:00Z').getHours(self) >= 0
                                message: must be a time zone such as UTC or Europe/Berlin
                    healthGates:
                      description: No node begins unless all of these are open.
                      type: array
                      maxItems: 32
                      items:
                        type: object
                        required: [name]
                        x-kubernetes-validations:
                          - rule: has(self.object) != has(self.prometheus)
                            message: set exactly one of object and prometheus
                          - rule: has(self.object) == has(self.expression)
                            message: expression goes with object, and only with it
                        properties:
                          name:
                            description: Names the gate in a status.
                            type: string
                            maxLength: 253
                          stableSeconds:
                            description: For how long it must have been open.
                            type: integer
                            format: int32
                            minimum: 0
                          object:
                            description: One object by name, or all that match a selector.
                            type: object
                            required: [apiVersion, kind]
                            properties:
                              apiVersion:
                                description: As in apps/v1.
                                type: string
                                pattern: "^([a-z0-9][-a-z0-9.]*/)?[a-z0-9]+$"
                              kind:
                                description: As in Deployment.
                                type: string
                              namespace:
                                description: By default, all.
                                type: string
                                pattern: "^[-a-z0-9]*$"
                              name:
                                description: Of the one object.
                                type: string
                              selector:
                                description: In kubectl's syntax, or with matchLabels and matchExpressions.
                                x-kubernetes-preserve-unknown-fields: true
                          expression:
                            description: JMESPath that must give true for each object.
                            type: string
                            maxLength: 2048
                          prometheus:
                            description: Open if the query gives at least one sample, and none that is 0.
                            type: object
                            required: [url, query]
                            properties:
                              url:
                                description: The server's base URL.
                                type: string
                              query:
                                description: An instant query in PromQL.
                                type: string
                                maxLength: 4096
                              secretRef:
                                description: A Secret in ttfleet's namespace, with a bearer token in token, an authority in ca.crt, or both.
                                type: object
                                required: [name]
                                properties:
                                  name:
                                    description: Of the Secret.
                                    type: string
                    validation:
                      description: Checks that a node must pass after its work, in this order, before it returns to service.
                      type: array
                      maxItems: 16
                      items:
                        type: object
                        required: [name]
                        x-kubernetes-validations:
                          - rule: has(self.command) != has(self.podTemplate)
                            message: set exactly one of command and podTemplate
                        properties:
                          name:
                            description: Names the check in a status.
                            type: string
                            maxLength: 253
                          timeoutSeconds:
                            description: After this the check is stopped, and has failed. By default, 600.
                            type: integer
                            format: int32
                            minimum: 1
                          command:
                            description: A program and its arguments, run on the host as root, with no shell. Exit code 0 passes.
                            type: array
                            maxItems: 256
                            items:
                              type: string
                              maxLength: 16384
                          podTemplate:
                            description: A pod to run on the node, as in a Job. It gets all its devices, unless it asks for some.
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                    allowReboot:
                      description: Drain every pod from a node whose chips a reset does not bring to the new firmware, and reboot it once.
                      type: boolean
                    haltOnFailure:
                      description: One Failed node stops the rollout.
                      type: boolean
                      default: true
                    flashTimeoutSeconds:
                      description: How long to wait for one node's flash. A late flash is reported, never stopped.
                      type: integer
                      format: int32
                      minimum: 60
                      default: 900
                    drain:
                      type: object
                      properties:
                        enable:
                          description: Cordon the node and evict pods first. When off, the host must still show no holder.
                          type: boolean
                          default: true
                        force:
                          description: Also evict pods that have no controller, which nothing starts again.
                          type: boolean
                        deleteEmptyDir:
                          description: Also evict pods that have an emptyDir on disk, whose data is then lost.
                          type: boolean
                        timeoutSeconds:
                          description: Deadline for one node's drain. Zero or less means 600.
                          type: integer
                          format: int32
                          default: 600
                        waitForCompletion:
                          description: Lets pods finish under the cordon, and outside a cluster the processes that hold a device.
                          type: object
                          properties:
                            podSelector:
                              description: In kubectl's syntax, or with matchLabels and matchExpressions. By default, the device pods.
                              x-kubernetes-preserve-unknown-fields: true
                            timeoutSeconds:
                              description: After this the pods are evicted, and a Slurm job fails the drain. Zero, the default, means never.
                              type: integer
                              format: int32
                              minimum: 0
                            cancelSlurmJobs:
                              description: Cancel the Slurm jobs that still run after timeoutSeconds.
                              type: boolean
                readbackVersion:
                  description: What the bundle's manifest and every chip must say. By default, <version>.0, and for 19.8.0-rc1, 19.8.0.1.
                  type: string
                bundleURL:
                  description: Where the bundle comes from. By default, the release's fw_pack.
                  type: string
                bundleSHA256:
                  description: The bundle's SHA-256.
                  type: string
                  pattern: "^[0-9a-fA-F]{64}$"
                flasher:
                  type: object
                  properties:
                    image:
                      description: The image of the controller's Jobs for this policy. It must be built from ttfleet-node.
                      type: string
                    imagePullPolicy:
                      description: Always, IfNotPresent or Never. Nothing is pulled anew after the cordon.
                      type: string
                    forceWrite:
                      description: Write even at the target version, once per edit. It also goes down, and flashes every host.
                      type: boolean
                    allowDowngrade:
                      description: Go down within a major version, flashing only the hosts that differ.
                      type: boolean
                    allowMajorDowngrade:
                      description: Together with forceWrite, allow a lower major version.
                      type: boolean
                    continueOnReadbackFailure:
                      description: Flash although a chip's version cannot be read beforehand.
                      type: boolean
                    homogenizeFirmwareVersions:
                      description: Force the write when a node's chips are all readable and disagree.
                      type: boolean
            status:
              # Until a run has seen the policy. With no status at all, Flux and other users of kstatus call it healthy.
              default: {observedGeneration: -1}
              type: object
              properties:
                observedGeneration:
                  type: integer
                  format: int64
                desiredVersion:
                  type: string
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type:
                        type: string
                      status:
                        type: string
                        enum: ["True", "False", Unknown]
                      reason:
                        type: string
                      message:
                        type: string
                      observedGeneration:
                        type: integer
                        format: int64
                      lastTransitionTime:
                        type: string
                        format: date-time
                nodes:
                  type: array
                  # As a map, the API server would also store an owner for each field of each node.
                  x-kubernetes-list-type: atomic
                  items:
                    type: object
                    required: [name, state]
                    properties:
                      name:
                        type: string
                      state:
                        type: string
                        enum:
                          - Pending
                          - Cordoning
                          - Draining
                          - Flashing
                          - Uncordoning
                          - Done
                          - Failed
                      reason:
                        type: string
                      message:
                        type: string
                      currentVersion:
                        type: string
                      lastTransitionTime:
                        type: string
                        format: date-time
                      lastFlashJob:
                        type: string
                summary:
                  type: object
                  required: [matched, upToDate, inProgress, failed, pending]
                  properties:
                    matched:
                      type: integer
                      format: int32
                    upToDate:
                      type: integer
                      format: int32
                    inProgress:
                      type: integer
                      format: int32
                    failed:
                      type: integer
                      format: int32
                    pending:
                      type: integer
                      format: int32
