{{- if and (or .Values.node.commits .Values.controller.enabled) .Values.node.admissionPolicy -}}
{{- $globs := list }}
{{- range .Values.node.protectedNamespaces }}
{{- $globs = append $globs (tpl . $ | regexQuoteMeta | replace "\\*" ".*") }}
{{- end -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: csi-cm-node
  labels:
    {{- include "csi-cm.nodeLabels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [configmaps]
        operations: [UPDATE]
  matchConditions:
    - name: by-the-driver-or-the-controller
      expression: >-
        request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:csi-cm-node' ||
        (request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:csi-cm-controller' &&
         [request.namespace, request.name] != ['{{ .Release.Namespace }}', 'csi-cm-ca'])
  variables:
    - name: annotations
      expression: object.metadata.?annotations.orValue({})
    - name: oldAnnotations
      expression: oldObject.metadata.?annotations.orValue({})
  validations:
    - expression: >-
        !request.namespace.matches({{ printf "^(%s)$" (join "|" $globs) | quote }}) ||
        oldObject.metadata.?labels[?'csi-cm/writable'].orValue('') == 'true'
      reason: Forbidden
      message: the namespace is protected; label the ConfigMap csi-cm/writable=true to allow commits
    - expression: >-
        object.?immutable == oldObject.?immutable &&
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?generateName == oldObject.metadata.?generateName &&
        variables.annotations.all(name, name.startsWith('csi-cm/') || name in variables.oldAnnotations) &&
        variables.oldAnnotations.all(name, name.startsWith('csi-cm/') ||
          (name in variables.annotations && variables.annotations[name] == variables.oldAnnotations[name]))
      reason: Forbidden
      message: the driver may change only data, binaryData and csi-cm/ annotations
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: csi-cm-node
  labels:
    {{- include "csi-cm.nodeLabels" . | nindent 4 }}
spec:
  policyName: csi-cm-node
  validationActions: [Deny]
{{- end }}
