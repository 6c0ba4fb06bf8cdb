---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodetopologies.ttfleet.io
spec:
  group: ttfleet.io
  scope: Cluster
  names:
    kind: NodeTopology
    listKind: NodeTopologyList
    plural: nodetopologies
    singular: nodetopology
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Cards, type: integer, jsonPath: .spec.cards.count}
        - {name: Source, type: string, jsonPath: .spec.fabric.source}
        - {name: Group, type: string, jsonPath: .status.group}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: The cards, chips and links of the node of the same name. ttfleet writes it.
          type: object
          properties:
            spec:
              description: Under `cards` what discovery sees, and under `fabric` what the fabric agent does.
              type: object
              x-kubernetes-preserve-unknown-fields: true
            status:
              description: The node's fabric group and its faulty links, from the labeller.
              type: object
              x-kubernetes-preserve-unknown-fields: true
