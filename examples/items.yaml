# Picks keys, paths and modes as the built-in volume does, and gives the files an owner.
apiVersion: v1
kind: ConfigMap
metadata:
  name: tools
data:
  backup.sh: echo saved
  notes: not mounted
---
apiVersion: v1
kind: Pod
metadata:
  name: runner
spec:
  terminationGracePeriodSeconds: 1
  securityContext:
    runAsUser: 1000
  containers:
    - name: app
      image: busybox:1
      command: [sleep, infinity]
      volumeMounts:
        - name: tools
          mountPath: /tools
  volumes:
    - name: tools
      csi:
        driver: csi-cm
        readOnly: true
        volumeAttributes:
          configMap: tools
          keepCurrentAlways: "true"
          optional: "true"
          uid: "1000"
          defaultMode: "0400"
          items: |
            - key: backup.sh
              path: bin/backup
              mode: 0500
