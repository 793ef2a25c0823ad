{{/* Short enough for a StatefulSet's pods. */}}
{{- define "muster.name" -}}
{{- $name := contains "muster" .Release.Name | ternary .Release.Name (print .Release.Name "-muster") -}}
{{- if gt (len $name) 40 -}}
{{- $name = print (trunc 31 $name) "-" (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{/* These two take a list of the root and a component. */}}
{{- define "muster.selector" -}}
app.kubernetes.io/name: muster
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{/* Not for pods, which a new version of the chart would then restart. */}}
{{- define "muster.metadata" -}}
{{- $root := first . -}}
name: {{ include "muster.name" $root }}-{{ last . }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "muster.selector" . | nindent 2 }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
  helm.sh/chart: muster-{{ $root.Chart.Version | replace "+" "_" }}
{{- end -}}

{{- define "muster.image" -}}
{{- required "set image.repository to an image that is built from deploy/Dockerfile" .Values.image.repository -}}
:{{ .Values.image.tag | default .Chart.AppVersion | toJson | trimAll "\"" }}
{{- end -}}

{{- define "muster.coordinatorImage" -}}
{{- .Values.coordinator.image | default (include "muster.image" .) -}}
{{- end -}}

{{- define "muster.tokenSecret" -}}
{{- .Values.token.existingSecret | default (print (include "muster.name" .) "-token") -}}
{{- end -}}

{{- define "muster.tokenVolume" -}}
- name: token
  secret: {secretName: {{ include "muster.tokenSecret" . | quote }}, defaultMode: 288}  # 0440
{{- end -}}

{{/* With standbys each is named, since a Service may send a caller to one that has died. */}}
{{- define "muster.coordinators" -}}
{{- $name := print (include "muster.name" .) "-coordinator" -}}
{{- if eq (int .Values.coordinator.replicas) 1 -}}
{{ $name }}:29300
{{- else -}}
{{- range $i := until (int .Values.coordinator.replicas) -}}
{{ if $i }},{{ end }}{{ $name }}-{{ $i }}.{{ $name }}s:29300
{{- end -}}
{{- end -}}
{{- end -}}

{{/* What all pods have. It takes a list of the root and the values that place the pod. */}}
{{- define "muster.pod" -}}
# A Service's variables could be taken for muster's settings.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 29300
  fsGroup: 29300
  # Otherwise every start would open the journal's mode to the group, and walk all the data.
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with (first .).Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- range $key, $value := pick (last .) "nodeSelector" "tolerations" "affinity" "priorityClassName" "serviceAccountName" }}
{{- with $value }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end -}}

{{/* More entries for a list, if there are any. */}}
{{- define "muster.more" -}}
{{- with . }}{{ toYaml . }}{{ end -}}
{{- end -}}
