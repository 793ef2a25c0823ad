# Resize the pool with: kubectl scale deployment muster-agent --replicas 8
apiVersion: apps/v1
kind: Deployment
metadata:
  name: muster-agent
  labels: {app.kubernetes.io/name: muster, app.kubernetes.io/component: agent}
spec:
  # With no replicas here, there is one at first, and applying this file again keeps the size.
  selector:
    matchLabels: {app.kubernetes.io/name: muster, app.kubernetes.io/component: agent}
  strategy:
    # A new pod needs an old one's GPUs.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 25%}
  template:
    metadata:
      labels: {app.kubernetes.io/name: muster, app.kubernetes.io/component: agent}
    spec:
      # On SIGTERM the agent gives its ranks notice. This must be the longest --grace of any job
      # and 10 s more; the pod goes as soon as its ranks have.
      terminationGracePeriodSeconds: 300
      automountServiceAccountToken: false
      # A Service's variables could be taken for muster's settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 29300
        fsGroup: 29300
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: agent
          image: muster
          args: [agent]
          env:
            - {name: MUSTER_COORDINATOR, value: "muster-coordinator:29300"}
            - {name: MUSTER_PROBE_LISTEN, value: "0.0.0.0:29381"}
            - {name: MUSTER_TRANSFER_LISTEN, value: "0.0.0.0:29301"}
            - {name: MUSTER_STATE_DIR, value: /var/lib/muster/agent}
            - {name: MUSTER_TOKEN_FILE, value: /etc/muster/token}
            - name: MUSTER_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: MUSTER_ADVERTISE_ADDR
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            # With no CPU limit, the agent would count all of the node's.
            - name: MUSTER_SLOTS
              valueFrom: {resourceFieldRef: {resource: requests.cpu}}
          ports:
            - {name: probe, containerPort: 29381}
            - {name: transfer, containerPort: 29301}
          # Finding the GPUs can take a while.
          startupProbe:
            httpGet: {path: /healthz, port: probe}
            periodSeconds: 2
            failureThreshold: 150
          # Ready means joined. A rollout waits for that; nothing is restarted for want of it.
          readinessProbe:
            httpGet: {path: /readyz, port: probe}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: probe}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 8, memory: 32Gi}
            limits: {nvidia.com/gpu: 1}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          # Add the volume that holds scripts, data and checkpoints. Every agent must see it.
          volumeMounts:
            - {name: state, mountPath: /var/lib/muster}
            - {name: token, mountPath: /etc/muster, readOnly: true}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: state
          emptyDir: {}
        - name: token
          secret: {secretName: muster-token, defaultMode: 288}  # 0440
        # NCCL and data loaders need more than a container's 64 MiB.
        - name: shm
          emptyDir: {medium: Memory}
