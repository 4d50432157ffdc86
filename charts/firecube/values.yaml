# The operator's image, and the ingestor's unless an IngestRun names another. Build it from the Dockerfile.
image:
  repository: firecube
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Namespaces whose IngestRuns are served. If empty, all are, through a ClusterRole.
watchNamespaces: []

# One replica leads and the others stand by.
replicas: 1
logLevel: INFO
resources:
  requests: {cpu: 100m, memory: 192Mi}
  limits: {memory: 512Mi}
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""

# What ingestor pods get where an IngestRun says nothing.
ingestor:
  resources:
    requests: {cpu: 500m, memory: 512Mi}
  env: []
  # Makes volumes writable for the image's user. Set it to null where the platform assigns ids.
  fsGroup: 65532
  # A run that can start no pod for this long fails and frees its target.
  startTimeoutSeconds: 3600

crds:
  # They are upgraded with the chart, and kept when it is uninstalled.
  install: true

userRoles:
  # ClusterRoles <release>-viewer and <release>-editor.
  create: true
  # Add them to the built-in view, edit and admin roles.
  aggregate: true

# This and prometheusRule need the Prometheus operator's CRDs. `labels` are those that your Prometheus selects by.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s

prometheusRule:
  enabled: false
  labels: {}
  # Where people can read docs/monitoring.md.
  runbookUrl: docs/monitoring.md
  # Changes by alert, such as `FirecubeRunStalled: {for: 6h, labels: {severity: critical}}` or `{disabled: true}`.
  alerts: {}

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: true
  labels: {grafana_dashboard: "1"}
  # The release's if empty.
  namespace: ""
