apiVersion: v1
kind: Service
metadata:
  name: muster-coordinator
  labels: {app.kubernetes.io/name: muster, app.kubernetes.io/component: coordinator}
spec:
  selector: {app.kubernetes.io/name: muster, app.kubernetes.io/component: coordinator}
  ports:
    - {name: muster, port: 29300, targetPort: muster}
    - {name: http, port: 29380, targetPort: http}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: muster-coordinator
  labels: {app.kubernetes.io/name: muster, app.kubernetes.io/component: coordinator}
spec:
  # There is only ever one. Jobs run on while it restarts.
  replicas: 1
  serviceName: muster-coordinator
  selector:
    matchLabels: {app.kubernetes.io/name: muster, app.kubernetes.io/component: coordinator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: muster, app.kubernetes.io/component: coordinator}
    spec:
      automountServiceAccountToken: false
      # A Service's variables could be taken for muster's settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 29300
        fsGroup: 29300
        # Otherwise every start would open the journal's mode to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: coordinator
          image: muster
          args: [coordinator]
          env:
            - {name: MUSTER_LISTEN, value: "0.0.0.0:29300"}
            - {name: MUSTER_HTTP, value: "0.0.0.0:29380"}
            - {name: MUSTER_STATE_DIR, value: /var/lib/muster/coordinator}
            - {name: MUSTER_TOKEN_FILE, value: /etc/muster/token}
            # For commands that are run here by kubectl exec.
            - {name: MUSTER_COORDINATOR, value: "127.0.0.1:29300"}
          ports:
            - {name: muster, containerPort: 29300}
            - {name: http, containerPort: 29380}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 500m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/muster}
            - {name: token, mountPath: /etc/muster, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: token
          secret: {secretName: muster-token, defaultMode: 288}  # 0440
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
