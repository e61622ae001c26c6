---
# Source: csi-cm/templates/namespace.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: csi-cm
  labels:
    pod-security.kubernetes.io/enforce: privileged

---
# Source: csi-cm/templates/quota.yaml
# GKE admits pods of these classes only where a quota covers them. This one limits nothing.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: csi-cm-critical-pods
  namespace: "csi-cm"
  labels:
    app.kubernetes.io/name: csi-cm
spec:
  hard:
    pods: 1G
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}

---
# Source: csi-cm/templates/controller.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: csi-cm
  name: csi-cm-controller
  namespace: csi-cm
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: controller
      app.kubernetes.io/name: csi-cm
---
# Source: csi-cm/templates/controller.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: csi-cm
  name: csi-cm-controller
  namespace: csi-cm
---
# Source: csi-cm/templates/node-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: csi-cm-node
  namespace: csi-cm
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: node
---
# Source: csi-cm/templates/controller.yaml
# The replicas fill it. It is made here, because the right to create Secrets would let them mint any account's token.
apiVersion: v1
kind: Secret
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: csi-cm
  name: csi-cm-controller
  namespace: csi-cm
---
# Source: csi-cm/templates/inventory.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: csi-cm-inventory
  namespace: "csi-cm"
  labels:
    app.kubernetes.io/name: csi-cm
data:
  version: "0.1.0"
  # A dot stands for this namespace. A name is followed by the digests of the object's rules, subjects and validations.
  objects: |
    admissionregistration.k8s.io/v1 MutatingWebhookConfiguration csi-cm-adoption
    admissionregistration.k8s.io/v1 ValidatingAdmissionPolicy csi-cm-adopt-label 0c3505
    admissionregistration.k8s.io/v1 ValidatingAdmissionPolicy csi-cm-adoption 1bae1a
    admissionregistration.k8s.io/v1 ValidatingAdmissionPolicy csi-cm-ca 484bfa
    admissionregistration.k8s.io/v1 ValidatingAdmissionPolicy csi-cm-commits 83ab1d 04bad7
    admissionregistration.k8s.io/v1 ValidatingAdmissionPolicy csi-cm-crds 45248d
    admissionregistration.k8s.io/v1 ValidatingAdmissionPolicy csi-cm-events c14ba2 5fec25
    admissionregistration.k8s.io/v1 ValidatingAdmissionPolicy csi-cm-failed-content f41085
    admissionregistration.k8s.io/v1 ValidatingAdmissionPolicy csi-cm-node f19e37 768a4f 24c7e7 6d96b0
    admissionregistration.k8s.io/v1 ValidatingAdmissionPolicy csi-cm-pins 4e27f4 bdd9f3 d8300e
    admissionregistration.k8s.io/v1 ValidatingAdmissionPolicy csi-cm-pod-condition fe964e b8a3b9
    admissionregistration.k8s.io/v1 ValidatingAdmissionPolicy csi-cm-releases e343a7 f27224
    admissionregistration.k8s.io/v1 ValidatingAdmissionPolicy csi-cm-reports 07dd64 7ebe2a 327d14
    admissionregistration.k8s.io/v1 ValidatingAdmissionPolicy csi-cm-rescued 543a2b 298a3c f5a2e1
    admissionregistration.k8s.io/v1 ValidatingAdmissionPolicy csi-cm-rescued-webhook 30f299
    admissionregistration.k8s.io/v1 ValidatingAdmissionPolicy csi-cm-rollouts bb6159 beb2e9
    admissionregistration.k8s.io/v1 ValidatingAdmissionPolicy csi-cm-stuck-pods edce3a 926a15 834b57 c0dc07
    admissionregistration.k8s.io/v1 ValidatingAdmissionPolicy csi-cm-webhook 4c9558 293ddd
    admissionregistration.k8s.io/v1 ValidatingAdmissionPolicyBinding csi-cm-adopt-label
    admissionregistration.k8s.io/v1 ValidatingAdmissionPolicyBinding csi-cm-adoption
    admissionregistration.k8s.io/v1 ValidatingAdmissionPolicyBinding csi-cm-ca
    admissionregistration.k8s.io/v1 ValidatingAdmissionPolicyBinding csi-cm-commits
    admissionregistration.k8s.io/v1 ValidatingAdmissionPolicyBinding csi-cm-crds
    admissionregistration.k8s.io/v1 ValidatingAdmissionPolicyBinding csi-cm-events
    admissionregistration.k8s.io/v1 ValidatingAdmissionPolicyBinding csi-cm-failed-content-namespace
    admissionregistration.k8s.io/v1 ValidatingAdmissionPolicyBinding csi-cm-failed-content-pod
    admissionregistration.k8s.io/v1 ValidatingAdmissionPolicyBinding csi-cm-node
    admissionregistration.k8s.io/v1 ValidatingAdmissionPolicyBinding csi-cm-pins
    admissionregistration.k8s.io/v1 ValidatingAdmissionPolicyBinding csi-cm-pod-condition
    admissionregistration.k8s.io/v1 ValidatingAdmissionPolicyBinding csi-cm-releases
    admissionregistration.k8s.io/v1 ValidatingAdmissionPolicyBinding csi-cm-reports
    admissionregistration.k8s.io/v1 ValidatingAdmissionPolicyBinding csi-cm-rescued
    admissionregistration.k8s.io/v1 ValidatingAdmissionPolicyBinding csi-cm-rescued-webhook
    admissionregistration.k8s.io/v1 ValidatingAdmissionPolicyBinding csi-cm-rollouts
    admissionregistration.k8s.io/v1 ValidatingAdmissionPolicyBinding csi-cm-stuck-pods
    admissionregistration.k8s.io/v1 ValidatingAdmissionPolicyBinding csi-cm-webhook
    admissionregistration.k8s.io/v1 ValidatingWebhookConfiguration csi-cm-controller
    admissionregistration.k8s.io/v1 ValidatingWebhookConfiguration csi-cm-rescued
    apiextensions.k8s.io/v1 CustomResourceDefinition configassignments.config.csi-cm
    apiextensions.k8s.io/v1 CustomResourceDefinition configreleases.config.csi-cm
    apiextensions.k8s.io/v1 CustomResourceDefinition configrevisions.config.csi-cm
    apiextensions.k8s.io/v1 CustomResourceDefinition nodereports.config.csi-cm
    apiextensions.k8s.io/v1 CustomResourceDefinition rescuededits.config.csi-cm
    apps/v1 DaemonSet ./csi-cm-node
    apps/v1 Deployment ./csi-cm-controller
    flowcontrol.apiserver.k8s.io/v1 FlowSchema csi-cm
    flowcontrol.apiserver.k8s.io/v1 FlowSchema csi-cm-controller
    flowcontrol.apiserver.k8s.io/v1 PriorityLevelConfiguration csi-cm
    policy/v1 PodDisruptionBudget ./csi-cm-controller
    rbac.authorization.k8s.io/v1 ClusterRole csi-cm-commit f83522
    rbac.authorization.k8s.io/v1 ClusterRole csi-cm-commits b38951 899895 2696fa 3f845c
    rbac.authorization.k8s.io/v1 ClusterRole csi-cm-controller 14ae84 fa727a 6b5c54 96c3e9 540083 1dbc16 35f531 d9bb2f 2177e2 090a6f 8d8ecf 4b9919 3f845c e0a053 3475f3 cd377c c44031 a673b4 fd089e
    rbac.authorization.k8s.io/v1 ClusterRole csi-cm-crds 86a154
    rbac.authorization.k8s.io/v1 ClusterRole csi-cm-history c2223e
    rbac.authorization.k8s.io/v1 ClusterRole csi-cm-node d07a01 ea95dd b14647 d044e9 8dd94a a342a1 9997bc 6e5c45 18764c 96c3e9 d9bb2f 20b361
    rbac.authorization.k8s.io/v1 ClusterRole csi-cm-pins c16f22
    rbac.authorization.k8s.io/v1 ClusterRole csi-cm-rescued 8288bd
    rbac.authorization.k8s.io/v1 ClusterRole csi-cm-view febbaf
    rbac.authorization.k8s.io/v1 ClusterRoleBinding csi-cm-commits ee3be4
    rbac.authorization.k8s.io/v1 ClusterRoleBinding csi-cm-controller ee3be4
    rbac.authorization.k8s.io/v1 ClusterRoleBinding csi-cm-crds ee3be4
    rbac.authorization.k8s.io/v1 ClusterRoleBinding csi-cm-node 2aed2d
    rbac.authorization.k8s.io/v1 ClusterRoleBinding csi-cm-pins ee3be4
    rbac.authorization.k8s.io/v1 Role ./csi-cm-controller 1a607e
    rbac.authorization.k8s.io/v1 Role kube-node-lease/csi-cm-node-leases 04ff26
    rbac.authorization.k8s.io/v1 RoleBinding ./csi-cm-controller ee3be4
    rbac.authorization.k8s.io/v1 RoleBinding kube-node-lease/csi-cm-node-leases ee3be4
    storage.k8s.io/v1 CSIDriver csi-cm
    storage.k8s.io/v1 CSIDriver csi-cm.warm-metal.tech
    v1 Namespace csi-cm
    v1 ResourceQuota ./csi-cm-critical-pods
    v1 Secret ./csi-cm-controller
    v1 Service ./csi-cm-controller
    v1 ServiceAccount ./csi-cm-controller
    v1 ServiceAccount ./csi-cm-node

