{{- define "csi-cm.nodeLabels" -}}
app.kubernetes.io/name: csi-cm
app.kubernetes.io/component: node
{{- end }}

{{- define "csi-cm.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag }}
{{- end }}
