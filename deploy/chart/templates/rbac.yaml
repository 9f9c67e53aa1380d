{{- $mirrors := eq (((.Values.config | default dict).hosts | default dict).source | default "") "openstack" }}
{{- if and $mirrors (not .Values.openstack.existingSecret) }}{{ fail "config.hosts.source is openstack, so openstack.existingSecret is required" }}{{ end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
automountServiceAccountToken: false

{{- include "berth.grant" (dict "root" . "suffix" "reservations") }}
rules:
  - apiGroups: [kvm.cloud.sap]
    resources: [hypervisors]
    verbs: [list, watch]
  - apiGroups: [cortex.cloud]
    resources: [reservations]
    verbs: [list, watch]
  - apiGroups: [berth.cloud]
    resources: [commitments]
    verbs: [list, watch]
{{- if not .Values.shadow.enabled }}
  {{- if $mirrors }}
  # RBAC cannot limit these to the objects that carry Berth's label.
  - apiGroups: [kvm.cloud.sap]
    resources: [hypervisors]
    verbs: [create, patch, delete]
  - apiGroups: [kvm.cloud.sap]
    resources: [hypervisors/status]
    verbs: [patch]
  {{- end }}
  - apiGroups: [cortex.cloud]
    resources: [reservations]
    verbs: [create, patch, delete]
  - apiGroups: [cortex.cloud]
    resources: [reservations/status]
    verbs: [patch]
  - apiGroups: [berth.cloud]
    resources: [commitments]
    verbs: [create, patch, delete]
  - apiGroups: [berth.cloud]
    resources: [commitments/status]
    verbs: [patch]

{{- include "berth.grant" (dict "root" . "suffix" "lease" "namespace" .Release.Namespace) }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [berth]
    verbs: [get, update]
  # RBAC cannot limit a create to one name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]

{{- include "berth.grant" (dict "root" . "suffix" "refusals" "namespace" .Release.Namespace) }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [berth-refusals]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]

{{- include "berth.grant" (dict "root" . "suffix" "events" "namespace" "default") }}
rules:
  # Events about cluster-scoped objects belong in the namespace default.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
{{- end }}
