{{- define "csi-cm.validationWebhook" -}}
admissionReviewVersions: [v1]
sideEffects: None
# The controller fills in the caBundle.
clientConfig:
  service: {name: csi-cm-controller, namespace: {{ .Release.Namespace | quote }}, path: /validate}
rules:
  - apiGroups: [""]
    apiVersions: [v1]
    resources: [configmaps]
    operations: [CREATE, UPDATE]
{{- end }}

{{- if include "csi-cm.validates" . }}
{{- $keysOrRulesChange := `object.metadata.?annotations[?'csi-cm/validate'].orValue('').trim() != '' && (oldObject == null || object.?data != oldObject.?data || object.?binaryData != oldObject.?binaryData || object.metadata.?annotations[?'csi-cm/validate'] != oldObject.metadata.?annotations[?'csi-cm/validate'])` }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: csi-cm-controller
  labels:
    {{- include "csi-cm.controllerLabels" . | nindent 4 }}
  {{- with .Values.controller.webhookAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
webhooks:
  # Only the new object counts, so the annotation can be removed during an outage.
  - name: keys.csi-cm.internal
    {{- include "csi-cm.validationWebhook" . | nindent 4 }}
    failurePolicy: Fail
    timeoutSeconds: 10
    matchConditions:
      - name: keys-or-rules-change
        expression: {{ $keysOrRulesChange | quote }}
  # An outage lets these through. Nodes hold back the changes of a ConfigMap whose stages are malformed.
  - name: annotations.csi-cm.internal
    {{- include "csi-cm.validationWebhook" . | nindent 4 }}
    failurePolicy: Ignore
    timeoutSeconds: 3
    matchConditions:
      - name: an-annotation-is-set
        expression: >-
          object.metadata.?annotations.orValue({}).exists(name,
            name.startsWith('csi-cm/') &&
            !(name in ['csi-cm/committed-by', 'csi-cm/committed-from', 'csi-cm/receipts', 'csi-cm/promoted']) &&
            (oldObject == null || object.metadata.?annotations[?name] != oldObject.metadata.?annotations[?name]))
      - name: not-judged-above
        expression: {{ printf "!(%s)" $keysOrRulesChange | quote }}
---
# Whoever can change a webhook's rules is sent any object, Secrets included.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: csi-cm-webhook
  labels:
    {{- include "csi-cm.controllerLabels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: [v1]
        resources: [validatingwebhookconfigurations]
        operations: [UPDATE]
  matchConditions:
    - name: by-the-controller
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:csi-cm-controller'
  variables:
    - name: parts
      expression: >-
        [{{ range $index := until 2 }}{{ if $index }},
         {{ end }}[dyn(object.webhooks[{{ $index }}]), dyn(oldObject.webhooks[{{ $index }}]), dyn(['clientConfig'])],
         [dyn(object.webhooks[{{ $index }}].clientConfig), dyn(oldObject.webhooks[{{ $index }}].clientConfig), dyn(['caBundle'])]{{ end }}]
  validations:
    - expression: >-
        size(object.webhooks) == 2 &&
        {{- include "csi-cm.partsAreUnchanged" . | nindent 8 }}
      reason: Forbidden
      message: the controller may change only the caBundle of its webhooks
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: csi-cm-webhook
  labels:
    {{- include "csi-cm.controllerLabels" . | nindent 4 }}
spec:
  policyName: csi-cm-webhook
  validationActions: [Deny]
{{- end }}
