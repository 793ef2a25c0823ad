{{- $coordinator := .Values.coordinator }}
{{- $etcd := .Values.etcd }}
{{- $selector := include "muster.selector" (list . "coordinator") }}
apiVersion: v1
kind: Service
metadata: {{- include "muster.metadata" (list . "coordinator") | nindent 2 }}
spec:
  selector: {{- $selector | nindent 4 }}
  ports:
    - {name: muster, port: 29300, targetPort: muster}
    - {name: http, port: 29380, targetPort: http}
---
# Gives each coordinator a name.
apiVersion: v1
kind: Service
metadata: {{- include "muster.metadata" (list . "coordinators") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- $selector | nindent 4 }}
  ports:
    - {name: muster, port: 29300, targetPort: muster}
{{- if gt (int $coordinator.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "muster.metadata" (list . "coordinator") | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- $selector | nindent 6 }}
{{- end }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "muster.metadata" (list . "coordinator") | nindent 2 }}
spec:
  replicas: {{ int $coordinator.replicas }}
  serviceName: {{ include "muster.name" . }}-coordinators
  # One whose node is gone must not keep the others from starting.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $selector | nindent 8 }}
        {{- include "muster.more" $coordinator.podLabels | nindent 8 }}
      {{- with $coordinator.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      {{- include "muster.pod" (list . $coordinator) | nindent 6 }}
      {{- if not $coordinator.affinity }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- $selector | nindent 20 }}
      {{- end }}
      automountServiceAccountToken: false
      containers:
        - name: coordinator
          image: {{ include "muster.coordinatorImage" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - coordinator
            {{- include "muster.more" $coordinator.extraArgs | nindent 12 }}
          env:
            - {name: MUSTER_LISTEN, value: "0.0.0.0:29300"}
            - {name: MUSTER_HTTP, value: "0.0.0.0:29380"}
            - {name: MUSTER_STATE_DIR, value: /var/lib/muster/coordinator}
            - {name: MUSTER_TOKEN_FILE, value: /etc/muster/token}
            - {name: MUSTER_IDLE_TIMEOUT, value: {{ .Values.autoscaling.idleTimeout | quote }}}
            # For commands that are run here by kubectl exec. A standby sends them to the leader.
            - {name: MUSTER_COORDINATOR, value: "127.0.0.1:29300"}
            {{- if $etcd.urls }}
            - {name: MUSTER_ETCD, value: {{ join "," $etcd.urls | quote }}}
            - {name: MUSTER_POOL, value: {{ $etcd.pool | default (print .Release.Namespace "." .Release.Name) | quote }}}
            - name: MUSTER_ADVERTISE_ADDR
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            {{- if $etcd.tlsSecret }}
            - {name: MUSTER_ETCD_CACERT, value: /etc/muster-etcd/ca.crt}
            - {name: MUSTER_ETCD_CERT, value: /etc/muster-etcd/tls.crt}
            - {name: MUSTER_ETCD_KEY, value: /etc/muster-etcd/tls.key}
            {{- end }}
            {{- end }}
            {{- include "muster.more" $coordinator.env | nindent 12 }}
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
          resources: {{ toJson $coordinator.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/muster}
            - {name: token, mountPath: /etc/muster, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if $etcd.tlsSecret }}
            - {name: etcd, mountPath: /etc/muster-etcd, readOnly: true}
            {{- end }}
            {{- include "muster.more" $coordinator.volumeMounts | nindent 12 }}
      volumes:
        {{- include "muster.tokenVolume" . | nindent 8 }}
        - name: tmp
          emptyDir: {}
        {{- with $etcd.tlsSecret }}
        - name: etcd
          secret: {secretName: {{ quote . }}, defaultMode: 288}
        {{- end }}
        {{- include "muster.more" $coordinator.volumes | nindent 8 }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $coordinator.storage.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote $coordinator.storage.size }}}