---
# Source: csi-cm/templates/node-reports.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodereports.config.csi-cm
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: node
spec:
  group: config.csi-cm
  scope: Namespaced
  names: {kind: NodeReport, plural: nodereports, singular: nodereport}
  versions:
    - name: v1
      served: true
      storage: true
      # A column shows only the first value that its path finds.
      additionalPrinterColumns:
        - {name: First problem, type: string, jsonPath: '.status.groups[*].problem.reason'}
        - {name: Incomplete, type: boolean, jsonPath: .status.incomplete}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: What the node of this name holds of this namespace's ConfigMaps. Read
            it with `csi-cm status`.
          properties:
            metadata:
              type: object
            status:
              properties:
                committing:
                  description: The ConfigMaps to which the node may still commit, also for pods
                    that have ended. `*` stands for many.
                  items:
                    type: string
                  type: array
                groups:
                  items:
                    description: Volumes that are in the same state.
                    properties:
                      commits:
                        type: boolean
                      configMap:
                        description: Either this or `selector` is set.
                        nullable: true
                        type: string
                      follows:
                        type: boolean
                      loaded:
                        description: What the pods' programs have made of that content, if one
                          has spoken.
                        nullable: true
                        type: string
                      loadedVersion:
                        description: Every program that has spoken has loaded the content of
                          this `resourceVersion`, or of a newer one.
                        nullable: true
                        type: string
                      members:
                        description: 'For a snapshot: the ConfigMaps that the selector matched
                          when it was taken.'
                        items:
                          type: string
                        type: array
                      problem:
                        nullable: true
                        properties:
                          message:
                            description: The cause, and what to do.
                            type: string
                          reason:
                            type: string
                        required:
                        - reason
                        - message
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      read:
                        description: Whether a file that the last update changed has been opened
                          since. `None` if no update has changed a file.
                        nullable: true
                        type: boolean
                      rereads:
                        description: The pods have opened files again after their start, so
                          they are likely to meet the next change too.
                        type: boolean
                      revisions:
                        additionalProperties:
                          description: The content that a volume has of one staged ConfigMap.
                            The fields' stored names never change.
                          properties:
                            id:
                              type: string
                            newest:
                              description: The latest content that the node has seen.
                              type: string
                            number:
                              description: The revision's number, if the release has chosen
                                it. Two revisions can differ only in who has the ConfigMap.
                              minimum: 0
                              nullable: true
                              type: integer
                            version:
                              description: A `resourceVersion` at which the ConfigMap had that
                                content.
                              type: string
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        description: What they hold of each ConfigMap that has stages, by its
                          name. That can be older than `version`.
                        type: object
                      selector:
                        nullable: true
                        type: string
                      unlisted:
                        description: How many further volumes are left out for lack of room.
                        minimum: 0
                        type: integer
                      version:
                        description: The files hold the content of this `resourceVersion`, or
                          of a newer one.
                        type: string
                      volumes:
                        items:
                          properties:
                            copy:
                              description: The id of its shared copy, if stages apply to it.
                              nullable: true
                              type: string
                            name:
                              type: string
                            namespace:
                              type: string
                            pod:
                              type: string
                            uid:
                              description: The start of the pod's UID, if stages apply to it.
                                It tells the pod from an earlier one of its name.
                              nullable: true
                              type: string
                          required:
                          - namespace
                          - pod
                          - name
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        type: array
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  type: array
                incomplete:
                  description: Groups may be missing, for lack of room or while many are mounted,
                    so nothing of this node can be taken for current.
                  type: boolean
                kubeletRestartedAt:
                  description: |-
                    When the node's kubelet last restarted, in seconds since 1970, if the driver has seen that. Pods lose their
                    readiness then, through no fault of their config.
                  nullable: true
                  type: integer
              type: object
              x-kubernetes-preserve-unknown-fields: true
          type: object
---
# Source: csi-cm/templates/releases.yaml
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
# Source: csi-cm/templates/controller.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: csi-cm
  name: csi-cm-controller
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets]
    verbs: [list, watch, patch]
  # To tell the pods of a workload's present template from older ones.
  - apiGroups: [apps]
    resources: [replicasets, controllerrevisions]
    verbs: [list]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  # To know where a driver runs, and which pods have lost theirs.
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes]
    verbs: [list, watch]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  - apiGroups: [config.csi-cm]
    resources: [configreleases, configassignments]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [config.csi-cm]
    resources: [configrevisions]
    verbs: [get, list, create, delete]
  # The policy csi-cm-stuck-pods narrows this to pods that are unready.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, delete]
  # For the label that keeps them out of Velero's backups.
  - apiGroups: [config.csi-cm]
    resources: [configreleases, configrevisions, rescuededits]
    verbs: [list, patch]
  - apiGroups: [config.csi-cm]
    resources: [nodereports]
    verbs: [list, watch]
  # For the values that pods have committed, and that another writer may replace.
  - apiGroups: [config.csi-cm]
    resources: [configrevisions]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [config.csi-cm]
    resources: [rescuededits]
    verbs: [list, watch, create, delete]
  # The policy csi-cm-rescued-webhook narrows this to the caBundle.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [csi-cm-rescued]
    verbs: [get, patch]
  # The policy csi-cm-webhook narrows this to the caBundle, and to which ConfigMaps a namespace's default validates.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [csi-cm-controller]
    verbs: [get, patch]
  # The policy csi-cm-adoption narrows this to the caBundle.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [csi-cm-adoption]
    verbs: [get, patch]
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [nonroot-v2]
    verbs: [use]
---
# Source: csi-cm/templates/kept-crds.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: csi-cm
  name: csi-cm-crds
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - configreleases.config.csi-cm
      - configrevisions.config.csi-cm
      - rescuededits.config.csi-cm
    verbs: [create, patch]
---
# Source: csi-cm/templates/node-commits.yaml
# In each ConfigMap's namespace, the controller keeps a Role csi-cm-commits with the nodes whose pods commit to it.
# The policy csi-cm-node checks a node's write against that Role.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: csi-cm
  name: csi-cm-commits
rules:
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    resourceNames: [csi-cm-commits]
    verbs: [list, watch, create, patch, delete]
  # It owns them.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [csi-cm-commits]
    verbs: [get]
  # This group has no objects. RBAC lets the controller grant only what it has.
  - apiGroups: [commits.csi-cm]
    resources: ["*"]
    verbs: ["*"]
  # A node's right ends soon after its pod, once it has no edit left to deliver.
  - apiGroups: [config.csi-cm]
    resources: [nodereports]
    verbs: [list, watch]
---
# Source: csi-cm/templates/node-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: csi-cm-node
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: node
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch, patch]
  - apiGroups: [config.csi-cm]
    resources: [configassignments, configreleases]
    verbs: [list, watch]
  - apiGroups: [config.csi-cm]
    resources: [configrevisions]
    verbs: [get]
  # Only the pod's spec tells of its readiness gates, and whether a container mounts a key with its own subPath.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  # The policy csi-cm-pod-condition narrows this to one condition of the node's own pods.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [config.csi-cm]
    resources: [nodereports]
    verbs: [get, list, create, update, delete]
  # The count of its nodes tells how far the reports must be spread out.
  - apiGroups: [apps]
    resources: [daemonsets/status]
    resourceNames: [csi-cm-node]
    verbs: [get]
  - apiGroups: [config.csi-cm]
    resources: [rescuededits]
    verbs: [create, delete]
  # For the labels that csi-cm/share-with selects. And an edit is not copied to a namespace that was made after it.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [privileged]
    verbs: [use]
---
# Source: csi-cm/templates/node-reports.yaml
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
---
# Source: csi-cm/templates/node-rescued.yaml
# The role view is left out, because a pod's files may hold more than its ConfigMap does.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: csi-cm-rescued
  labels:
    app.kubernetes.io/name: csi-cm
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [config.csi-cm]
    resources: [rescuededits]
    verbs: [get, list, watch, delete, deletecollection]
---
# Source: csi-cm/templates/pins.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: csi-cm-pins
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: controller
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create, update, delete]
---
# Source: csi-cm/templates/releases.yaml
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
---
# Source: csi-cm/templates/share-rbac.yaml
# RBAC lets no one grant a right that they lack, and no built-in role has configmaps/commit. Those who may edit
# ConfigMaps anyway get it, so that a namespace's admin can share one for writing.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: csi-cm-commit
  labels:
    app.kubernetes.io/name: csi-cm
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [""]
    resources: [configmaps/commit]
    verbs: [update]

---
# Source: csi-cm/templates/controller.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: csi-cm
  name: csi-cm-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: csi-cm-controller}
subjects:
  - {kind: ServiceAccount, name: csi-cm-controller, namespace: "csi-cm"}
---
# Source: csi-cm/templates/kept-crds.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: csi-cm
  name: csi-cm-crds
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: csi-cm-crds}
subjects:
  - {kind: ServiceAccount, name: csi-cm-controller, namespace: "csi-cm"}
---
# Source: csi-cm/templates/node-commits.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: csi-cm
  name: csi-cm-commits
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: csi-cm-commits}
subjects:
  - {kind: ServiceAccount, name: csi-cm-controller, namespace: "csi-cm"}
---
# Source: csi-cm/templates/node-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: csi-cm-node
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: node
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: csi-cm-node
subjects:
  - kind: ServiceAccount
    name: csi-cm-node
    namespace: csi-cm

---
# Source: csi-cm/templates/pins.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: csi-cm-pins
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: csi-cm-pins}
subjects:
  - {kind: ServiceAccount, name: csi-cm-controller, namespace: "csi-cm"}



---
# Source: csi-cm/templates/controller.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: csi-cm
  name: csi-cm-controller
  namespace: csi-cm
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [csi-cm-controller]
    verbs: [get, patch]
---
# Source: csi-cm/templates/controller.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: csi-cm
  name: csi-cm-node-leases
  namespace: kube-node-lease
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch]}
---
# Source: csi-cm/templates/controller.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: csi-cm
  name: csi-cm-controller
  namespace: csi-cm
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: csi-cm-controller}
subjects:
  - {kind: ServiceAccount, name: csi-cm-controller, namespace: "csi-cm"}
---
# Source: csi-cm/templates/controller.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: csi-cm
  name: csi-cm-node-leases
  namespace: kube-node-lease
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: csi-cm-node-leases}
subjects:
  - {kind: ServiceAccount, name: csi-cm-controller, namespace: "csi-cm"}

---
# Source: csi-cm/templates/controller.yaml
apiVersion: v1
kind: Service
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: csi-cm
  name: csi-cm-controller
  namespace: csi-cm
spec:
  selector:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: csi-cm
  ports:
    - {name: https, port: 443, targetPort: https}
