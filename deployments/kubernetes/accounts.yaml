# Runs have the cloud's identity and no rights in the cluster. The worker has the opposite.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: towpath-runs
  annotations: {}
    # iam.gke.io/gcp-service-account: towpath@PROJECT.iam.gserviceaccount.com
    # eks.amazonaws.com/role-arn: arn:aws:iam::ACCOUNT:role/towpath
automountServiceAccountToken: false
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: towpath-worker}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: towpath-worker}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, create, delete]}
  - {apiGroups: [""], resources: [pods, pods/log], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: towpath-worker}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: towpath-worker}
subjects:
  - {kind: ServiceAccount, name: towpath-worker}
