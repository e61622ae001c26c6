# The team that owns namespace catalog lets one account of namespace billing read one ConfigMap.
apiVersion: v1
kind: Namespace
metadata:
  name: catalog
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: currencies
  namespace: catalog
data:
  default: EUR
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: read-currencies
  namespace: catalog
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [currencies]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: read-currencies
  namespace: catalog
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: read-currencies
subjects:
  - kind: ServiceAccount
    name: invoicer
    namespace: billing
---
apiVersion: v1
kind: Namespace
metadata:
  name: billing
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: invoicer
  namespace: billing
---
apiVersion: v1
kind: Pod
metadata:
  name: invoicer
  namespace: billing
spec:
  serviceAccountName: invoicer
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: busybox:1
      command: [sleep, infinity]
      volumeMounts:
        - name: config
          mountPath: /config
  volumes:
    - name: config
      csi:
        driver: csi-cm
        readOnly: true
        volumeAttributes:
          configMap: currencies
          namespace: catalog
          keepCurrentAlways: "true"
