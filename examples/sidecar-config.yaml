# A sidecar for the injector. Its own settings live here too, once for all namespaces, and it follows them.
apiVersion: v1
kind: ConfigMap
metadata:
  name: sidecars
  namespace: csi-cm
  labels:
    app: k8s-sidecar-injector
data:
  shipper: |
    name: shipper:v1
    containers:
      - name: shipper
        image: busybox:1
        command: [sh, -c, 'while sleep 1; do echo "shipping to $(cat /settings/target)"; done']
        volumeMounts:
          - {name: shipper-settings, mountPath: /settings}
    env:
      - {name: SHIPPER_PORT, value: 5140}
    volumes:
      - name: shipper-settings
        csi:
          driver: csi-cm
          readOnly: true
          volumeAttributes:
            configMap: shipper-settings
            namespace: csi-cm
            keepCurrentAlways: "true"
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: shipper-settings
  namespace: csi-cm
data:
  target: logs.example
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: shipper-settings
  namespace: csi-cm
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [shipper-settings]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: shipper-settings
  namespace: csi-cm
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: shipper-settings}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:serviceaccounts"}
