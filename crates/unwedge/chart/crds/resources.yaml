apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodereports.unwedge.dev
spec:
  group: unwedge.dev
  scope: Cluster
  names: {kind: NodeReport, plural: nodereports}
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Pods, type: integer, jsonPath: .pods}
        - {name: Taken, type: date, jsonPath: .taken}
      schema:
        openAPIV3Schema:
          description: What the agent of the node with this name sees of its late pods and ghosts.
          type: object
          required: [report]
          properties:
            taken: {type: string, format: date-time}
            pods: {type: integer}
            report: {type: object, x-kubernetes-preserve-unknown-fields: true, x-kubernetes-map-type: atomic}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: repairs.unwedge.dev
spec:
  group: unwedge.dev
  scope: Cluster
  names: {kind: Repair, plural: repairs}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Node, type: string, jsonPath: .spec.node}
        - {name: Pod, type: string, jsonPath: .spec.podUID}
        - {name: Steps, type: string, jsonPath: .spec.steps}
        - {name: Error, type: string, jsonPath: .status.error}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: A request to a node's agent. It needs the label unwedge.dev/node, with the node's name.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [node, expires]
              x-kubernetes-validations: [{rule: self == oldSelf, message: a request cannot be changed}]
              properties:
                node: {type: string, maxLength: 253}
                podUID: {type: string, maxLength: 36}
                expires: {type: string, format: date-time}
                steps:
                  type: array
                  maxItems: 16
                  items:
                    type: string
                    enum: [thaw, stop, end-shim, unmount-leaked, unmount-memory, unmount, stop-holders, restart-kubelet, restart-runtime]
                holders:
                  type: array
                  maxItems: 256
                  items: {type: object, properties: {pid: {type: integer}, started: {type: integer}}}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
