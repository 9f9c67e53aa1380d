{{- $scheme := include "berth.scheme" . }}
apiVersion: v1
kind: Service
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "berth.selector" . | nindent 4 }}
  ports:
    - { name: {{ $scheme }}, port: {{ .Values.port }}, targetPort: {{ $scheme }} }
