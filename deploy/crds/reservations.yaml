# A Reservation with the same fields as Cortex's, for a cluster that does not run Cortex.
# Where Cortex runs, its own CRD is the one to keep.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: reservations.cortex.cloud
spec:
  group: cortex.cloud
  scope: Cluster
  names: { kind: Reservation, listKind: ReservationList, plural: reservations, singular: reservation }
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: Type, type: string, jsonPath: .spec.type }
        - { name: Target, type: string, jsonPath: .spec.targetHost }
        - { name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status' }
        - { name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason' }
        - { name: Ends, type: string, jsonPath: .spec.endTime }
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [type]
              properties:
                type: { type: string, enum: [CommittedResourceReservation, FailoverReservation, InFlightReservation] }
                schedulingDomain: { type: string, description: Berth leaves alone any domain but nova. }
                availabilityZone: &text { type: string }
                targetHost: { type: string, description: Where the room should be. Berth chooses a host if this is empty. }
                resources: &quantities
                  type: object
                  additionalProperties:
                    x-kubernetes-int-or-string: true
                    pattern: '^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$'
                startTime: &time { type: string, format: date-time }
                endTime: *time
                committedResourceReservation:
                  type: object
                  properties:
                    projectID: *text
                    domainID: *text
                    resourceGroup: { type: string, description: The quota:hw_version of the flavors that may use the slot. }
                    resourceName: { type: string, description: A flavor whose extra specs the slot's host must suit. }
                    commitmentUUID: *text
                    creator: *text
                    parentGeneration: &count { type: integer, format: int64 }
                    allocations:
                      type: object
                      description: The VMs in the slot, by UUID.
                      additionalProperties:
                        type: object
                        required: [creationTimestamp, resources]
                        properties: { creationTimestamp: *time, resources: *quantities }
                failoverReservation:
                  type: object
                  properties: { resourceGroup: *text }
                inFlightReservation:
                  type: object
                  properties: { vmID: *text, projectID: *text, userID: *text, intent: *text }
            status:
              type: object
              properties:
                host: { type: string, description: Where the room is. }
                conditions:
                  type: array
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: *text
                      status: { type: string, enum: ["True", "False", Unknown] }
                      reason: { type: string, minLength: 1 }
                      message: *text
                      lastTransitionTime: *time
                      observedGeneration: *count
                committedResourceReservation:
                  type: object
                  properties:
                    allocations: &hosts { type: object, description: Each VM's host., additionalProperties: *text }
                    observedParentGeneration: *count
                failoverReservation:
                  type: object
                  properties: { allocations: *hosts, lastChanged: *time, acknowledgedAt: *time }
                inFlightReservation: { type: object }
