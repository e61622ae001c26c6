# Gathers every ConfigMap that is labelled as a dashboard in /dashboards.
apiVersion: v1
kind: ConfigMap
metadata:
  name: orders
  labels:
    dashboard: "true"
data:
  overview.json: "{}"
---
apiVersion: v1
kind: Pod
metadata:
  name: viewer
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: busybox:1
      command: [sleep, infinity]
      volumeMounts:
        - name: dashboards
          mountPath: /dashboards
  volumes:
    - name: dashboards
      csi:
        driver: csi-cm
        readOnly: true
        volumeAttributes:
          selector: dashboard=true
          uniqueNames: "true"
          keepCurrentAlways: "true"
