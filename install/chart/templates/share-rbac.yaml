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
