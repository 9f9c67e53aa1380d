# What the objects are called. It does not follow the release's name, so that Helm refuses a second Berth in a cluster:
# two would each elect a leader and give away the same room.
name: berth

image:
  # Required. No image is published: build the Dockerfile, and push it where the cluster can pull it.
  repository: ""
  # The chart's appVersion, if empty.
  tag: ""
  # Beats the tag.
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

replicas: 2
port: 8080
logLevel: info

# Berth's configuration file: see docs/configuration.md. A change rolls the pods.
config: {}

token:
  # A Secret whose key `token` has one token a line. If empty, a Job makes the Secret `berth-token` unless it exists.
  # No upgrade, rollback or uninstall changes that Secret.
  existingSecret: ""

adminToken:
  # The same for the token that may also book and end commitments. Its Secret is `berth-admin-token` by default.
  existingSecret: ""

shadow:
  # Let another scheduler answer Nova, and only compare. Berth then runs as one replica, and may write nothing.
  enabled: false
  # That scheduler's whole URL. If empty, Nova gets its own order back.
  url: ""

openstack:
  # A Secret whose keys are OS_* variables, OS_AUTH_URL among them. If empty, Berth does not use Nova's API.
  # `config.hosts.source: openstack` needs it, and also gives Berth the right to write Hypervisors.
  existingSecret: ""

# PEM certificates to trust beside the public ones, as for a Keystone with a private CA. Name a ConfigMap or a Secret.
extraCA:
  configMap: ""
  secret: ""
  key: ca.crt

tls:
  # A Secret with `tls.crt` and `tls.key`. If empty, Berth serves plain HTTP.
  existingSecret: ""

service:
  type: ClusterIP
  annotations: {}

networkPolicy:
  enabled: true
  # Who may reach Berth's port, as NetworkPolicy peers; the replicas always may. Empty means anyone, and the token is
  # the guard. A list that misses Nova makes it bypass every reservation, and Berth cannot see that happen.
  from: []

monitoring:
  # This and the next need the Prometheus Operator. The labels are those by which your Prometheus selects them.
  serviceMonitor:
    enabled: false
    labels: {}
    interval: 30s
    # With TLS. By default the certificate is checked for the Service's name, against the `ca.crt` in its Secret.
    tlsConfig: {}
  prometheusRule:
    enabled: false
    labels: {}
    # Names of alerts to leave out.
    without: []
  # A ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"

# Enough for 5,000 hosts; see docs/performance.md. There is no CPU limit, since throttling would delay Nova.
resources:
  requests:
    cpu: 250m
    memory: 512Mi
  limits:
    memory: 1Gi

# For how long a pod that is told to stop goes on serving, while the Service stops sending it calls.
drainSeconds: 10

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 1000
  runAsGroup: 1000
  seccompProfile:
    type: RuntimeDefault

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
