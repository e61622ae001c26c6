apiVersion: v1
kind: ServiceAccount
metadata:
  name: csi-cm-node
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "csi-cm.nodeLabels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: csi-cm-node
  labels:
    {{- include "csi-cm.nodeLabels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch{{ if .Values.node.commits }}, patch{{ end }}]
  # Only the pod's spec tells whether a container mounts a key with its own subPath.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  {{- include "csi-cm.useScc" "privileged" | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: csi-cm-node
  labels:
    {{- include "csi-cm.nodeLabels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: csi-cm-node
subjects:
  - kind: ServiceAccount
    name: csi-cm-node
    namespace: {{ .Release.Namespace }}
