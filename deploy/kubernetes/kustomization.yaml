# A pool in the current namespace:
#   (umask 077 && openssl rand -hex 32 > token) && kubectl apply -k .
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - coordinator.yaml
  - agents.yaml
# For InfiniBand or RoCE:
#patches:
#  - path: rdma.yaml
# Built from deploy/Dockerfile. Ranks run in the agents' containers, so it needs what they need.
images:
  - name: muster
    newName: registry.example.com/muster
    newTag: latest
secretGenerator:
  - name: muster-token
    files:
      - token
generatorOptions:
  disableNameSuffixHash: true
