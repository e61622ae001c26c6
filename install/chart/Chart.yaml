apiVersion: v2
name: csi-cm
description: Mounts ConfigMaps across namespaces, keeps them current and commits edits back
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
