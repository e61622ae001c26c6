# A container's own subPath stays current too, which it does not with the built-in volume.
apiVersion: v1
kind: ConfigMap
metadata:
  name: proxy
data:
  proxy.conf: workers 2
---
apiVersion: v1
kind: Pod
metadata:
  name: proxy
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: busybox:1
      command: [sleep, infinity]
      volumeMounts:
        - name: config
          mountPath: /etc/proxy.conf
          subPath: proxy.conf
  volumes:
    - name: config
      csi:
        driver: csi-cm
        readOnly: true
        volumeAttributes:
          configMap: proxy
          keepCurrentAlways: "true"
