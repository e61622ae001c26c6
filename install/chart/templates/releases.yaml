{{- /* These are there without the controller too, so that turning it off for a while loses no last good content. */ -}}
{{- define "csi-cm.releaseCrds" -}}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: configreleases.config.csi-cm
  labels:
    app.kubernetes.io/name: csi-cm
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: config.csi-cm
  scope: Namespaced
  names: {kind: ConfigRelease, plural: configreleases, singular: configrelease}
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: State, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Staged, type: boolean, jsonPath: .status.staged}
        - {name: Last good, type: integer, jsonPath: .status.good}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
      schema:
        openAPIV3Schema:
          {{- .Files.Get "schemas/configreleases.yaml" | fromYaml | toYaml | nindent 10 }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: configrevisions.config.csi-cm
  labels:
    app.kubernetes.io/name: csi-cm
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: config.csi-cm
  scope: Namespaced
  names: {kind: ConfigRevision, plural: configrevisions, singular: configrevision}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          {{- .Files.Get "schemas/configrevisions.yaml" | fromYaml | toYaml | nindent 10 }}
{{- end }}
# The controller derives these from the releases, so they need not outlast an uninstall.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: configassignments.config.csi-cm
  labels:
    app.kubernetes.io/name: csi-cm
spec:
  group: config.csi-cm
  scope: Namespaced
  names: {kind: ConfigAssignment, plural: configassignments, singular: configassignment}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: What nodes need to know of the ConfigRelease of this name. Read that with `csi-cm history`.
          type: object
          properties:
            status: {type: object, x-kubernetes-preserve-unknown-fields: true, x-kubernetes-map-type: atomic}
---
# The role view can read every ConfigMap of its namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: csi-cm-history
  labels:
    app.kubernetes.io/name: csi-cm
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [config.csi-cm]
    resources: [configreleases, configrevisions]
    verbs: [get, list, watch]
{{- if or .Values.node.admissionPolicy (include "csi-cm.hasController" .) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: csi-cm-releases
  labels:
    app.kubernetes.io/name: csi-cm
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [config.csi-cm]
        apiVersions: ["*"]
        resources: [configreleases, configrevisions, configassignments]
        operations: [CREATE, UPDATE]
      {{- if include "csi-cm.hasController" . }}
      - apiGroups: [config.csi-cm]
        apiVersions: ["*"]
        resources: [configreleases]
        operations: [DELETE]
      {{- end }}
  matchConditions:
    - name: not-by-the-controller
      expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:csi-cm-controller'
  validations:
    # The garbage collector and storage migration must get through.
    - expression: >-
        request.operation == 'DELETE' || request.operation == 'UPDATE' &&
        dyn(object).?status == dyn(oldObject).?status && dyn(object).?content == dyn(oldObject).?content
      reason: Forbidden
      message: only the controller writes releases and revisions; use csi-cm promote or csi-cm undo
    - expression: >-
        request.operation != 'DELETE' || has(namespaceObject.metadata.deletionTimestamp) ||
        dyn(oldObject).?status.?conditions.orValue([]).all(it, it.status == 'True' || it.reason == 'Ending')
      reason: Forbidden
      message: >-
        deleting this release would send an edit that has not passed its stages to all pods; correct the ConfigMap,
        or use csi-cm undo or csi-cm promote --full
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: csi-cm-releases
  labels:
    app.kubernetes.io/name: csi-cm
spec:
  policyName: csi-cm-releases
  validationActions: [Deny]
{{- end }}
