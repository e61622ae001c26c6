# Grafana's dashboards from all namespaces, without its sidecar. A ConfigMap with the label grafana_dashboard shows as
# /dashboards/NAMESPACE/KEY, or in the folder below that which its annotation grafana_folder names.
#
# In Grafana's pod, mount this volume, and give a provider the options {path: /dashboards, foldersFromFilesStructure: true}.
apiVersion: v1
kind: Namespace
metadata:
  name: grafana
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: grafana
  namespace: grafana
---
# The sidecar needs the same right. It lets the account read every ConfigMap.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: grafana-dashboards
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: grafana-dashboards
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: grafana-dashboards}
subjects:
  - {kind: ServiceAccount, name: grafana, namespace: grafana}
---
apiVersion: v1
kind: Pod
metadata:
  name: grafana
  namespace: grafana
spec:
  serviceAccountName: grafana
  containers:
    - name: grafana
      image: busybox:1
      command: [sh, -c, "trap exit TERM; sleep infinity & wait"]
      volumeMounts:
        - {name: dashboards, mountPath: /dashboards}
  volumes:
    - name: dashboards
      csi:
        driver: csi-cm
        readOnly: true
        volumeAttributes:
          namespace: "*"
          selector: grafana_dashboard
          folderAnnotation: grafana_folder
          keepCurrentAlways: "true"
