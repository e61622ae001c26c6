{{- $names := list "csi-cm" }}
{{- if .Values.node.serveWarmMetalName }}
{{- $names = append $names "csi-cm.warm-metal.tech" }}
{{- end }}
{{- range $names }}
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: {{ . }}
  labels:
    {{- include "csi-cm.nodeLabels" $ | nindent 4 }}
    security.openshift.io/csi-ephemeral-volume-profile: restricted
spec:
  attachRequired: false
  # The driver refuses every mount without it: this is how the kubelet vouches for a pod.
  podInfoOnMount: true
  volumeLifecycleModes: [Ephemeral]
{{- end }}
