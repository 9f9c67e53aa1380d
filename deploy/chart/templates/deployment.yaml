{{- $scheme := include "berth.scheme" . }}
{{- $ca := .Values.extraCA }}
{{- if and $ca.configMap $ca.secret }}{{ fail "give either extraCA.configMap or extraCA.secret, not both" }}{{ end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
spec:
  replicas: {{ ternary 1 .Values.replicas .Values.shadow.enabled }}
  minReadySeconds: 5
  strategy:
    type: RollingUpdate
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels:
      {{- include "berth.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "berth.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/config" (toYaml .Values.config | sha256sum)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ .Values.name }}
      automountServiceAccountToken: true
      # After the pause: 10 s for open calls, 5 s for pending holds, and the release of the Lease.
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 30 }}
      {{- include "berth.podSettings" . | nindent 6 }}
      {{- with .Values.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      topologySpreadConstraints:
        {{- range $key, $otherwise := dict "kubernetes.io/hostname" "DoNotSchedule" "topology.kubernetes.io/zone" "ScheduleAnyway" }}
        - topologyKey: {{ $key }}
          whenUnsatisfiable: {{ $otherwise }}
          maxSkew: 1
          # Neither a node that cannot take the pod nor a pod that a rollout is about to end may count.
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "berth.selector" $ | nindent 14 }}
        {{- end }}
      containers:
        - name: berth
          {{- include "berth.containerSettings" . | nindent 10 }}
          # An IPv6 address needs brackets, and only the running pod knows which kind it has.
          command:
            - sh
            - -c
            - |
              case "$POD_IP" in
                *:*) own="[$POD_IP]" any="[::]" ;;
                *) own="$POD_IP" any=0.0.0.0 ;;
              esac
              exec berth serve --listen "$any:{{ .Values.port }}" --advertise "{{ $scheme }}://$own:{{ .Values.port }}" "$@"
            - berth
          args:
            - --in-cluster
            - --config=/etc/berth/config/berth.yaml
            - --log-level={{ .Values.logLevel }}
            {{- if .Values.shadow.enabled }}
            - {{ .Values.shadow.url | default "true" | printf "--shadow=%s" | quote }}
            {{- end }}
            {{- if .Values.tls.existingSecret }}
            - --tls-cert=/etc/berth/tls/tls.crt
            - --tls-key=/etc/berth/tls/tls.key
            {{- end }}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
            # Variables, so that a command run by `kubectl exec` needs no flags.
            - name: BERTH_TOKEN_FILE
              value: /etc/berth/token/token
            - name: BERTH_ADMIN_TOKEN_FILE
              value: /etc/berth/admin-token/token
            - name: BERTH_URL
              value: {{ $scheme }}://{{ if .Values.tls.existingSecret }}{{ include "berth.host" . }}{{ else }}127.0.0.1{{ end }}:{{ .Values.port }}
            {{- if or $ca.configMap $ca.secret }}
            - name: NODE_EXTRA_CA_CERTS
              value: /etc/berth/ca/ca.crt
            {{- end }}
          {{- with .Values.openstack.existingSecret }}
          envFrom:
            - secretRef: { name: {{ quote . }} }
          {{- end }}
          ports:
            - { name: {{ $scheme }}, containerPort: {{ .Values.port }} }
          readinessProbe:
            httpGet: { path: /readyz, port: {{ $scheme }}, scheme: {{ upper $scheme }} }
            periodSeconds: 3
            timeoutSeconds: 3
          # Patient, since a restart loses the holds that are not stored yet.
          livenessProbe:
            httpGet: { path: /healthz, port: {{ $scheme }}, scheme: {{ upper $scheme }} }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:
              exec:
                command: [sleep, {{ quote .Values.drainSeconds }}]
          # Whole folders: a file that is mounted by subPath never sees its Secret change.
          volumeMounts:
            - { name: config, mountPath: /etc/berth/config, readOnly: true }
            - { name: token, mountPath: /etc/berth/token, readOnly: true }
            - { name: admin-token, mountPath: /etc/berth/admin-token, readOnly: true }
            {{- if .Values.tls.existingSecret }}
            - { name: tls, mountPath: /etc/berth/tls, readOnly: true }
            {{- end }}
            {{- if or $ca.configMap $ca.secret }}
            - { name: ca, mountPath: /etc/berth/ca, readOnly: true }
            {{- end }}
      volumes:
        - name: config
          configMap: { name: {{ .Values.name }} }
        - name: token
          secret:
            secretName: {{ include "berth.tokenSecret" . | quote }}
            items: [{ key: token, path: token }]
        - name: admin-token
          secret:
            secretName: {{ include "berth.adminTokenSecret" . | quote }}
            items: [{ key: token, path: token }]
        {{- with .Values.tls.existingSecret }}
        - name: tls
          secret: { secretName: {{ quote . }} }
        {{- end }}
        {{- if or $ca.configMap $ca.secret }}
        - name: ca
          {{- if $ca.configMap }}
          configMap:
            name: {{ quote $ca.configMap }}
          {{- else }}
          secret:
            secretName: {{ quote $ca.secret }}
          {{- end }}
            items: [{ key: {{ quote $ca.key }}, path: ca.crt }]
        {{- end }}
