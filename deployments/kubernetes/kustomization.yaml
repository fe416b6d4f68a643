# kubectl apply -k deployments/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: towpath
resources: [namespace.yaml, accounts.yaml, worker.yaml]

images:
  - {name: towpath-project, newName: towpath-project, newTag: latest}  # the project's image

configMapGenerator:
  - name: towpath
    literals:
      - PREFECT_API_URL=http://prefect-server.prefect:4200/api
      - PREFECT_UI_URL=http://localhost:4200  # as people reach it, for the links in Slack
