{{- if .Values.scaler.enabled }}
{{- $name := include "muster.name" . }}
{{- $metadata := include "muster.metadata" (list . "scaler") | nindent 2 }}
{{- $selector := include "muster.selector" (list . "scaler") }}
{{- $script := .Files.Get "files/scaler.py" }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- $metadata }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- $metadata }}
rules:
  # A Role cannot be kept to pods by their labels.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, patch{{ if .Values.autoscaling.enabled }}, delete{{ end }}]
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [{{ $name }}-agent]
    verbs: [get]
  {{- if .Values.autoscaling.enabled }}
  - apiGroups: [apps]
    resources: [deployments/scale]
    resourceNames: [{{ $name }}-agent]
    verbs: [patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-scaler}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-scaler, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- $metadata }}
data:
  scaler.py: | {{- $script | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- $metadata }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- $selector | nindent 8 }}
      annotations: {checksum/script: {{ sha256sum $script | quote }}}
    spec:
      {{- include "muster.pod" (list . (omit .Values.coordinator "affinity")) | nindent 6 }}
      serviceAccountName: {{ $name }}-scaler
      containers:
        - name: scaler
          image: {{ include "muster.coordinatorImage" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [python3, /etc/muster-scaler/scaler.py]
          args:
            - --deployment={{ $name }}-agent
            - --period={{ int .Values.scaler.periodSeconds }}
            {{- if .Values.autoscaling.enabled }}
            - --least={{ int .Values.autoscaling.minReplicas }}
            - --most={{ int .Values.autoscaling.maxReplicas }}
            {{- range $key, $value := .Values.agent.labels }}
            - {{ printf "--label=%s=%s" $key $value | quote }}
            {{- end }}
            {{- end }}
          env:
            - {name: MUSTER_COORDINATOR, value: {{ include "muster.coordinators" . | quote }}}
            - {name: MUSTER_TOKEN_FILE, value: /etc/muster/token}
          resources: {{ toJson .Values.scaler.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: token, mountPath: /etc/muster, readOnly: true}
            - {name: script, mountPath: /etc/muster-scaler, readOnly: true}
      volumes:
        {{- include "muster.tokenVolume" . | nindent 8 }}
        - name: script
          configMap: {name: {{ $name }}-scaler}
{{- end }}
