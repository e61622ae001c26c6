{{- if .Values.cex.enabled }}
{{- if and .Values.cex.createNamespace (ne .Values.cex.namespace .Release.Namespace) }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ .Values.cex.namespace }}
  labels:
    pod-security.kubernetes.io/enforce: privileged
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: csi-cm-cex
  namespace: {{ .Values.cex.namespace }}
  labels:
    {{- include "csi-cm.cexLabels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: csi-cm-cex
  labels:
    {{- include "csi-cm.cexLabels" . | nindent 4 }}
rules:
  # The kubelet tells only the UID of a pod whose init container holds a device.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  {{- include "csi-cm.useScc" "privileged" | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: csi-cm-cex
  labels:
    {{- include "csi-cm.cexLabels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: csi-cm-cex
subjects:
  - kind: ServiceAccount
    name: csi-cm-cex
    namespace: {{ .Values.cex.namespace }}
{{- end }}
