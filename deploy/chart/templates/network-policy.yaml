{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "berth.selector" . | nindent 6 }}
  # Egress is left alone: the chart cannot know the addresses of the API server and of OpenStack.
  policyTypes: [Ingress]
  ingress:
    - ports:
        - { protocol: TCP, port: {{ .Values.port }} }
      {{- with .Values.networkPolicy.from }}
      from:
        # Replicas forward to their leader.
        - podSelector:
            matchLabels:
              {{- include "berth.selector" $ | nindent 14 }}
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