---
# Source: csi-cm/templates/node-daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: csi-cm-node
  namespace: csi-cm
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: node
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: csi-cm
      app.kubernetes.io/component: node
  updateStrategy:
    rollingUpdate:
      # The kubelet accepts one registration per driver name, so pods must not overlap.
      maxSurge: 0
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/component: node
        app.kubernetes.io/name: csi-cm
    spec:
      serviceAccountName: csi-cm-node
      priorityClassName: "system-node-critical"
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: csi-cm
          image: "csi-cm:dev"
          imagePullPolicy: IfNotPresent
          args:
            - node
            - --authorization=rbac
            - --commits=true
            - --serve-warm-metal-name=true
            - --max-size-limit=64Mi
            - --memory-budget=256Mi
            - --delivery-timeout=24h
            - --rescue-max-age-days=14
            - --rescue-max-size=256Mi
            - --log-level=info
            - --log-format=text
          env:
            - name: CSI_CM_LIST_RESCUE_COPIES
              value: "false"
            - name: CSI_CM_NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            # A variable, so that `csi-cm rescued` finds the same folder when run in this container.
            - name: CSI_CM_KUBELET_ROOT
              value: "/var/lib/kubelet"
          ports:
            - name: http
              containerPort: 9808
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            # Bidirectional mount propagation needs it.
            privileged: true
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: pods
              mountPath: /var/lib/kubelet/pods
              mountPropagation: Bidirectional
            - name: state
              mountPath: /var/lib/kubelet/plugins/csi-cm
              mountPropagation: Bidirectional
            - name: registry
              mountPath: /var/lib/kubelet/plugins_registry
      volumes:
        - name: pods
          hostPath:
            path: /var/lib/kubelet/pods
            type: Directory
        - name: state
          hostPath:
            path: /var/lib/kubelet/plugins/csi-cm
            type: DirectoryOrCreate
        - name: registry
          hostPath:
            path: /var/lib/kubelet/plugins_registry
            type: Directory

