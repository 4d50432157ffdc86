{{- if .Values.userRoles.create }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "firecube.name" . }}-viewer
  labels:
    {{- include "firecube.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: {{ .Values.userRoles.aggregate | quote }}
rules:
  - apiGroups: [firecube.dev]
    resources: [ingestruns, ingestschedules]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "firecube.name" . }}-editor
  labels:
    {{- include "firecube.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: {{ .Values.userRoles.aggregate | quote }}
rules:
  - apiGroups: [firecube.dev]
    resources: [ingestruns, ingestschedules]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
{{- end }}
