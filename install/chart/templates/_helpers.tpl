{{- define "csi-cm.nodeLabels" -}}
app.kubernetes.io/name: csi-cm
app.kubernetes.io/component: node
{{- end }}

{{- define "csi-cm.image" -}}
{{- /* Helm reads a number as a float, and would print a long one with an exponent. */ -}}
{{ .Values.image.repository }}:{{ kindIs "string" .Values.image.tag | ternary .Values.image.tag (int64 .Values.image.tag) }}
{{- end }}

{{- define "csi-cm.cexLabels" -}}
app.kubernetes.io/name: csi-cm
app.kubernetes.io/component: cex
{{- end }}

{{/* The part of a pod's spec that says where it runs. Takes the root context and a role's values. */}}
{{- define "csi-cm.placement" -}}
priorityClassName: {{ .role.priorityClassName | quote }}
{{- with .root.Values.imagePullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
nodeSelector:
  {{- toYaml .role.nodeSelector | nindent 2 }}
tolerations:
  {{- toYaml .role.tolerations | nindent 2 }}
{{- end }}

{{- define "csi-cm.controllerLabels" -}}
app.kubernetes.io/name: csi-cm
app.kubernetes.io/component: controller
{{- end }}

{{- define "csi-cm.injectorLabels" -}}
app.kubernetes.io/name: csi-cm
app.kubernetes.io/component: injector
app: k8s-sidecar-injector
{{- end }}
