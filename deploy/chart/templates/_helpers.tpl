{{- define "berth.selector" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "berth.labels" -}}
{{ include "berth.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The metadata of an object that has the plain name. More labels may follow it. */}}
{{- define "berth.metadata" -}}
name: {{ .Values.name }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "berth.labels" . | nindent 2 }}
{{- end }}

{{- define "berth.image" -}}
{{- $image := .Values.image }}
{{- $repository := required "image.repository is required, since no image of Berth is published. Build the Dockerfile, push the image to your registry, and pass --set image.repository=REGISTRY/berth" $image.repository }}
{{- if $image.digest }}{{ $repository }}@{{ $image.digest }}
{{- else }}{{ $repository }}:{{ $image.tag | default .Chart.AppVersion }}
{{- end }}
{{- end }}

{{- define "berth.tokenSecret" -}}
{{ .Values.token.existingSecret | default (printf "%s-token" .Values.name) }}
{{- end }}

{{- define "berth.adminTokenSecret" -}}
{{ .Values.adminToken.existingSecret | default (printf "%s-admin-token" .Values.name) }}
{{- end }}

{{/* The Secrets that the Job makes, with spaces between them. */}}
{{- define "berth.madeSecrets" -}}
{{- $nova := ternary "" (include "berth.tokenSecret" .) (ne .Values.token.existingSecret "") }}
{{- $admin := ternary "" (include "berth.adminTokenSecret" .) (ne .Values.adminToken.existingSecret "") }}
{{- list $nova $admin | compact | join " " }}
{{- end }}

{{- define "berth.scheme" -}}
{{ if .Values.tls.existingSecret }}https{{ else }}http{{ end }}
{{- end }}

{{- define "berth.host" -}}
{{ .Values.name }}.{{ .Release.Namespace }}.svc
{{- end }}

{{/* What the replicas and the token's Job have in common, for the pod and for its container. */}}
{{- define "berth.podSettings" -}}
# Links to a Service named berth are BERTH_* variables, and Berth reads those as flags.
enableServiceLinks: false
securityContext:
  {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- range $key, $value := pick .Values "priorityClassName" "nodeSelector" "tolerations" }}
{{- if $value }}
{{- dict $key $value | toYaml | nindent 0 }}
{{- end }}
{{- end }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "berth.containerSettings" -}}
image: {{ include "berth.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
resources:
  {{- toYaml .Values.resources | nindent 2 }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end }}

{{/* A binding, and the head of its role, whose rules follow. With a `namespace` it is a Role, else a ClusterRole. */}}
{{- define "berth.grant" }}
{{- $name := printf "%s-%s" .root.Values.name .suffix }}
{{- $kind := ternary "Role" "ClusterRole" (hasKey . "namespace") }}
{{- $metadata := merge (dict "name" $name "labels" (include "berth.labels" .root | fromYaml)) (pick . "namespace") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }} }
subjects:
  - { kind: ServiceAccount, name: {{ .account | default .root.Values.name }}, namespace: {{ quote .root.Release.Namespace }} }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
{{- end }}
