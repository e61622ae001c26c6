{{- if and .Values.cex.enabled .Values.cex.config -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: cex-resources-config
  namespace: {{ .Values.cex.namespace }}
data:
  cex_resources.json: {{ kindIs "string" .Values.cex.config | ternary .Values.cex.config (toPrettyJson .Values.cex.config) | quote }}
{{- end }}
