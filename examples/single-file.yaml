# Mounts one key as a file among others, and keeps it current.
apiVersion: v1
kind: ConfigMap
metadata:
  name: greeting
data:
  motd: Good morning
---
apiVersion: v1
kind: Pod
metadata:
  name: greeter
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: busybox:1
      command: [sleep, infinity]
      volumeMounts:
        - name: config
          mountPath: /etc/motd
  volumes:
    - name: config
      csi:
        driver: csi-cm
        readOnly: true
        volumeAttributes:
          configMap: greeting
          subPath: motd
          keepCurrentAlways: "true"
