# For Kubeflow Trainer 2. Name your image and your volume. Each namespace that uses it needs a token:
#   openssl rand -hex 32 | kubectl create secret generic torchrun-token --from-file=token=/dev/stdin
# A TrainJob gives its script as args, since a command would replace `muster torchrun`:
#   spec:
#     runtimeRef: {name: muster-torch}
#     trainer: {numNodes: 4, args: [/shared/train.py]}
apiVersion: trainer.kubeflow.org/v1alpha1
kind: ClusterTrainingRuntime
metadata:
  name: muster-torch
  labels: {trainer.kubeflow.org/framework: torch}
spec:
  mlPolicy:
    numNodes: 1
    # Trainer then sets the PET_* variables of a static rendezvous.
    torch: {}
  template:
    spec:
      replicatedJobs:
        - name: node
          template:
            metadata:
              labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}
            # job.yaml gives the reasons for these settings.
            spec:
              backoffLimitPerIndex: 2
              maxFailedIndexes: 0
              podFailurePolicy:
                rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "True"}]}]
              template:
                spec:
                  restartPolicy: Never
                  terminationGracePeriodSeconds: 300
                  automountServiceAccountToken: false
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
                      command: [muster, torchrun]
                      env:
                        - {name: MUSTER_TOKEN_FILE, value: /etc/muster/token}
                        - {name: PET_MAX_RESTARTS, value: "3"}
                        - {name: PET_RDZV_CONF, value: read_timeout=900}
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
                    - name: shm
                      emptyDir: {medium: Memory}
