{{- $agent := .Values.agent }}
{{- $resources := deepCopy $agent.resources }}
{{- if .Values.rdma.enabled }}
{{- $resources = merge $resources (dict "limits" (dict .Values.rdma.resource .Values.rdma.count)) }}
{{- end }}

{{- /* Dropping the field would shrink the pool to one, so once it is set it follows the live size. */}}
{{- $replicas := $agent.replicas }}
{{- $live := lookup "apps/v1" "Deployment" .Release.Namespace (print (include "muster.name" .) "-agent") }}
{{- if and (kindIs "invalid" $replicas) (dig "metadata" "annotations" "muster/has-replicas" "" $live) }}
{{- $replicas = $live.spec.replicas }}
{{- end }}
{{- $hasReplicas := not (kindIs "invalid" $replicas) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "muster.metadata" (list . "agent") | nindent 2 }}
  {{- if $hasReplicas }}
  annotations: {muster/has-replicas: "true"}
  {{- end }}
spec:
  {{- if $hasReplicas }}
  replicas: {{ int $replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "muster.selector" (list . "agent") | nindent 6 }}
  strategy:
    # A new pod needs an old one's GPUs.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 25%}
  template:
    metadata:
      labels:
        {{- include "muster.selector" (list . "agent") | nindent 8 }}
        {{- include "muster.more" $agent.podLabels | nindent 8 }}
      {{- with $agent.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      {{- include "muster.pod" (list . $agent) | nindent 6 }}
      terminationGracePeriodSeconds: {{ int $agent.terminationGracePeriodSeconds }}
      automountServiceAccountToken: false
      containers:
        - name: agent
          image: {{ include "muster.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - agent
            {{- range $key, $value := $agent.labels }}
            - {{ printf "--label=%s=%s" $key $value | quote }}
            {{- end }}
            {{- include "muster.more" $agent.extraArgs | nindent 12 }}
          env:
            - {name: MUSTER_COORDINATOR, value: {{ include "muster.coordinators" . | quote }}}
            - {name: MUSTER_PROBE_LISTEN, value: "0.0.0.0:29381"}
            - {name: MUSTER_TRANSFER_LISTEN, value: "0.0.0.0:29301"}
            - {name: MUSTER_STATE_DIR, value: /var/lib/muster/agent}
            - {name: MUSTER_TOKEN_FILE, value: /etc/muster/token}
            # The scaler knows an agent's pod by this.
            - name: MUSTER_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: MUSTER_ADVERTISE_ADDR
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            # With no CPU limit, the agent would count all of the node's.
            - name: MUSTER_SLOTS
              valueFrom: {resourceFieldRef: {resource: requests.cpu}}
            {{- include "muster.more" $agent.env | nindent 12 }}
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
          resources: {{ toJson $resources }}
          securityContext:
            allowPrivilegeEscalation: false
            {{- if and .Values.rdma.enabled .Values.rdma.ipcLock }}
            runAsNonRoot: false
            runAsUser: 0
            capabilities: {drop: [ALL], add: [IPC_LOCK]}
            {{- else }}
            capabilities: {drop: [ALL]}
            {{- end }}
          volumeMounts:
            - {name: state, mountPath: /var/lib/muster}
            - {name: token, mountPath: /etc/muster, readOnly: true}
            - {name: shm, mountPath: /dev/shm}
            {{- include "muster.more" $agent.volumeMounts | nindent 12 }}
      volumes:
        - name: state
          emptyDir: {}
        {{- include "muster.tokenVolume" . | nindent 8 }}
        # NCCL and data loaders need more than a container's 64 MiB.
        - name: shm
          emptyDir: {medium: Memory}
        {{- include "muster.more" $agent.volumes | nindent 8 }}
