# nginx serves an edit of its ConfigMap without a restart, and is not told of one that `nginx -t` refuses.
apiVersion: v1
kind: ConfigMap
metadata:
  name: nginx
data:
  nginx.conf: |
    pid /tmp/nginx.pid;
    error_log stderr;
    events {}
    http {
      access_log off;
      client_body_temp_path /tmp/body;
      proxy_temp_path /tmp/proxy;
      fastcgi_temp_path /tmp/fastcgi;
      uwsgi_temp_path /tmp/uwsgi;
      scgi_temp_path /tmp/scgi;
      server {
        listen 8080;
        return 200 "Welcome";
      }
    }
---
apiVersion: v1
kind: Pod
metadata:
  name: nginx
spec:
  securityContext: {runAsUser: 101}
  initContainers:
    - name: csi-cm
      image: csi-cm:dev # Name the image that you pushed.
      args: [reload, --copy-to=/tools/csi-cm]
      volumeMounts:
        - {name: tools, mountPath: /tools}
  containers:
    - name: nginx
      image: nginx:1.28
      command:
        - /tools/csi-cm
        - reload
        - --watch=/config
        - --check=nginx -t -c /config/nginx.conf
        - --
        - nginx
        - -c
        - /config/nginx.conf
        - -g
        - daemon off;
      volumeMounts:
        - {name: tools, mountPath: /tools}
        - {name: config, mountPath: /config}
  volumes:
    - name: tools
      emptyDir: {}
    - name: config
      csi:
        driver: csi-cm
        readOnly: true
        volumeAttributes:
          configMap: nginx
          keepCurrentAlways: "true"
