{{- if .Values.node.admissionPolicy -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: csi-cm-pod-condition
  labels:
    {{- include "csi-cm.nodeLabels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods/status]
        operations: [UPDATE]
  matchConditions:
    - name: by-the-driver
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:csi-cm-node'
  variables:
    - name: node
      expression: {{ include "csi-cm.requestingNode" . | quote }}
    # The API server itself keeps the spec from a write to the status.
    - name: parts
      expression: >-
        [[dyn(object.metadata), dyn(oldObject.metadata), dyn(['managedFields'])],
         [dyn(object.status), dyn(oldObject.status), dyn(['conditions'])]]
  validations:
    - expression: variables.node != '' && oldObject.spec.?nodeName.orValue('') == variables.node
      reason: Forbidden
      message: the driver may change only the pods of its own node
    - expression: >-
        {{- include "csi-cm.partsAreUnchanged" . | nindent 8 }} &&
        object.status.?conditions.orValue([]).filter(condition, condition.type != 'csi-cm/Synced') ==
        oldObject.status.?conditions.orValue([]).filter(condition, condition.type != 'csi-cm/Synced')
      reason: Forbidden
      message: the driver may change only the condition csi-cm/Synced
---
{{ include "csi-cm.nodePolicyBinding" "csi-cm-pod-condition" }}
{{- end }}
