# Eight days of made-up sea surface temperature become a Zarr cube.
#
#   On a cluster:  kubectl apply -f examples/sample/ingestrun.yaml
#                  kubectl wait ingestrun/sample --for=condition=Succeeded --timeout=5m
#   On a laptop:   firecube sample volumes/sample/raw
#                  firecube run examples/sample/ingestrun.yaml --volume sample=volumes/sample
apiVersion: firecube.dev/v1alpha1
kind: IngestRun
metadata:
  name: sample
spec:
  plugin: netcdf
  source: {uri: "pvc://sample/raw"}
  target: {uri: "pvc://sample/sst.zarr"}
  options: {pipeline_batch_size: 4}
  parallelism: 2
  # Until the Job below has written the files. With data of your own, leave out this line and all that follows.
  suspend: true
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: sample
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: sample-files
spec:
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: sample-files
      securityContext: {runAsNonRoot: true, fsGroup: 65532, seccompProfile: {type: RuntimeDefault}}
      volumes:
        - {name: sample, persistentVolumeClaim: {claimName: sample}}
      containers:
        - name: write
          # The image that you gave the chart.
          image: firecube:0.2.0
          command: [sh, -ec]
          args:
            - |
              firecube sample /sample/raw
              python - <<END
              from kubernetes import client, config
              config.load_incluster_config()
              client.CustomObjectsApi().patch_namespaced_custom_object(
                  "firecube.dev", "v1alpha1", "$NAMESPACE", "ingestruns", "sample", {"spec": {"suspend": False}})
              END
          env:
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          volumeMounts:
            - {name: sample, mountPath: /sample}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sample-files
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sample-files
rules:
  - {apiGroups: [firecube.dev], resources: [ingestruns], resourceNames: [sample], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sample-files
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sample-files}
subjects:
  - {kind: ServiceAccount, name: sample-files}
