# One job under `muster torchrun`, with no pool. Name your image, your script and its volume, and:
#   openssl rand -hex 32 | kubectl create secret generic torchrun-token --from-file=token=/dev/stdin
#   kubectl apply -f job.yaml
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  # Gives pod 0, which holds the coordinator, the name train-0.train.
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {batch.kubernetes.io/job-name: train}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  # Both are the MAX of --nnodes.
  completions: 4
  parallelism: 4
  # Every node exits with the job's status, and one that never got a machine must not be waited for.
  successPolicy:
    rules: [{succeededIndexes: "0"}]
  # muster restarts ranks by itself, so this counts pods that were killed, and jobs that have used
  # up --max-restarts. Evictions are free.
  backoffLimitPerIndex: 2
  maxFailedIndexes: 0
  podFailurePolicy:
    rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "True"}]}]
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      # Time for the ranks to save; the pod goes as soon as they have.
      terminationGracePeriodSeconds: 300
      automountServiceAccountToken: false
      # A Service's variables could be taken for muster's settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 29300
        fsGroup: 29300
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: node
          image: registry.example.com/muster-training
          command:
            - muster
            - torchrun
            - --nnodes=2:4
            - --nproc-per-node=1
            - --max-restarts=3
            - --rdzv-backend=c10d
            - --rdzv-id=train
            - --rdzv-endpoint=train-0.train:29400
            # How long the others wait for pod 0 to be replaced. Kubernetes takes over 5 minutes to
            # give up on a node.
            - --rdzv-conf=read_timeout=900
          args: [/shared/train.py]
          env:
            - {name: MUSTER_TOKEN_FILE, value: /etc/muster/token}
          resources:
            requests: {cpu: 8, memory: 32Gi}
            limits: {nvidia.com/gpu: 1}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: shared, mountPath: /shared}
            - {name: token, mountPath: /etc/muster, readOnly: true}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: shared
          persistentVolumeClaim: {claimName: shared}
        - name: token
          secret: {secretName: torchrun-token, defaultMode: 288}  # 0440
        # NCCL and data loaders need more than a container's 64 MiB.
        - name: shm
          emptyDir: {medium: Memory}