---
# Source: csi-cm/templates/controller.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: csi-cm
  name: csi-cm-controller
  namespace: csi-cm
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/component: controller
      app.kubernetes.io/name: csi-cm
  template:
    metadata:
      labels:
        app.kubernetes.io/component: controller
        app.kubernetes.io/name: csi-cm
    spec:
      serviceAccountName: csi-cm-controller
      priorityClassName: "system-cluster-critical"
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        []
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/component: controller
              app.kubernetes.io/name: csi-cm
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        - name: init
          image: "csi-cm:dev"
          imagePullPolicy: IfNotPresent
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 100m
              memory: 48Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          args:
            - apply-crds
            - '{"apiVersion":"apiextensions.k8s.io/v1","kind":"CustomResourceDefinition","metadata":{"annotations":{"helm.sh/resource-policy":"keep","meta.helm.sh/release-name":"csi-cm","meta.helm.sh/release-namespace":"csi-cm"},"labels":{"app.kubernetes.io/managed-by":"Helm","app.kubernetes.io/name":"csi-cm"},"name":"configreleases.config.csi-cm"},"spec":{"group":"config.csi-cm","names":{"kind":"ConfigRelease","plural":"configreleases","singular":"configrelease"},"scope":"Namespaced","versions":[{"additionalPrinterColumns":[{"jsonPath":".status.conditions[?(@.type==\"Ready\")].status","name":"Ready","type":"string"},{"jsonPath":".status.conditions[?(@.type==\"Ready\")].reason","name":"State","type":"string"},{"jsonPath":".status.staged","name":"Staged","type":"boolean"},{"jsonPath":".status.good","name":"Last
              good","type":"integer"},{"jsonPath":".metadata.creationTimestamp","name":"Age","type":"date"},{"jsonPath":".status.conditions[?(@.type==\"Ready\")].message","name":"Message","type":"string"}],"name":"v1","schema":{"openAPIV3Schema":{"description":"The
              history of the ConfigMap of this name, and how far its latest revision has come.
              Read it with `csi-cm history`.","properties":{"metadata":{"type":"object"},"status":{"properties":{"attempt":{"description":"Grows
              whenever a trial begins, or ends well. ConfigMaps that are tried together tell a
              change of the other by it.","minimum":0,"type":"integer"},"conditions":{"description":"`Ready`,
              and while that is false, either `Reconciling` or `Stalled`.","items":{"properties":{"message":{"type":"string"},"reason":{"type":"string"},"status":{"type":"string"},"type":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"configMapUid":{"description":"That
              of the latest ConfigMap of this name.","type":"string"},"configMapVersion":{"description":"The
              latest `resourceVersion` that the controller has taken up.","type":"string"},"defaults":{"additionalProperties":{"type":"string"},"description":"The
              Namespace''s defaults for stages and history, if they cover the ConfigMap. Its own
              annotations beat them.","type":"object"},"defaultsVersion":{"description":"The `resourceVersion`
              of the Namespace when `defaults` last changed.","type":"string"},"exceptions":{"additionalProperties":{"description":"Pods
              of one workload that have another revision in the place of the last good one.","properties":{"failure":{"description":"Which
              pod it has cured, in words for people.","nullable":true,"type":"string"},"pods":{"description":"These
              keep exiting on the last good revision. The first shows whether this one is a cure.","items":{"type":"string"},"type":"array"},"restarts":{"description":"Those
              of the first, when it was given this revision.","minimum":0,"type":"integer"},"revision":{"minimum":0,"type":"integer"},"since":{"description":"All
              pods that are created from this time on have it too.","nullable":true,"type":"integer"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"description":"By
              a hash of the workload''s name.","type":"object"},"excused":{"additionalProperties":{"type":"integer"},"description":"When
              each of these pods last lost bad content. Its harm until then does not make it unwell.","type":"object"},"failures":{"description":"The
              values that are stopped, oldest first.","items":{"properties":{"attempt":{"description":"The
              release''s `attempt` at the time.","minimum":0,"type":"integer"},"cause":{"type":"string"},"change":{"description":"The
              values that an edit has changed.","properties":{"digest":{"description":"Of those
              keys'' values, and then of the labels too.","type":"string"},"isCommit":{"description":"Pods
              have committed all of it.","type":"boolean"},"keys":{"description":"Null for all
              keys that pods do not commit.","items":{"type":"string"},"nullable":true,"type":"array"},"marks":{"description":"A
              short digest of each key''s value, to tell whether another edit has some of them.","items":{"type":"string"},"type":"array"},"reselects":{"description":"It
              also changes which volumes have the ConfigMap.","type":"boolean"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"group":{"description":"The
              other ConfigMaps whose edits that pod had too. Any of them may be at fault.","items":{"description":"One
              trial of another ConfigMap of the namespace.","properties":{"attempt":{"minimum":0,"type":"integer"},"name":{"type":"string"}},"required":["name","attempt"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"pod":{"description":"The
              pod that came to harm, and the hash of its workload''s name.","nullable":true,"type":"string"},"revision":{"minimum":0,"type":"integer"},"stage":{"minimum":0,"type":"integer"},"stages":{"minimum":0,"type":"integer"},"templates":{"description":"Those
              that the workload''s pods had.","items":{"type":"string"},"type":"array"},"time":{"type":"integer"},"workload":{"nullable":true,"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"good":{"description":"The
              number of the last good revision.","minimum":0,"type":"integer"},"heeded":{"description":"The
              version in the last promotion that was acted on.","nullable":true,"type":"string"},"inheritsStages":{"description":"The
              stages of `plan` are the Namespace''s. Those do not hold pods'' commits back.","type":"boolean"},"known":{"description":"Without
              it, no pod starts on a trial unless csi-cm rolls its workload.","nullable":true,"properties":{"isFull":{"description":"Some
              are left out, so a workload that is missing is not taken for a new one.","type":"boolean"},"namespace":{"type":"string"},"workloads":{"additionalProperties":{"properties":{"images":{"description":"A
              digest of the images with which it last ran.","nullable":true,"type":"string"},"proven":{"description":"The
              number of the last revision that its programs have started on, or have loaded.","minimum":0,"nullable":true,"type":"integer"},"startSeconds":{"description":"How
              long a pod then took to become ready.","type":"integer"},"templates":{"description":"Those
              that did not come with the edit on trial.","items":{"type":"string"},"type":"array"},"triesAtStart":{"description":"It
              has one pod or `OnDelete`, and has never read its files again. Only a pod''s replacement
              can try an edit, and one\nthat started without the edit would never run on it.","type":"boolean"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"description":"By
              a hash of the workload''s name.","type":"object"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"lacksAnnotation":{"description":"The
              ConfigMap has lost them, and stays staged until its latest content is good.","type":"boolean"},"passed":{"description":"The
              verdict on the last group that this release has led through the stages.","nullable":true,"properties":{"attempt":{"description":"The
              leader''s.","minimum":0,"type":"integer"},"evidence":{"type":"string"},"followers":{"items":{"description":"One
              trial of another ConfigMap of the namespace.","properties":{"attempt":{"minimum":0,"type":"integer"},"name":{"type":"string"}},"required":["name","attempt"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"}},"required":["attempt","followers","evidence"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"plan":{"additionalProperties":{"type":"string"},"description":"The
              annotations for stages, as the ConfigMap last had them.","type":"object"},"previousVersion":{"description":"The
              version of the revision before the latest, which may no longer be kept.","type":"string"},"progress":{"description":"How
              far the revision on trial has come, while it is being released or has failed.","nullable":true,"properties":{"baking":{"nullable":true,"properties":{"pods":{"description":"How
              many pods it may take.","minimum":0,"type":"integer"},"since":{"description":"When
              the stage began.","type":"string"}},"required":["since","pods"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"change":{"description":"What
              is stopped if it fails. It is missing until the contents have been compared.","nullable":true,"properties":{"digest":{"description":"Of
              those keys'' values, and then of the labels too.","type":"string"},"isCommit":{"description":"Pods
              have committed all of it.","type":"boolean"},"keys":{"description":"Null for all
              keys that pods do not commit.","items":{"type":"string"},"nullable":true,"type":"array"},"marks":{"description":"A
              short digest of each key''s value, to tell whether another edit has some of them.","items":{"type":"string"},"type":"array"},"reselects":{"description":"It
              also changes which volumes have the ConfigMap.","type":"boolean"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"copies":{"description":"The
              ids of those pods'' shared copies, which only an earlier release made.","items":{"type":"string"},"type":"array"},"dueAt":{"description":"By
              this time the release takes its next step. It is missing while that needs a person,
              or a pod that may never come.","nullable":true,"type":"integer"},"editedAt":{"type":"integer"},"everyoneSince":{"description":"When
              all pods got the content.","nullable":true,"type":"string"},"failedTemplates":{"description":"It
              has failed on pods of these templates, and is tried on a newer one.","items":{"type":"string"},"type":"array"},"firstPods":{"description":"Some
              of its values may have failed on these pods. They go first, so that no further pod
              comes to harm.","items":{"type":"string"},"type":"array"},"followers":{"description":"The
              other ConfigMaps whose edits this release tries with its own.","items":{"description":"One
              trial of another ConfigMap of the namespace.","properties":{"attempt":{"minimum":0,"type":"integer"},"name":{"type":"string"}},"required":["name","attempt"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"hasHadPods":{"description":"A
              pod that mounts a changed key has been seen, so having none now is no reason to
              pass.","type":"boolean"},"isFull":{"description":"The stage takes no more pods,
              so that pods which come and go do not prolong it.","type":"boolean"},"isRolledOut":{"description":"Every
              pod that the edit affects has started on it, and is ready.","type":"boolean"},"keys":{"description":"The
              keys that differ from the last good content. Null if they are many, or unknown.","items":{"type":"string"},"nullable":true,"type":"array"},"leader":{"description":"The
              ConfigMap whose release decides for this one.","nullable":true,"properties":{"attempt":{"minimum":0,"type":"integer"},"name":{"type":"string"}},"required":["name","attempt"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"pods":{"items":{"properties":{"givenAt":{"description":"When
              it was given the content.","type":"integer"},"harmedAt":{"description":"Since when
              it shows harm that may be chance.","nullable":true,"type":"integer"},"heldAt":{"description":"When
              it was first known to hold it.","nullable":true,"type":"integer"},"met":{"description":"How
              many of its volumes'' changes its programs have met, and since when.","minimum":0,"type":"integer"},"metAt":{"type":"integer"},"name":{"type":"string"},"namespace":{"type":"string"},"readySince":{"type":"integer"},"recoveries":{"description":"How
              often it has recovered from such harm.","maximum":255,"minimum":0,"type":"integer"},"restarts":{"description":"This
              and `readySince` are as they were before it got the content, or when it last recovered.","minimum":0,"type":"integer"},"uid":{"type":"string"},"wasDown":{"description":"Its
              workload was down, and had nothing to protect.","type":"boolean"},"wasShaky":{"description":"It
              had come to harm shortly before the edit.","type":"boolean"},"witness":{"description":"Its
              health counts.","type":"boolean"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"promoted":{"description":"The
              last stage that a person has passed.","minimum":0,"type":"integer"},"revision":{"description":"The
              number of the revision on trial. Without it, that is the latest.","minimum":0,"nullable":true,"type":"integer"},"rollouts":{"additionalProperties":{"description":"The
              update of one workload that is its trial.","properties":{"hasFailed":{"type":"boolean"},"isDone":{"description":"The
              release no longer waits for it.","type":"boolean"},"isOwn":{"description":"csi-cm
              rolls the workload, and no deploy tool.","type":"boolean"},"isPromoted":{"description":"A
              person has passed it, so it cannot fail.","type":"boolean"},"isReady":{"description":"All
              of the workload''s pods have started on the content, and are ready.","type":"boolean"},"isReplacement":{"description":"Pods
              are only replaced. Those that have started on the content belong to it, and no others
              of their template.","type":"boolean"},"name":{"description":"As `Deployment shop/web`.","type":"string"},"oldTemplates":{"description":"Their
              pods keep the last good content. Those of any other template start on the trial.","items":{"type":"string"},"type":"array"},"recoveries":{"description":"How
              often its pods have got over a failure by themselves.","maximum":255,"minimum":0,"type":"integer"},"since":{"type":"integer"},"stall":{"description":"The
              pods that keep the content after a failure, so that the deploy tool sees it. All
              others have the last good one.\nIf the rollout goes on, these have the trial although
              they were mounted before it.","nullable":true,"properties":{"aloneSince":{"description":"Since
              when the workload has had no other pod.","nullable":true,"type":"integer"},"places":{"description":"A
              StatefulSet''s pods, or a DaemonSet''s nodes. Without any, all pods of the new templates
              are meant.","items":{"type":"string"},"type":"array"},"pods":{"description":"Those
              that are unready now.","items":{"description":"A pod that has started on failed
              content, and is unready.","properties":{"name":{"type":"string"},"namespace":{"type":"string"},"since":{"description":"When
              it was given other content.","type":"integer"},"uid":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"templates":{"description":"The
              new ones, of which a pod has been seen.","items":{"type":"string"},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"description":"The
              workloads whose rollout is their trial, likewise.","type":"object"},"stage":{"description":"Counted
              from 1.","minimum":0,"type":"integer"},"stages":{"description":"0 until the trial
              has begun.","minimum":0,"type":"integer"},"stoppedBy":{"description":"The revisions
              whose failures stop it.","items":{"minimum":0,"type":"integer"},"type":"array"},"tried":{"additionalProperties":{"type":"string"},"description":"What
              each workload''s first pod has shown, by a hash of the workload''s name.","type":"object"},"waiting":{"description":"What
              the stage waits for, other than its bake, in words for people.","type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"proven":{"description":"The
              number of the last revision that a program has started on, or has loaded.","minimum":0,"nullable":true,"type":"integer"},"revisions":{"description":"Oldest
              first.","items":{"properties":{"bytes":{"minimum":0,"type":"integer"},"changedKeyCount":{"minimum":0,"type":"integer"},"changedKeys":{"description":"The
              first few keys that differ from the revision before.","items":{"type":"string"},"type":"array"},"didHarm":{"description":"Most
              pods were unready on it, so a return to it is staged.","type":"boolean"},"earlierUid":{"description":"The
              UID of the ConfigMap that had it, if another has taken its name since.","nullable":true,"type":"string"},"editId":{"description":"An
              id of the keys that pods do not commit. It does not cover the ConfigMap''s UID.","nullable":true,"type":"string"},"evidence":{"description":"What
              its stages have shown, if it has passed them.","nullable":true,"type":"string"},"failure":{"description":"Which
              pod failed, and why.","nullable":true,"type":"string"},"goodAt":{"description":"When
              it became the last good revision of a ConfigMap with stages.","type":"integer"},"hasUndoneEdit":{"description":"It
              is a commit that an undo has kept, but its content has the edit that was undone.","type":"boolean"},"id":{"type":"string"},"isDeletion":{"description":"The
              ConfigMap was deleted. This has the last good content, for the volumes that keep
              their files.","type":"boolean"},"labels":{"additionalProperties":{"type":"string"},"description":"The
              ConfigMap''s labels, for selectors. Only recent revisions have them, and only if
              they are few.","nullable":true,"type":"object"},"lacksPods":{"description":"No pod
              followed the ConfigMap when it became good, nor when the next revision came. A return
              to it is staged.","type":"boolean"},"manager":{"type":"string"},"number":{"minimum":0,"type":"integer"},"outcome":{"type":"string"},"rolledOut":{"description":"The
              workloads that a deploy tool has rolled onto it in its trial, by hashes of their
              names. csi-cm does not roll them for\nit again. Only the last good revision has
              these.","items":{"type":"string"},"type":"array"},"time":{"type":"string"},"version":{"description":"The
              `resourceVersion` at which the ConfigMap got this content.","type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"staged":{"description":"False
              if only history is kept.","type":"boolean"},"stuck":{"description":"These have lost
              failed content. The controller deletes those that stay unready.","items":{"description":"A
              pod that has started on failed content, and is unready.","properties":{"name":{"type":"string"},"namespace":{"type":"string"},"since":{"description":"When
              it was given other content.","type":"integer"},"uid":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"suspects":{"description":"The
              pods that had the last revision that was taken back. They may yet show its harm.","items":{"type":"string"},"type":"array"},"suspectsAll":{"description":"All
              pods had it.","type":"boolean"},"takenBackAt":{"type":"integer"}},"type":"object","x-kubernetes-map-type":"atomic","x-kubernetes-preserve-unknown-fields":true}},"type":"object"}},"served":true,"storage":true}]}}'
            - '{"apiVersion":"apiextensions.k8s.io/v1","kind":"CustomResourceDefinition","metadata":{"annotations":{"helm.sh/resource-policy":"keep","meta.helm.sh/release-name":"csi-cm","meta.helm.sh/release-namespace":"csi-cm"},"labels":{"app.kubernetes.io/managed-by":"Helm","app.kubernetes.io/name":"csi-cm"},"name":"configrevisions.config.csi-cm"},"spec":{"group":"config.csi-cm","names":{"kind":"ConfigRevision","plural":"configrevisions","singular":"configrevision"},"scope":"Namespaced","versions":[{"name":"v1","schema":{"openAPIV3Schema":{"description":"One
              content of a ConfigMap. Read it with `csi-cm history --revision`.","properties":{"content":{"description":"A
              ConfigMap with only its keys, in Kubernetes'' protobuf and base64.","type":"string"},"metadata":{"type":"object"}},"type":"object"}},"served":true,"storage":true}]}}'
            - '{"apiVersion":"apiextensions.k8s.io/v1","kind":"CustomResourceDefinition","metadata":{"annotations":{"helm.sh/resource-policy":"keep","meta.helm.sh/release-name":"csi-cm","meta.helm.sh/release-namespace":"csi-cm"},"labels":{"app.kubernetes.io/component":"node","app.kubernetes.io/managed-by":"Helm","app.kubernetes.io/name":"csi-cm"},"name":"rescuededits.config.csi-cm"},"spec":{"group":"config.csi-cm","names":{"kind":"RescuedEdit","plural":"rescuededits","singular":"rescuededit"},"scope":"Namespaced","versions":[{"additionalPrinterColumns":[{"jsonPath":".spec.pod","name":"Pod","type":"string"},{"jsonPath":".spec.configMap","name":"ConfigMap","type":"string"},{"jsonPath":".spec.file","name":"File","type":"string"},{"jsonPath":".spec.reason","name":"Reason","type":"string"},{"jsonPath":".spec.time","name":"Age","type":"date"}],"name":"v1","schema":{"openAPIV3Schema":{"description":"A
              pod''s edit that could not be committed, or a saved value that was overwritten.
              Read it with `csi-cm rescued`.","properties":{"content":{"description":"The file
              in base64.","type":"string"},"metadata":{"type":"object"},"spec":{"description":"Whose
              file it was, and why it was rescued.","properties":{"bytes":{"minimum":0,"type":"integer"},"configMap":{"type":"string"},"file":{"type":"string"},"id":{"type":"string"},"pod":{"description":"`namespace/name`,
              or the UID if that is all that is known.","type":"string"},"reason":{"type":"string"},"time":{"type":"string"},"volume":{"description":"Empty
              if the controller rescued it, which knows no volumes.","type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object"}},"served":true,"storage":true}]}}'
      containers:
        - name: csi-cm
          image: "csi-cm:dev"
          imagePullPolicy: IfNotPresent
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 100m
              memory: 48Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          args:
            - controller
            - "--quiet-period=3s"
            - "--max-wait=30s"
            - "--min-interval=30s"
            - "--caller-burst=100"
            - "--caller-rate=10"
            - "--update-endpoint=false"
            - "--validation-webhook=csi-cm-controller"
            - "--rescue-max-age-days=14"
            - "--rescue-webhook=csi-cm-rescued"
            - "--node-commits=rbac"
            - "--node-delivery-timeout=24h"
            - "--adoption-webhook=csi-cm-adoption"
            - "--driver-placement={\"nodeSelector\":{\"kubernetes.io/os\":\"linux\"},\"tolerations\":[{\"operator\":\"Exists\"}]}"
            - --certificate-lifetime=8760h
            - --log-level=info
            - --log-format=text
          ports:
            - {name: https, containerPort: 8443}
            - {name: http, containerPort: 9809}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Requests keep coming until every node has dropped the pod from its Service.
            preStop:
              sleep: {seconds: 3}
---
# Source: csi-cm/templates/adoption.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: csi-cm-adoption
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: controller
  annotations:
    # Asks AKS to leave the namespaceSelectors alone.
    admissions.enforcer/disabled: "true"
webhooks:
  - name: namespace.adopt.csi-cm.internal
    admissionReviewVersions: [v1]
    # It makes the copies that pods are pinned to.
    sideEffects: NoneOnDryRun
    # During an outage, pods start with their built-in volumes.
    failurePolicy: Ignore
    # A pod that misses the webhook is without stages for as long as it lives.
    timeoutSeconds: 10
    # Another webhook may add volumes or mounts.
    reinvocationPolicy: IfNeeded
    # The controller fills in the caBundle.
    clientConfig:
      service: {name: csi-cm-controller, namespace: "csi-cm", path: /adopt}
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE, UPDATE]
    namespaceSelector:
      matchExpressions:
      - key: csi-cm/adopt
        operator: Exists
    matchConditions:
      - name: has-config-maps
        expression: >-
          object.spec.?volumes.orValue([]).exists(volume, has(volume.configMap) ||
            (!volume.name.startsWith('kube-api-access-') &&
              volume.?projected.?sources.orValue([]).exists(source, has(source.configMap))) ||
            volume.?csi.?volumeAttributes[?'likeBuiltIn'].hasValue()) ||
          (object.spec.?containers.orValue([]) + object.spec.?initContainers.orValue([])).exists(container,
            container.?envFrom.orValue([]).exists(source, has(source.configMapRef)) ||
            container.?env.orValue([]).exists(variable, variable.?valueFrom.?configMapKeyRef.hasValue()))
      # That is someone applying the manifest of an adopted or pinned pod again.
      - name: is-new-or-changes-references
        expression: >-
          oldObject == null || object.spec.?volumes != oldObject.spec.?volumes ||
          (oldObject.metadata.?labels[?'csi-cm/pinned'].hasValue() &&
            (object.spec.?containers != oldObject.spec.?containers || object.spec.?initContainers != oldObject.spec.?initContainers))
  - name: pod.adopt.csi-cm.internal
    admissionReviewVersions: [v1]
    # It makes the copies that pods are pinned to.
    sideEffects: NoneOnDryRun
    # During an outage, pods start with their built-in volumes.
    failurePolicy: Ignore
    # A pod that misses the webhook is without stages for as long as it lives.
    timeoutSeconds: 10
    # Another webhook may add volumes or mounts.
    reinvocationPolicy: IfNeeded
    # The controller fills in the caBundle.
    clientConfig:
      service: {name: csi-cm-controller, namespace: "csi-cm", path: /adopt}
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE, UPDATE]
    namespaceSelector:
      matchExpressions:
      - key: csi-cm/adopt
        operator: DoesNotExist
    objectSelector:
      matchExpressions:
        - {key: csi-cm/adopt, operator: Exists}
    matchConditions:
      - name: has-config-maps
        expression: >-
          object.spec.?volumes.orValue([]).exists(volume, has(volume.configMap) ||
            (!volume.name.startsWith('kube-api-access-') &&
              volume.?projected.?sources.orValue([]).exists(source, has(source.configMap))) ||
            volume.?csi.?volumeAttributes[?'likeBuiltIn'].hasValue()) ||
          (object.spec.?containers.orValue([]) + object.spec.?initContainers.orValue([])).exists(container,
            container.?envFrom.orValue([]).exists(source, has(source.configMapRef)) ||
            container.?env.orValue([]).exists(variable, variable.?valueFrom.?configMapKeyRef.hasValue()))
      # That is someone applying the manifest of an adopted or pinned pod again.
      - name: is-new-or-changes-references
        expression: >-
          oldObject == null || object.spec.?volumes != oldObject.spec.?volumes ||
          (oldObject.metadata.?labels[?'csi-cm/pinned'].hasValue() &&
            (object.spec.?containers != oldObject.spec.?containers || object.spec.?initContainers != oldObject.spec.?initContainers))
---
# Source: csi-cm/templates/controller-webhook.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: csi-cm-controller
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: controller
webhooks:
  # Only the new object counts, so the annotation can be removed during an outage.
  - name: keys.csi-cm.internal
    admissionReviewVersions: [v1]
    sideEffects: None
    # The controller fills in the caBundle.
    clientConfig:
      service: {name: csi-cm-controller, namespace: "csi-cm", path: /validate}
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [configmaps]
        operations: [CREATE, UPDATE]
    failurePolicy: Fail
    timeoutSeconds: 10
    matchConditions:
      - name: keys-or-rules-change
        expression: "!(object.metadata.?annotations[?'csi-cm/validate'].orValue('').trim().lowerAscii() in ['', 'none']) && (oldObject == null || object.?data != oldObject.?data || object.?binaryData != oldObject.?binaryData || object.metadata.?annotations[?'csi-cm/validate'] != oldObject.metadata.?annotations[?'csi-cm/validate'])"
      - name: not-an-undo
        expression: "!(oldObject != null && object.metadata.?annotations[?'csi-cm/promoted'].orValue('').matches('^[0-9a-f]+,' + oldObject.metadata.resourceVersion + ',') && object.metadata.?annotations[?'csi-cm/promoted'] != oldObject.metadata.?annotations[?'csi-cm/promoted'] && object.metadata.?annotations[?'csi-cm/validate'] == oldObject.metadata.?annotations[?'csi-cm/validate'])"
  # An outage lets these through, and so `csi-cm undo`.
  # Nodes hold back the changes of a ConfigMap whose stages are malformed.
  # A prefix such as csi-cm.io/ is matched too, so that the slip gets a warning.
  - name: annotations.csi-cm.internal
    admissionReviewVersions: [v1]
    sideEffects: None
    # The controller fills in the caBundle.
    clientConfig:
      service: {name: csi-cm-controller, namespace: "csi-cm", path: /validate}
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [configmaps]
        operations: [CREATE, UPDATE]
    failurePolicy: Ignore
    timeoutSeconds: 3
    matchConditions:
      - name: keys-change-or-an-annotation-is-set
        expression: >-
          (!(object.metadata.?annotations[?'csi-cm/validate'].orValue('').trim().lowerAscii() in ['', 'none']) && (oldObject == null || object.?data != oldObject.?data || object.?binaryData != oldObject.?binaryData || object.metadata.?annotations[?'csi-cm/validate'] != oldObject.metadata.?annotations[?'csi-cm/validate'])) ||
          object.metadata.?annotations.orValue({}).exists(name,
            name.matches('(?i)^csi.?cm') &&
            !(name in ['csi-cm/committed-by', 'csi-cm/committed-from', 'csi-cm/receipts', 'csi-cm/promoted', 'csi-cm/pin']) &&
            (oldObject == null || object.metadata.?annotations[?name] != oldObject.metadata.?annotations[?name]))
      - name: not-judged-above
        expression: "!(!(object.metadata.?annotations[?'csi-cm/validate'].orValue('').trim().lowerAscii() in ['', 'none']) && (oldObject == null || object.?data != oldObject.?data || object.?binaryData != oldObject.?binaryData || object.metadata.?annotations[?'csi-cm/validate'] != oldObject.metadata.?annotations[?'csi-cm/validate'])) || (oldObject != null && object.metadata.?annotations[?'csi-cm/promoted'].orValue('').matches('^[0-9a-f]+,' + oldObject.metadata.resourceVersion + ',') && object.metadata.?annotations[?'csi-cm/promoted'] != oldObject.metadata.?annotations[?'csi-cm/promoted'] && object.metadata.?annotations[?'csi-cm/validate'] == oldObject.metadata.?annotations[?'csi-cm/validate'])"
  # For a Namespace's csi-cm/validate. It matches nothing until the controller adds its rules, with a condition that names the
  # ConfigMaps which pods use.
  - name: defaults.csi-cm.internal
    admissionReviewVersions: [v1]
    sideEffects: None
    # The controller fills in the caBundle.
    clientConfig:
      service: {name: csi-cm-controller, namespace: "csi-cm", path: /validate-by-default}
    failurePolicy: Fail
    timeoutSeconds: 10
    matchConditions:
      - name: no-rules-of-its-own
        expression: object.metadata.?annotations[?'csi-cm/validate'].orValue('').trim() == ''
      - name: keys-change
        expression: oldObject == null || object.?data != oldObject.?data || object.?binaryData != oldObject.?binaryData
      - name: not-a-commit
        expression: "!has(request.options.fieldManager) || request.options.fieldManager != 'csi-cm'"
      - name: not-an-undo
        expression: "!(oldObject != null && object.metadata.?annotations[?'csi-cm/promoted'].orValue('').matches('^[0-9a-f]+,' + oldObject.metadata.resourceVersion + ',') && object.metadata.?annotations[?'csi-cm/promoted'] != oldObject.metadata.?annotations[?'csi-cm/promoted'] && object.metadata.?annotations[?'csi-cm/validate'] == oldObject.metadata.?annotations[?'csi-cm/validate'])"
  - name: namespaces.csi-cm.internal
    admissionReviewVersions: [v1]
    sideEffects: None
    # The controller fills in the caBundle.
    clientConfig:
      service: {name: csi-cm-controller, namespace: "csi-cm", path: /validate-namespace}
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [namespaces]
        operations: [CREATE, UPDATE]
    failurePolicy: Ignore
    timeoutSeconds: 3
    matchConditions:
      - name: an-annotation-is-set
        expression: >-
          object.metadata.?annotations.orValue({}).exists(name, name.matches('(?i)^csi.?cm') &&
            (oldObject == null || object.metadata.?annotations[?name] != oldObject.metadata.?annotations[?name]))
---
# Source: csi-cm/templates/node-rescued.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: csi-cm-rescued
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: controller
webhooks:
  # It refuses a copy for which the namespace has no room. During an outage, a copy too many is better than none.
  - name: rescued.csi-cm.internal
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 2
    clientConfig:
      service: {name: csi-cm-controller, namespace: "csi-cm", path: /admit-rescued}
    rules:
      - apiGroups: [config.csi-cm]
        apiVersions: [v1]
        resources: [rescuededits]
        operations: [CREATE]
    matchConditions:
      - name: by-the-driver
        expression: request.userInfo.username == 'system:serviceaccount:csi-cm:csi-cm-node'
---
# Source: csi-cm/templates/csidriver.yaml
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: csi-cm
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: node
    security.openshift.io/csi-ephemeral-volume-profile: restricted
spec:
  attachRequired: false
  # The driver refuses every mount without it: this is how the kubelet vouches for a pod.
  podInfoOnMount: true
  volumeLifecycleModes: [Ephemeral]
---
# Source: csi-cm/templates/csidriver.yaml
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: csi-cm.warm-metal.tech
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: node
    security.openshift.io/csi-ephemeral-volume-profile: restricted
spec:
  attachRequired: false
  # The driver refuses every mount without it: this is how the kubelet vouches for a pod.
  podInfoOnMount: true
  volumeLifecycleModes: [Ephemeral]

---
# Source: csi-cm/templates/flow-schema.yaml
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: csi-cm
  labels:
    app.kubernetes.io/name: csi-cm
spec:
  priorityLevelConfiguration: {name: csi-cm}
  # Before the built-in schema service-accounts, at 9000, in which all nodes' drivers are one flow.
  matchingPrecedence: 8000
  distinguisherMethod: {type: ByNamespace}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: csi-cm-node, namespace: "csi-cm"}
      resourceRules:
        - {verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true}
---
# Source: csi-cm/templates/flow-schema.yaml
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: csi-cm-controller
  labels:
    app.kubernetes.io/name: csi-cm
spec:
  priorityLevelConfiguration: {name: csi-cm}
  # Before the built-in schema service-accounts, at 9000, in which all nodes' drivers are one flow.
  matchingPrecedence: 8000
  distinguisherMethod: {type: ByNamespace}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: csi-cm-controller, namespace: "csi-cm"}
      resourceRules:
        - {verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true}

---
# Source: csi-cm/templates/flow-schema.yaml
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: csi-cm
  labels:
    app.kubernetes.io/name: csi-cm
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 30
    lendablePercent: 50
    limitResponse:
      type: Queue
      queuing: {queues: 128, handSize: 6, queueLengthLimit: 200}
---
# Source: csi-cm/templates/adoption.yaml
# Whoever can change a webhook's rules is sent any object, Secrets included.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: csi-cm-adoption
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: controller
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: [v1]
        resources: [mutatingwebhookconfigurations]
        resourceNames: [csi-cm-adoption]
        operations: [UPDATE]
  matchConditions:
    - name: by-the-controller
      expression: request.userInfo.username == 'system:serviceaccount:csi-cm:csi-cm-controller'
  variables:
    - name: parts
      expression: >-
        [[dyn(object.webhooks[0]), dyn(oldObject.webhooks[0]), dyn(['clientConfig'])],
         [dyn(object.webhooks[0].clientConfig), dyn(oldObject.webhooks[0].clientConfig), dyn(['caBundle'])],
         [dyn(object.webhooks[1]), dyn(oldObject.webhooks[1]), dyn(['clientConfig'])],
         [dyn(object.webhooks[1].clientConfig), dyn(oldObject.webhooks[1].clientConfig), dyn(['caBundle'])]]
  validations:
    - expression: >-
        size(object.webhooks) == 2 &&
        variables.parts.all(part,
          part[0].all(field, field in part[2] || field in part[1]) &&
          part[1].all(field, field in part[2] || (field in part[0] && part[0][field] == part[1][field])))
      reason: Forbidden
      message: the controller may change only the caBundle of its webhooks
---
# Source: csi-cm/templates/adoption.yaml
# The webhook's own warning goes to whoever creates a pod, and that is seldom a person.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: csi-cm-adopt-label
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: controller
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [namespaces]
        operations: [CREATE, UPDATE]
  validations:
    - expression: object.metadata.?labels[?'csi-cm/adopt'].orValue('').lowerAscii() in ['', 'enabled', 'all', 'disabled']
      message: the label csi-cm/adopt is ignored; write enabled, all or disabled
---
# Source: csi-cm/templates/controller-admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: csi-cm-rollouts
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: controller
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [apps]
        apiVersions: [v1]
        resources: [deployments, statefulsets, daemonsets]
        operations: [UPDATE]
  matchConditions:
    - name: by-the-controller
      expression: request.userInfo.username == 'system:serviceaccount:csi-cm:csi-cm-controller'
  variables:
    # Each part as it is and as it was, with the fields in it that are looked at apart, or that the API server sets.
    - name: parts
      expression: >-
        [[dyn(object.metadata), dyn(oldObject.metadata), dyn(['annotations', 'labels', 'generation', 'managedFields'])],
         [dyn(object.spec), dyn(oldObject.spec), dyn(['template'])],
         [dyn(object.spec.template), dyn(oldObject.spec.template), dyn(['metadata'])],
         [dyn(object.spec.template.metadata), dyn(oldObject.spec.template.metadata), dyn(['annotations', 'labels'])]]
    - name: template_labels
      expression: >-
        (object.spec.template.metadata.?labels.orValue({}).filter(name, !(name in oldObject.spec.template.metadata.?labels.orValue({})) || object.spec.template.metadata.?labels.orValue({})[name] != oldObject.spec.template.metadata.?labels.orValue({})[name]) + oldObject.spec.template.metadata.?labels.orValue({}).filter(name, !(name in object.spec.template.metadata.?labels.orValue({}))))
    - name: workload_labels
      expression: >-
        (object.metadata.?labels.orValue({}).filter(name, !(name in oldObject.metadata.?labels.orValue({})) || object.metadata.?labels.orValue({})[name] != oldObject.metadata.?labels.orValue({})[name]) + oldObject.metadata.?labels.orValue({}).filter(name, !(name in object.metadata.?labels.orValue({}))))
    - name: template_annotations
      expression: >-
        (object.spec.template.metadata.?annotations.orValue({}).filter(name, !(name in oldObject.spec.template.metadata.?annotations.orValue({})) || object.spec.template.metadata.?annotations.orValue({})[name] != oldObject.spec.template.metadata.?annotations.orValue({})[name]) + oldObject.spec.template.metadata.?annotations.orValue({}).filter(name, !(name in object.spec.template.metadata.?annotations.orValue({}))))
    - name: workload_annotations
      expression: >-
        (object.metadata.?annotations.orValue({}).filter(name, !(name in oldObject.metadata.?annotations.orValue({})) || object.metadata.?annotations.orValue({})[name] != oldObject.metadata.?annotations.orValue({})[name]) + oldObject.metadata.?annotations.orValue({}).filter(name, !(name in object.metadata.?annotations.orValue({}))))
    - name: labels
      expression: >-
        (variables.workload_labels + variables.template_labels)
        .filter(name, !false)
    - name: annotations
      expression: >-
        (variables.workload_annotations.filter(name, !(name in ['csi-cm/config-baseline', 'deprecated.daemonset.template.generation'])) +
         variables.template_annotations.filter(name, name != 'csi-cm/config-hash'))
        .filter(name, !false)
  validations:
    - expression: >-
        variables.parts.all(part,
          part[0].all(field, field in part[2] || field in part[1]) &&
          part[1].all(field, field in part[2] || (field in part[0] && part[0][field] == part[1][field])))
      reason: Forbidden
      message: the controller may change only its own csi-cm/ annotations
    - expression: size(variables.labels) + size(variables.annotations) == 0
      reason: Forbidden
      messageExpression: >-
        'the controller may change only its own csi-cm/ annotations; if another policy sets these, add them to the chart value' +
        (size(variables.labels) > 0 ? ' node.toleratedLabels: ' + variables.labels.join(',') : '') +
        (size(variables.annotations) > 0 ? ' node.toleratedAnnotations: ' + variables.annotations.join(',') : '')
---
# Source: csi-cm/templates/controller-admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: csi-cm-ca
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: controller
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [configmaps]
        resourceNames: [csi-cm-ca]
        operations: [CREATE, UPDATE]
  validations:
    # Storage migration rewrites every object unchanged, and a deletion may have to remove a finalizer.
    - expression: >-
        request.namespace != 'csi-cm' || request.userInfo.username == 'system:serviceaccount:csi-cm:csi-cm-controller' ||
        (oldObject != null
         && object.?data == oldObject.?data
         && object.?binaryData == oldObject.?binaryData
         && object.?immutable == oldObject.?immutable
         && object.metadata.?labels == oldObject.metadata.?labels
         && object.metadata.?annotations == oldObject.metadata.?annotations
         && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences)
      reason: Forbidden
      message: only the controller may write the authorities that its callers trust
---
# Source: csi-cm/templates/controller-pods.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: csi-cm-stuck-pods
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: controller
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [DELETE]
  matchConditions:
    - name: by-the-controller
      expression: request.userInfo.username == 'system:serviceaccount:csi-cm:csi-cm-controller'
  validations:
    - expression: "!oldObject.status.?conditions.orValue([]).exists(it, it.type == 'Ready' && it.status == 'True')"
      reason: Forbidden
      message: the controller may delete only a pod that is unready
    - expression: oldObject.metadata.?ownerReferences.orValue([]).exists(it, it.?controller.orValue(false))
      reason: Forbidden
      message: the controller may delete only a pod that its owner will replace
    - expression: >-
        'csi-cm/pinned' in oldObject.metadata.?labels.orValue({}) ||
        oldObject.spec.?volumes.orValue([]).exists(it, has(it.csi) && it.csi.driver in ['csi-cm', 'csi-cm.warm-metal.tech'])
      reason: Forbidden
      message: the controller may delete only a pod that has a csi-cm volume or a pinned copy
    # A forced deletion would let a StatefulSet run the same pod twice. A pod that has no node, or has ended, gets no time.
    - expression: >-
        !has(request.options.gracePeriodSeconds) || !has(oldObject.spec.nodeName) ||
        oldObject.status.?phase.orValue('') in ['Failed', 'Succeeded'] ||
        request.options.gracePeriodSeconds >= oldObject.spec.?terminationGracePeriodSeconds.orValue(0)
      reason: Forbidden
      message: the controller may delete only with the pod's own grace period
---
# Source: csi-cm/templates/controller-webhook.yaml
# Whoever can change a webhook's rules is sent any object, Secrets included.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: csi-cm-webhook
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: controller
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: [v1]
        resources: [validatingwebhookconfigurations]
        resourceNames: [csi-cm-controller]
        operations: [UPDATE]
  matchConditions:
    - name: by-the-controller
      expression: request.userInfo.username == 'system:serviceaccount:csi-cm:csi-cm-controller'
  variables:
    - name: parts
      expression: >-
        [[dyn(object.webhooks[0]), dyn(oldObject.webhooks[0]), dyn(['clientConfig'])],
         [dyn(object.webhooks[0].clientConfig), dyn(oldObject.webhooks[0].clientConfig), dyn(['caBundle'])],
         [dyn(object.webhooks[1]), dyn(oldObject.webhooks[1]), dyn(['clientConfig'])],
         [dyn(object.webhooks[1].clientConfig), dyn(oldObject.webhooks[1].clientConfig), dyn(['caBundle'])],
         [dyn(object.webhooks[2]), dyn(oldObject.webhooks[2]), dyn(['clientConfig', 'rules', 'matchConditions'])],
         [dyn(object.webhooks[2].clientConfig), dyn(oldObject.webhooks[2].clientConfig), dyn(['caBundle'])],
         [dyn(object.webhooks[3]), dyn(oldObject.webhooks[3]), dyn(['clientConfig'])],
         [dyn(object.webhooks[3].clientConfig), dyn(oldObject.webhooks[3].clientConfig), dyn(['caBundle'])]]
  validations:
    - expression: >-
        size(object.webhooks) == 4 &&
        variables.parts.all(part,
          part[0].all(field, field in part[2] || field in part[1]) &&
          part[1].all(field, field in part[2] || (field in part[0] && part[0][field] == part[1][field])))
      reason: Forbidden
      message: the controller may change only the caBundle of its webhooks
    - expression: >-
        object.webhooks[2].?rules.orValue([]).all(rule, rule.apiGroups == [''] && rule.resources == ['configmaps'])
      reason: Forbidden
      message: the controller may have only ConfigMaps sent to it
---
# Source: csi-cm/templates/failed-content.yaml
# While the controller is down, the adoption webhook lets pods pass as they are. This refuses those that the kubelet would
# then start on content that has failed. The pods that it leaves alone are those that src/adopt/ exempts.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: csi-cm-failed-content
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: controller
spec:
  # With Fail, every pod would be refused while the API server does not know ConfigReleases.
  failurePolicy: Ignore
  paramKind: {apiVersion: config.csi-cm/v1, kind: ConfigRelease}
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, "csi-cm"]}
  matchConditions:
    - name: does-not-start-before-the-driver
      expression: >-
        !(object.spec.?priorityClassName.orValue('') in ['system-node-critical', 'system-cluster-critical']) &&
        !object.metadata.?annotations[?'kubernetes.io/config.mirror'].hasValue() &&
        !object.spec.?tolerations.orValue([]).exists(toleration,
          toleration.?key.orValue('') in ["","node.kubernetes.io/not-ready","node.kubernetes.io/network-unavailable"] &&
          toleration.?effect.orValue('') in ['', 'NoSchedule'] && toleration.?value.orValue('') == '')
  variables:
    - name: name
      expression: params.metadata.name
    - name: own_label
      expression: object.metadata.?labels[?'csi-cm/adopt'].orValue('')
    - name: label
      expression: >-
        variables.own_label != '' ? variables.own_label : namespaceObject.metadata.?labels[?'csi-cm/adopt'].orValue('')
    - name: excepted
      expression: object.metadata.?annotations[?'csi-cm/adopt-except'].orValue('').lowerAscii().findAll('[a-z0-9-]+')
    - name: is_in_volume
      expression: >-
        object.spec.?volumes.orValue([]).exists(volume, !(volume.name in variables.excepted) && (
          volume.?configMap.?name.orValue('') == variables.name ||
          volume.?projected.?sources.orValue([]).exists(source, source.?configMap.?name.orValue('') == variables.name)))
    - name: is_in_env
      expression: >-
        (object.spec.containers + object.spec.?initContainers.orValue([])).exists(container,
          container.?envFrom.orValue([]).exists(source, source.?configMapRef.?name.orValue('') == variables.name) ||
          container.?env.orValue([]).exists(entry, entry.?valueFrom.?configMapKeyRef.?name.orValue('') == variables.name))
  validations:
    - expression: >-
        !(variables.label.lowerAscii() in ['enabled', 'all']) || !(variables.is_in_volume || variables.is_in_env)
      reason: Forbidden
      messageExpression: >-
        'the content of ConfigMap ' + variables.name + ' has failed, and csi-cm has not given this pod the last good content; ' +
        'see that the Deployment csi-cm-controller in namespace csi-cm runs, and what the events of the ConfigMap say, ' +
        'or label the pod csi-cm/adopt=disabled to start it on the content as it is'
