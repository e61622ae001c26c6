# Keeps /config current. In the pod's own namespace, reading needs no grant.
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
data:
  log-level: info
---
apiVersion: v1
kind: Pod
metadata:
  name: follower
spec:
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
          configMap: settings
          keepCurrentAlways: "true"
