{{- if include "csi-cm.unlessOff" .Values.node.reports -}}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodereports.config.csi-cm
  labels:
    {{- include "csi-cm.nodeLabels" . | nindent 4 }}
spec:
  group: config.csi-cm
  scope: Namespaced
  names: {kind: NodeReport, plural: nodereports, singular: nodereport}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          description: What the node of this name holds of this namespace's ConfigMaps. Read it with `csi-cm status`.
          properties:
            status:
              type: object
              properties:
                incomplete: {type: boolean, description: Groups may be missing.}
                groups:
                  type: array
                  description: Each group has the volumes that are in one state.
                  items:
                    type: object
                    properties:
                      configMap: {type: string}
                      selector: {type: string}
                      follows: {type: boolean}
                      commits: {type: boolean}
                      revisions:
                        type: object
                        description: What the files hold of each ConfigMap that has stages.
                        additionalProperties:
                          type: object
                          properties:
                            id: {type: string}
                            version: {type: string}
                            newest: {type: string}
                      version: {type: string, description: The files hold this resourceVersion or a newer one.}
                      loaded: {type: string, description: What the pods' programs have made of that content.}
                      loadedVersion: {type: string, description: They have loaded this resourceVersion or a newer one.}
                      problem:
                        type: object
                        required: [reason, message]
                        properties:
                          reason: {type: string}
                          message: {type: string}
                      volumes:
                        type: array
                        items:
                          type: object
                          required: [namespace, pod, name]
                          properties:
                            namespace: {type: string}
                            pod: {type: string}
                            name: {type: string}
                            copy: {type: string}
                      unlisted: {type: integer, minimum: 0, description: Volumes that are left out for lack of room.}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: csi-cm-view
  labels:
    app.kubernetes.io/name: csi-cm
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [config.csi-cm]
    resources: [nodereports]
    verbs: [get, list, watch]
{{- if .Values.node.admissionPolicy }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: csi-cm-reports
  labels:
    {{- include "csi-cm.nodeLabels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [config.csi-cm]
        apiVersions: ["*"]
        resources: [nodereports]
        operations: [CREATE, UPDATE, DELETE]
  variables:
    - name: is_driver
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:csi-cm-node'
    - name: node
      expression: {{ include "csi-cm.requestingNode" . | quote }}
  validations:
    # The garbage collector and storage migration must get through.
    - expression: >-
        variables.is_driver || request.operation == 'DELETE' ||
        (request.operation == 'UPDATE' && object.?status == oldObject.?status)
      reason: Forbidden
      message: only a node's driver writes its report
    - expression: "!variables.is_driver || (variables.node != '' && request.name == variables.node)"
      reason: Forbidden
      message: the driver may write only the reports of its own node
    # A finalizer would keep the namespace from being deleted.
    - expression: "!variables.is_driver || request.operation == 'DELETE' || !has(object.metadata.finalizers)"
      reason: Forbidden
      message: the driver may not add finalizers
---
{{ include "csi-cm.nodePolicyBinding" "csi-cm-reports" }}
{{- end }}
{{- end }}
