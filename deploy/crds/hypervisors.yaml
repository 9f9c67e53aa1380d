# The fields of a Hypervisor that Berth reads, for a cluster that does not run the hypervisor operator.
# Where the operator runs, its own CRD is the one to keep.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hypervisors.kvm.cloud.sap
spec:
  group: kvm.cloud.sap
  scope: Cluster
  names: { kind: Hypervisor, listKind: HypervisorList, plural: hypervisors, singular: hypervisor, shortNames: [hv] }
  versions:
    - name: v1
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: Zone, type: string, jsonPath: '.metadata.labels.topology\.kubernetes\.io/zone' }
        - { name: Maintenance, type: string, jsonPath: .spec.maintenance }
        - { name: VMs, type: integer, jsonPath: .status.numInstances }
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                maintenance: { type: string, description: Any value takes the host out of service; ha declares it dead. }
                allowedProjects: &strings { type: array, items: { type: string } }
                customTraits: *strings
                groups: &objects { type: array, items: { type: object, x-kubernetes-preserve-unknown-fields: true } }
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                capacity: &quantities { type: object, additionalProperties: { x-kubernetes-int-or-string: true } }
                effectiveCapacity: *quantities
                allocation: *quantities
                numInstances: { type: integer }
                instances:
                  type: array
                  items:
                    type: object
                    required: [id]
                    properties: { id: { type: string }, name: { type: string }, active: { type: boolean } }
                hypervisorId: { type: string }
                traits: *strings
                aggregates: *objects
                conditions: *objects
                capabilities: &open { type: object, x-kubernetes-preserve-unknown-fields: true }
                domainCapabilities: *open