---
# Source: csi-cm/templates/kept-crds.yaml
# Within these bounds, the right reaches only objects that the controller writes anyway.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: csi-cm
  name: csi-cm-crds
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [apiextensions.k8s.io]
        apiVersions: [v1]
        resources: [customresourcedefinitions]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: by-the-controller
      expression: request.userInfo.username == 'system:serviceaccount:csi-cm:csi-cm-controller'
  validations:
    - expression: >-
        dyn(object).spec.?conversion.?strategy.orValue('None') == 'None' &&
        !has(dyn(object).spec.names.shortNames) && !has(dyn(object).spec.names.categories)
      reason: Forbidden
      message: the controller may give its resources no conversion webhook and no further names
---
# Source: csi-cm/templates/node-admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: csi-cm-node
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: node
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
        request.userInfo.username == 'system:serviceaccount:csi-cm:csi-cm-node' ||
        (request.userInfo.username == 'system:serviceaccount:csi-cm:csi-cm-controller' &&
         [request.namespace, request.name] != ['csi-cm', 'csi-cm-ca'] &&
         !request.name.matches('[.][0-9a-f]{12}[.]csi-cm$'))
  # The policy sees the object after mutating admission, so what other policies add looks like the driver's change.
  variables:
    - name: new_labels
      expression: object.metadata.?labels.orValue({})
    - name: old_labels
      expression: oldObject.metadata.?labels.orValue({})
    - name: new_annotations
      expression: object.metadata.?annotations.orValue({})
    - name: old_annotations
      expression: oldObject.metadata.?annotations.orValue({})
    - name: labels
      expression: >-
        (variables.new_labels.filter(name, !(name in variables.old_labels) || variables.new_labels[name] != variables.old_labels[name]) + variables.old_labels.filter(name, !(name in variables.new_labels)))
        .filter(name, !false)
    - name: annotations
      expression: >-
        (variables.new_annotations.filter(name, !(name in variables.old_annotations) || variables.new_annotations[name] != variables.old_annotations[name]) + variables.old_annotations.filter(name, !(name in variables.new_annotations)))
        .filter(name, !(name in ['csi-cm/committed-by', 'csi-cm/committed-from', 'csi-cm/receipts']) &&
          !false)
    - name: node
      expression: "request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]"
    - name: is_writable
      expression: variables.old_labels[?'csi-cm/writable'].orValue('') == 'true'
  validations:
    - expression: >-
        !request.namespace.matches("^(kube-.*|openshift-.*|cex-device-plugin|csi-cm)$") ||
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
    - expression: size(variables.labels) + size(variables.annotations) == 0
      reason: Forbidden
      messageExpression: >-
        'the driver may change only data; if another policy sets these, add them to the chart value' +
        (size(variables.labels) > 0 ? ' node.toleratedLabels: ' + variables.labels.join(',') : '') +
        (size(variables.annotations) > 0 ? ' node.toleratedAnnotations: ' + variables.annotations.join(',') : '')
    # The driver knows this refusal by the Role's name, and waits.
    - expression: >-
        !request.userInfo.username.endsWith(':csi-cm-node') || (variables.node != '' &&
        authorizer.group('commits.csi-cm').resource(request.name).namespace(request.namespace).name(variables.node).check('commit').allowed())
      reason: Forbidden
      message: the Role csi-cm-commits does not name this node; see that the controller runs, and its log. It names no node for a pod that lacks the grant, is static, or was deleted before the controller saw it
