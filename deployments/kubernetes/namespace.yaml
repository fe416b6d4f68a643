apiVersion: v1
kind: Namespace
metadata:
  name: towpath
  labels: {pod-security.kubernetes.io/enforce: restricted}
