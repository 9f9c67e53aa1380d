{{- /*
A Job makes the tokens' Secrets, since a template would make other tokens at each rendering. The Secrets are no part of
the release, so no upgrade, rollback or uninstall touches them. Berth's pods start once their volumes can be mounted.

The Job is not a hook, so it behaves alike under Helm, Argo CD and `kubectl apply`. It stays when it is done: Argo CD
would report one that had deleted itself as missing, and run it again.
*/}}
{{- define "berth.tokenPod" -}}
metadata:
  labels:
    {{- /* With Berth's own name, the Service and the disruption budget would count this pod as a replica. */}}
    {{- merge (dict "app.kubernetes.io/name" "berth-token") (include "berth.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 4 }}
  {{- with .Values.podAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  serviceAccountName: {{ .Values.name }}-token
  automountServiceAccountToken: true
  restartPolicy: OnFailure
  {{- include "berth.podSettings" . | nindent 2 }}
  {{- /* A rule that keeps the replicas apart could leave no node for this pod, so only the nodes' affinity applies. */}}
  {{- with (.Values.affinity | default dict).nodeAffinity }}
  affinity:
    nodeAffinity:
      {{- toYaml . | nindent 6 }}
  {{- end }}
  containers:
    - name: create-token
      {{- include "berth.containerSettings" . | nindent 6 }}
      command: [berth]
      args: [create-token, {{ include "berth.madeSecrets" . | replace " " ", " }}, --in-cluster]
{{- end }}

{{- if include "berth.madeSecrets" . }}
{{- $name := printf "%s-token" .Values.name }}
{{- $pod := include "berth.tokenPod" . }}
{{- /*
A Job cannot be changed or run twice, so it gets a new name when its pod differs, and when an upgrade finds a Secret
missing. Without a cluster the revision is always 1.
*/}}
{{- $run := 1 }}
{{- range include "berth.madeSecrets" . | splitList " " }}
{{- if empty (lookup "v1" "Secret" $.Release.Namespace .) }}{{ $run = $.Release.Revision }}{{ end }}
{{- end }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-{{ print $pod $run | sha256sum | trunc 6 }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
spec:
  backoffLimit: 10
  template:
    {{- $pod | nindent 4 }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
automountServiceAccountToken: false

{{- include "berth.grant" (dict "root" . "suffix" "token" "namespace" .Release.Namespace "account" $name) }}
rules:
  # RBAC cannot limit a create to one name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
{{- end }}