---
# Source: csi-cm/templates/node-commits.yaml
# Without this, the controller could pass its other rights on.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: csi-cm
  name: csi-cm-commits
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [rbac.authorization.k8s.io]
        apiVersions: [v1]
        resources: [roles, rolebindings]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: by-the-controller
      expression: request.userInfo.username == 'system:serviceaccount:csi-cm:csi-cm-controller'
  validations:
    - expression: >-
        request.resource.resource == 'roles' ?
        dyn(object).rules.all(rule, rule.apiGroups == ['commits.csi-cm']) :
        [dyn(object).roleRef.kind, dyn(object).roleRef.name] == ['Role', 'csi-cm-commits'] &&
        dyn(object).subjects.all(subject,
          [subject.kind, subject.?namespace.orValue(''), subject.name] == ['ServiceAccount', 'csi-cm', 'csi-cm-node'])
      reason: Forbidden
      message: the controller may only let the drivers commit
    # A finalizer would keep the namespace from being deleted.
    - expression: "!has(object.metadata.finalizers) || (oldObject != null && has(oldObject.metadata.finalizers))"
      reason: Forbidden
      message: the controller may not add finalizers
---
# Source: csi-cm/templates/node-condition.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: csi-cm-pod-condition
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: node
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
      expression: request.userInfo.username == 'system:serviceaccount:csi-cm:csi-cm-node'
  variables:
    - name: node
      expression: "request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]"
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
        variables.parts.all(part,
          part[0].all(field, field in part[2] || field in part[1]) &&
          part[1].all(field, field in part[2] || (field in part[0] && part[0][field] == part[1][field]))) &&
        object.status.?conditions.orValue([]).filter(condition, condition.type != 'csi-cm/Synced') ==
        oldObject.status.?conditions.orValue([]).filter(condition, condition.type != 'csi-cm/Synced')
      reason: Forbidden
      message: the driver may change only the condition csi-cm/Synced
