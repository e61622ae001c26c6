{{- if include "csi-cm.unlessOff" (.Values.criticalPodsQuota).enabled }}
{{- range include "csi-cm.namespaces" . | fromJsonArray }}
---
# GKE admits pods of these classes only where a quota covers them. This one limits nothing.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: csi-cm-critical-pods
  namespace: {{ . | quote }}
  labels:
    app.kubernetes.io/name: csi-cm
spec:
  hard:
    pods: 1G
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
{{- end }}
{{- end }}
