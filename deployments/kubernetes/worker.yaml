apiVersion: apps/v1
kind: Deployment
metadata: {name: towpath-worker}
spec:
  replicas: 1
  selector:
    matchLabels: {app: towpath-worker}
  template:
    metadata:
      labels: {app: towpath-worker}
    spec:
      serviceAccountName: towpath-worker
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: worker
          image: towpath-project
          args: [prefect, worker, start, --pool, towpath, --type, kubernetes, --install-policy, never, --with-healthcheck]
          envFrom:
            - configMapRef: {name: towpath}
            - secretRef: {name: prefect-api, optional: true}  # PREFECT_API_KEY or PREFECT_API_AUTH_STRING
          env:
            - {name: PREFECT_INTEGRATIONS_KUBERNETES_OBSERVER_NAMESPACES, value: towpath}
            # So that a Job refers to the Secret, and does not hold its value.
            - {name: PREFECT_INTEGRATIONS_KUBERNETES_WORKER_API_KEY_SECRET_NAME, value: prefect-api}
            - {name: PREFECT_INTEGRATIONS_KUBERNETES_WORKER_API_KEY_SECRET_KEY, value: PREFECT_API_KEY}
            - {name: PREFECT_INTEGRATIONS_KUBERNETES_WORKER_API_AUTH_STRING_SECRET_NAME, value: prefect-api}
            - {name: PREFECT_INTEGRATIONS_KUBERNETES_WORKER_API_AUTH_STRING_SECRET_KEY, value: PREFECT_API_AUTH_STRING}
          resources:
            requests: {cpu: 100m, memory: 384Mi}
            limits: {memory: 1Gi}
          livenessProbe:
            httpGet: {path: /health, port: 8080}
            initialDelaySeconds: 60
            periodSeconds: 30
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
