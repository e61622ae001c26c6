# A sidecar asks Prometheus to reload. Prometheus checks the config itself, and keeps the last good one.
apiVersion: v1
kind: ConfigMap
metadata:
  name: prometheus
data:
  prometheus.yml: |
    global:
      scrape_interval: 30s
---
apiVersion: v1
kind: Pod
metadata:
  name: prometheus
spec:
  securityContext: {runAsUser: 65534}
  containers:
    - name: prometheus
      image: prom/prometheus:v3.5.0
      command: [prometheus, --config.file=/config/prometheus.yml, --storage.tsdb.path=/data, --web.enable-lifecycle]
      volumeMounts:
        - {name: config, mountPath: /config}
        - {name: data, mountPath: /data}
    - name: reload
      image: csi-cm:dev # Name the image that you pushed.
      args: [reload, --watch=/config, "--url=http://127.0.0.1:9090/-/reload"]
      volumeMounts:
        - {name: config, mountPath: /config}
  volumes:
    - name: data
      emptyDir: {}
    - name: config
      csi:
        driver: csi-cm
        readOnly: true
        volumeAttributes:
          configMap: prometheus
          keepCurrentAlways: "true"
