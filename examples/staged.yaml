# A replica is ready only while it serves the key menu. An edit that removes that key stops at the first replica, which
# gets the key back. It needs the controller.
apiVersion: v1
kind: Namespace
metadata:
  name: cafe
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: site
  namespace: cafe
  annotations:
    csi-cm/stages: "1,100%"
data:
  menu: |
    Coffee
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: site
  namespace: cafe
spec:
  replicas: 2
  selector:
    matchLabels: {app: site}
  template:
    metadata:
      labels: {app: site}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: httpd
          image: busybox:1
          command: [httpd, -f, -p, "8080", -h, /site]
          readinessProbe:
            httpGet: {path: /menu, port: 8080}
            periodSeconds: 1
            timeoutSeconds: 10
            failureThreshold: 1
          volumeMounts:
            - {name: site, mountPath: /site}
      volumes:
        - name: site
          csi:
            driver: csi-cm
            readOnly: true
            volumeAttributes:
              configMap: site
              keepCurrentAlways: "true"
