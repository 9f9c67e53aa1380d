# A contract for capacity. Berth's controller books it as Reservations.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: commitments.berth.cloud
spec:
  group: berth.cloud
  scope: Cluster
  names: { kind: Commitment, listKind: CommitmentList, plural: commitments, singular: commitment }
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: Project, type: string, jsonPath: .spec.project }
        - { name: State, type: string, jsonPath: .status.state }
        - { name: Booked, type: integer, jsonPath: .status.booked }
        - { name: Backed, type: integer, jsonPath: .status.backed }
        - { name: Used, type: integer, jsonPath: .status.used }
        - { name: End, type: string, jsonPath: .spec.end }
        - { name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].message', priority: 1 }
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            metadata:
              type: object
              # The name becomes the value of a label on each slot.
              properties: { name: { type: string, maxLength: 63, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?$' } }
            spec:
              type: object
              description: The body of PUT /commitments/{name}. Give count and flavor; or count, cpu, memory and resourceGroup; or flavors and total.
              required: [project, zone]
              properties:
                project: { type: string, maxLength: 255, description: "The owner's ID, name or DOMAIN/NAME." }
                zone: { type: string, maxLength: 255, description: An availability zone. }
                count: { type: integer, minimum: 1, maximum: 10000, description: The number of slots. }
                flavor: { type: string, maxLength: 255, description: The size of each slot. }
                cpu: &amount { x-kubernetes-int-or-string: true, description: "Cores, such as 4, or memory, such as 16Gi." }
                memory: *amount
                resourceGroup: { type: string, maxLength: 255, description: The quota:hw_version of the flavors that may use the slots. }
                flavors:
                  type: array
                  description: For a pool, the flavors that may use it. * and ? are wildcards.
                  minItems: 1
                  maxItems: 32
                  items: { type: string, maxLength: 255 }
                total:
                  type: object
                  description: The size of a pool.
                  required: [cpu, memory]
                  properties: { cpu: *amount, memory: *amount }
                domainID: { type: string, maxLength: 255, description: "The ID of the owner's domain, if it is an external customer's." }
                start: &date { type: string, description: "Such as 2030-01-31, which is its start in UTC, or 2030-01-31T12:00Z." }
                end: *date
                maxPerHost: { type: integer, minimum: 1, maximum: 10000, description: No host has more of its slots than this. }
            status:
              type: object
              properties:
                state: { type: string, description: "pending, scheduled, active, degraded or ended." }
                booked: &integer { type: integer, format: int64 }
                backed: *integer
                used: *integer
                observedGeneration: { type: integer, format: int64, description: The last generation for which the controller has no slot left to write. }
                admittedGeneration: { type: integer, format: int64, description: The last generation that was found to fit. }
                project:
                  type: object
                  description: What spec.project was resolved to.
                  properties: { input: &text { type: string }, id: *text, name: *text }
                conditions:
                  type: array
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: *text
                      status: { type: string, enum: ["True", "False", Unknown] }
                      reason: *text
                      message: *text
                      lastTransitionTime: { type: string, format: date-time }
