{{- if (.Values.networkPolicy).enabled }}
{{- range include "csi-cm.namespaces" . | fromJsonArray }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: csi-cm
  namespace: {{ . | quote }}
  labels:
    app.kubernetes.io/name: csi-cm
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: csi-cm
  policyTypes: [Ingress, Egress]
  ingress:
    # Any pod may call /update-config, and no selector can name the API server, which calls the webhook.
    - ports: [{port: https}]
    - ports: [{port: http}, {port: metrics}]
      {{- with $.Values.networkPolicy.metricsFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
  egress:
    - ports:
        {{- range default (list 443 6443) $.Values.networkPolicy.apiServerPorts }}
        - port: {{ int . }}
        {{- end }}
{{- end }}
{{- end }}
