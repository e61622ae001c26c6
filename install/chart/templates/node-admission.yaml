{{- if and .Values.node.requireWritableLabel (not .Values.node.admissionPolicy) }}
{{- fail "node.requireWritableLabel is enforced by the admission policy; set node.admissionPolicy=true" }}
{{- end }}
{{- if and (or .Values.node.commits (include "csi-cm.hasController" .)) .Values.node.admissionPolicy -}}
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
         [request.namespace, request.name] != ['{{ .Release.Namespace }}', 'csi-cm-ca'] &&
         !{{ include "csi-cm.isPinnedCopy" "request.name" }})
  # The policy sees the object after mutating admission, so what other policies add looks like the driver's change.
  variables:
    {{- range $field := list "labels" "annotations" }}
    - name: new_{{ $field }}
      expression: object.metadata.?{{ $field }}.orValue({})
    - name: old_{{ $field }}
      expression: oldObject.metadata.?{{ $field }}.orValue({})
    {{- end }}
    - name: labels
      expression: >-
        {{ include "csi-cm.changedNames" (dict "now" "variables.new_labels" "was" "variables.old_labels") }}
        .filter(name, !{{ include "csi-cm.isTolerated" .Values.node.toleratedLabels }})
    - name: annotations
      expression: >-
        {{ include "csi-cm.changedNames" (dict "now" "variables.new_annotations" "was" "variables.old_annotations") }}
        .filter(name, !(name in ['csi-cm/committed-by', 'csi-cm/committed-from', 'csi-cm/receipts']) &&
          !{{ include "csi-cm.isTolerated" .Values.node.toleratedAnnotations }})
    - name: node
      expression: {{ include "csi-cm.requestingNode" . | quote }}
    - name: is_writable
      expression: variables.old_labels[?'csi-cm/writable'].orValue('') == 'true'
  validations:
    {{- if .Values.node.requireWritableLabel }}
    - expression: variables.is_writable || !request.userInfo.username.endsWith(':csi-cm-node')
      reason: Forbidden
      message: label the ConfigMap csi-cm/writable=true to allow commits, as `csi-cm share --write --label` does
    {{- end }}
    - expression: >-
        !request.namespace.matches({{ printf "^(%s)$" (join "|" $globs) | quote }}) ||
        variables.is_writable
      reason: Forbidden
      message: the namespace is protected; label the ConfigMap csi-cm/writable=true to allow commits
    - expression: >-
        object.?immutable == oldObject.?immutable &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?generateName == oldObject.metadata.?generateName
      reason: Forbidden
      message: the driver may change only data, binaryData and the annotations that record a commit
    {{- include "csi-cm.metadataValidation" "the driver may change only data" | nindent 4 }}
    {{- if include "csi-cm.confinesCommits" . }}
    # The driver knows this refusal by the Role's name, and waits.
    - expression: >-
        !request.userInfo.username.endsWith(':csi-cm-node') || (variables.node != '' &&
        authorizer.group('commits.csi-cm').resource(request.name).namespace(request.namespace).name(variables.node).check('commit').allowed())
      reason: Forbidden
      message: the Role csi-cm-commits does not name this node; see that the controller runs, and its log. It names no node for a pod that lacks the grant, is static, or was deleted before the controller saw it
    {{- end }}
---
{{ include "csi-cm.nodePolicyBinding" "csi-cm-node" }}
{{- end }}
