apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - disruption-budget.yaml
  - autoscaler.yaml
labels:
  - pairs:
      app.kubernetes.io/name: pointmix
    includeSelectors: true
# You supply these files. Each secret's name ends in a hash of its content, so changing a file
# triggers a rolling update.
secretGenerator:
  - name: pointmix-tls
    type: kubernetes.io/tls
    files:
      - secrets/tls.crt
      - secrets/tls.key
  - name: pointmix-token
    files:
      - secrets/token