---
# Source: csi-cm/templates/node-events.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: csi-cm-events
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: node
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [events]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: by-the-driver
      expression: request.userInfo.username == 'system:serviceaccount:csi-cm:csi-cm-node'
  variables:
    - name: node
      expression: "request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]"
  validations:
    # Nodes that say the same of a ConfigMap count one event up together.
    - expression: >-
        request.operation == 'CREATE' ?
        variables.node != '' && [object.source.?component.orValue(''), object.source.?host.orValue('')] == ['csi-cm', variables.node] :
        oldObject.source.?component.orValue('') == 'csi-cm' &&
        ['source', 'involvedObject', 'reason', 'message', 'type'].all(field, dyn(object)[?field] == dyn(oldObject)[?field])
      reason: Forbidden
      message: the driver may write events only in the name of its own node, and count up only those of csi-cm
    - expression: "!has(object.metadata.finalizers)"
      reason: Forbidden
      message: the driver may not add finalizers
---
# Source: csi-cm/templates/node-reports.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: csi-cm-reports
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: node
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
      expression: request.userInfo.username == 'system:serviceaccount:csi-cm:csi-cm-node'
    - name: node
      expression: "request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]"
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
# Source: csi-cm/templates/node-rescued.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: csi-cm-rescued
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: node
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [config.csi-cm]
        apiVersions: ["*"]
        resources: [rescuededits]
        operations: [CREATE, DELETE]
  matchConditions:
    - name: by-the-driver
      expression: request.userInfo.username == 'system:serviceaccount:csi-cm:csi-cm-node'
  variables:
    - name: node
      expression: "request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]"
  validations:
    - expression: >-
        variables.node != '' &&
        (request.operation == 'DELETE' ? oldObject : object).metadata.?annotations[?'csi-cm/node'].orValue('') == variables.node
      reason: Forbidden
      message: the driver may make and delete only the copies that name its own node
    # A deletion that leaves the object for a while answers with all of it.
    - expression: >-
        request.operation != 'DELETE' ||
        (dyn(request.options).?propagationPolicy.orValue('Background') == 'Background' && !has(dyn(request.options).orphanDependents))
      reason: Forbidden
      message: the driver may delete a copy only at once
    # A finalizer would keep the namespace from being deleted.
    - expression: request.operation == 'DELETE' || !has(object.metadata.finalizers)
      reason: Forbidden
      message: the driver may not add finalizers
