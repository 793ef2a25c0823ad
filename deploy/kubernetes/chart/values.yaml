# Built from deploy/Dockerfile. Ranks run in the agents' containers, so it needs what they need.
image:
  repository: ""
  tag: ""  # The chart's appVersion.
  pullPolicy: IfNotPresent
imagePullSecrets: []

token:
  # A Secret with the key `token`. Without one, the chart makes a token and keeps it. Name one if
  # you render with `helm template`, as Argo CD does, or each rendering makes another token.
  existingSecret: ""

agent:
  # With none, there is one at first, and an upgrade keeps the size that `kubectl scale` gave.
  replicas: null
  # An agent has a slot for each CPU that it requests. Without GPUs, set their limit to 0.
  resources:
    requests: {cpu: 8, memory: 32Gi}
    limits: {nvidia.com/gpu: 1}
  # On SIGTERM the agent gives its ranks notice. This must be twice the longest --grace of any job
  # and 10 s more; the pod goes as soon as its ranks have.
  terminationGracePeriodSeconds: 300
  # For a job's --require and --same.
  labels: {}
  # Add the volume that holds scripts, data and checkpoints. Every agent must see it.
  volumes: []
  volumeMounts: []
  extraArgs: []  # Flags of `muster agent`.
  env: []
  serviceAccountName: ""
  podLabels: {}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  affinity: {}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}

# For NCCL over InfiniBand or RoCE.
rdma:
  enabled: false
  # The name that your device plug-in gives it, such as vpc.amazonaws.com/efa.
  resource: rdma/rdma_shared_device_a
  count: 1
  # RDMA pins more than the 8 MiB that a container may lock. A pod cannot raise that limit, but
  # IPC_LOCK lifts it, and only root keeps a capability that is added. On nodes with
  # node/containerd-memlock.conf, turn this off.
  ipcLock: true

coordinator:
  # All but one are standbys, which need etcd. Jobs run on while a lone coordinator restarts.
  replicas: 1
  # A whole reference, for the coordinator and the scaler, which need no training image.
  image: ""
  storage:
    size: 20Gi
    storageClassName: ""
  resources:
    requests: {cpu: 500m, memory: 256Mi}
  volumes: []
  volumeMounts: []
  extraArgs: []  # Flags of `muster coordinator`.
  env: []
  podLabels: {}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  affinity: {}  # With none, coordinators prefer different nodes.
  tolerations: []

# Not the cluster's own etcd: muster compacts it.
etcd:
  urls: []
  pool: ""  # NAMESPACE.RELEASE
  tlsSecret: ""  # With ca.crt, tls.crt and tls.key.

autoscaling:
  enabled: false
  minReplicas: 0
  maxReplicas: 8
  idleTimeout: 10m

# A pod that tells Kubernetes which agents are idle, and the pool which pods are gone, and does the
# autoscaling. It is placed as the coordinator is, and its image needs python3.
scaler:
  enabled: true
  periodSeconds: 5
  resources:
    requests: {cpu: 50m, memory: 128Mi}
