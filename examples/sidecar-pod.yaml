# Asks for the sidecar of sidecar-config.yaml.
apiVersion: v1
kind: Pod
metadata:
  name: orders
  annotations:
    injector.tumblr.com/request: shipper:v1
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: busybox:1
      command: [sleep, infinity]
