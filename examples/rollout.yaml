# The Deployment reads its config once, from the environment. The controller rolls it when that changes.
apiVersion: v1
kind: ConfigMap
metadata:
  name: banner
data:
  text: Welcome
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: banner
  annotations:
    csi-cm/rollout: "true"
spec:
  selector:
    matchLabels: {app: banner}
  template:
    metadata:
      labels: {app: banner}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: app
          image: busybox:1
          command: [sh, -c, 'echo "$TEXT"; exec sleep infinity']
          env:
            - name: TEXT
              valueFrom:
                configMapKeyRef: {name: banner, key: text}
