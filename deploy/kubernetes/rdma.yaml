# Gives agents' pods RDMA, for NCCL over InfiniBand or RoCE. Turn it on in kustomization.yaml.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: muster-agent
spec:
  template:
    spec:
      containers:
        - name: agent
          resources:
            # The name that your device plug-in gives it, such as vpc.amazonaws.com/efa.
            limits: {rdma/rdma_shared_device_a: 1}
          # RDMA pins more than the 8 MiB that a container may lock. A pod cannot raise that limit,
          # but IPC_LOCK lifts it, and only root keeps a capability that is added. On nodes with
          # node/containerd-memlock.conf, drop these lines.
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            capabilities: {add: [IPC_LOCK]}
