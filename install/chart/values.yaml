image:
  # No image is published: build one from the Dockerfile and name it here.
  repository: csi-cm
  tag: dev
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Renders the Namespace too, for `helm template`. With `helm install`, use --create-namespace.
createNamespace: false

node:
  # The kubelet's --root-dir, such as /var/lib/k0s/kubelet or /var/snap/microk8s/common/var/lib/kubelet.
  kubeletRoot: /var/lib/kubelet
  # rbac, or none, which lets every pod read and overwrite every ConfigMap of the cluster.
  authorization: rbac
  # Also answer to csi-cm.warm-metal.tech. Turn it off while warm-metal's driver is still installed.
  serveWarmMetalName: true
  # The largest sizeLimit that a volume may ask for.
  maxSizeLimit: 64Mi
  # What all volumes of a node may cost the driver. Keep it at about half of the memory limit.
  memoryBudget: 256Mi
  # Edits that could not be committed stay on the node within these bounds.
  rescue:
    maxAgeDays: 14
    maxSize: 256Mi
  # error, warn, info or debug.
  logLevel: info
  resources:
    requests:
      cpu: 10m
      memory: 64Mi
    limits:
      memory: 512Mi
  priorityClassName: system-node-critical
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - operator: Exists
