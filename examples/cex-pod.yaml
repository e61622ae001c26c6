# Gets one APQN of the set in cex-config.yaml, as /dev/z90crypt.
apiVersion: v1
kind: Pod
metadata:
  name: signer
  namespace: shop
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: busybox:1
      command: [sleep, infinity]
      resources:
        limits:
          cex.s390.ibm.com/signing: 1
      # On IBM Z, leave out the rest. Elsewhere, sysfs has no places for the plugin's mounts.
      volumeMounts:
        - name: bus
          mountPath: /sys/bus
        - name: devices
          mountPath: /sys/devices
  volumes:
    - name: bus
      emptyDir: {}
    - name: devices
      emptyDir: {}
