{{- $scheme := include "berth.scheme" . }}
{{- $monitor := .Values.monitoring.serviceMonitor }}
{{- if $monitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
    {{- with $monitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "berth.selector" . | nindent 6 }}
  endpoints:
    - port: {{ $scheme }}
      scheme: {{ $scheme }}
      path: /metrics
      interval: {{ $monitor.interval }}
      # The series that name customers need the token. A Bearer header cannot carry a Secret that has several lines.
      basicAuth:
        username: { name: {{ include "berth.tokenSecret" . | quote }}, key: token }
        password: { name: {{ include "berth.tokenSecret" . | quote }}, key: token }
      {{- with .Values.tls.existingSecret }}
      tlsConfig:
        {{- if $monitor.tlsConfig }}
        {{- toYaml $monitor.tlsConfig | nindent 8 }}
        {{- else }}
        serverName: {{ include "berth.host" $ }}
        ca:
          secret: { name: {{ quote . }}, key: ca.crt }
        {{- end }}
      {{- end }}
{{- end }}

{{- $rule := .Values.monitoring.prometheusRule }}
{{- if $rule.enabled }}
{{- $group := first (.Files.Get "files/alerts.yaml" | fromYaml).groups }}
{{- $kept := list }}
{{- $unknown := $rule.without }}
{{- range $group.rules }}
{{- if not (has .alert $rule.without) }}{{ $kept = append $kept . }}{{ end }}
{{- $unknown = without $unknown .alert }}
{{- end }}
{{- with $unknown }}{{ fail (printf "monitoring.prometheusRule.without: there is no alert %s" (join ", " .)) }}{{ end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
    {{- with $rule.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  groups:
    {{- set $group "rules" $kept | list | toYaml | nindent 4 }}
{{- end }}

{{- $dashboard := .Values.monitoring.dashboard }}
{{- if $dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Values.name }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
    {{- with $dashboard.labels }}{{ toYaml . | nindent 4 }}{{ end }}
data:
  berth.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