---
# Source: csi-cm/templates/node-rescued.yaml
# Whoever can change a webhook's rules is sent any object, Secrets included.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: csi-cm-rescued-webhook
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: controller
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: [v1]
        resources: [validatingwebhookconfigurations]
        resourceNames: [csi-cm-rescued]
        operations: [UPDATE]
  matchConditions:
    - name: by-the-controller
      expression: request.userInfo.username == 'system:serviceaccount:csi-cm:csi-cm-controller'
  variables:
    - name: parts
      expression: >-
        [[dyn(object.webhooks[0]), dyn(oldObject.webhooks[0]), dyn(['clientConfig'])],
         [dyn(object.webhooks[0].clientConfig), dyn(oldObject.webhooks[0].clientConfig), dyn(['caBundle'])]]
  validations:
    - expression: >-
        size(object.webhooks) == 1 &&
        variables.parts.all(part,
          part[0].all(field, field in part[2] || field in part[1]) &&
          part[1].all(field, field in part[2] || (field in part[0] && part[0][field] == part[1][field])))
      reason: Forbidden
      message: the controller may change only the caBundle of its webhooks
---
# Source: csi-cm/templates/pins.yaml
# RBAC cannot grant a right for a pattern of names, so this policy narrows the role below to the copies of pinned pods.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: csi-cm-pins
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: controller
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [configmaps]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: by-the-controller
      expression: request.userInfo.username == 'system:serviceaccount:csi-cm:csi-cm-controller'
  variables:
    - name: labels
      expression: >-
        (request.operation == 'DELETE' ? [] : object.metadata.?labels.orValue({}).map(name, name))
        .filter(name, !(name in ['csi-cm/pinned-copy', 'velero.io/exclude-from-backup']) &&
          !false)
    - name: annotations
      expression: >-
        (request.operation == 'DELETE' ? [] : object.metadata.?annotations.orValue({}).map(name, name))
        .filter(name, name != 'csi-cm/pin' && !false)
  validations:
    - expression: >-
        (request.operation == 'DELETE' ? oldObject : object).metadata.name.matches('[.][0-9a-f]{12}[.]csi-cm$') &&
        !(request.namespace in ['kube-system', 'csi-cm'])
      reason: Forbidden
      message: the controller may write only the copies that it pins pods to
    - expression: >-
        request.operation == 'DELETE' ||
        (object.metadata.?labels[?'csi-cm/pinned-copy'].hasValue() &&
         !has(object.metadata.ownerReferences) && !has(object.metadata.finalizers))
      reason: Forbidden
      message: a copy must be labelled as one, and can have no owner or finalizer
    - expression: size(variables.labels) + size(variables.annotations) == 0
      reason: Forbidden
      messageExpression: >-
        'a copy may have only the labels and annotations of csi-cm; if another policy sets these, add them to the chart value' +
        (size(variables.labels) > 0 ? ' node.toleratedLabels: ' + variables.labels.join(',') : '') +
        (size(variables.annotations) > 0 ? ' node.toleratedAnnotations: ' + variables.annotations.join(',') : '')
---
# Source: csi-cm/templates/releases.yaml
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
      - apiGroups: [config.csi-cm]
        apiVersions: ["*"]
        resources: [configreleases]
        operations: [DELETE]
  matchConditions:
    - name: not-by-the-controller
      expression: request.userInfo.username != 'system:serviceaccount:csi-cm:csi-cm-controller'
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
# Source: csi-cm/templates/adoption.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: csi-cm-adoption
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: controller
spec:
  policyName: csi-cm-adoption
  validationActions: [Deny]
---
# Source: csi-cm/templates/adoption.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: csi-cm-adopt-label
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: controller
spec:
  policyName: csi-cm-adopt-label
  validationActions: [Warn]

---
# Source: csi-cm/templates/controller-admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: csi-cm-rollouts
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: controller
spec:
  policyName: csi-cm-rollouts
  validationActions: [Deny]
---
# Source: csi-cm/templates/controller-admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: csi-cm-ca
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: controller
spec:
  policyName: csi-cm-ca
  validationActions: [Deny]

---
# Source: csi-cm/templates/controller-pods.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: csi-cm-stuck-pods
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: controller
spec:
  policyName: csi-cm-stuck-pods
  validationActions: [Deny]

---
# Source: csi-cm/templates/controller-webhook.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: csi-cm-webhook
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: controller
spec:
  policyName: csi-cm-webhook
  validationActions: [Deny]

---
# Source: csi-cm/templates/failed-content.yaml
# Without a failed release in the pod's namespace, the policy is not evaluated.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: csi-cm-failed-content-namespace
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: controller
spec:
  policyName: csi-cm-failed-content
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchExpressions:
        - {key: csi-cm/adopt, operator: Exists}
  paramRef:
    selector:
      matchLabels: {csi-cm/failed: "true"}
    parameterNotFoundAction: Allow
---
# Source: csi-cm/templates/failed-content.yaml
# Without a failed release in the pod's namespace, the policy is not evaluated.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: csi-cm-failed-content-pod
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: controller
spec:
  policyName: csi-cm-failed-content
  validationActions: [Deny]
  matchResources:
    objectSelector:
      matchExpressions:
        - {key: csi-cm/adopt, operator: Exists}
  paramRef:
    selector:
      matchLabels: {csi-cm/failed: "true"}
    parameterNotFoundAction: Allow

---
# Source: csi-cm/templates/kept-crds.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: csi-cm
  name: csi-cm-crds
spec:
  policyName: csi-cm-crds
  validationActions: [Deny]

---
# Source: csi-cm/templates/node-admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: csi-cm-node
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: node
spec:
  policyName: csi-cm-node
  validationActions: [Deny]

---
# Source: csi-cm/templates/node-commits.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: csi-cm-commits
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: node
spec:
  policyName: csi-cm-commits
  validationActions: [Deny]

---
# Source: csi-cm/templates/node-condition.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: csi-cm-pod-condition
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: node
spec:
  policyName: csi-cm-pod-condition
  validationActions: [Deny]

---
# Source: csi-cm/templates/node-events.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: csi-cm-events
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: node
spec:
  policyName: csi-cm-events
  validationActions: [Deny]

---
# Source: csi-cm/templates/node-reports.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: csi-cm-reports
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: node
spec:
  policyName: csi-cm-reports
  validationActions: [Deny]

---
# Source: csi-cm/templates/node-rescued.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: csi-cm-rescued
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: node
spec:
  policyName: csi-cm-rescued
  validationActions: [Deny]
---
# Source: csi-cm/templates/node-rescued.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: csi-cm-rescued-webhook
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: controller
spec:
  policyName: csi-cm-rescued-webhook
  validationActions: [Deny]

---
# Source: csi-cm/templates/pins.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: csi-cm-pins
  labels:
    app.kubernetes.io/name: csi-cm
    app.kubernetes.io/component: controller
spec:
  policyName: csi-cm-pins
  validationActions: [Deny]
---
# Source: csi-cm/templates/releases.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: csi-cm-releases
  labels:
    app.kubernetes.io/name: csi-cm
spec:
  policyName: csi-cm-releases
  validationActions: [Deny]
