{{- /* What the schema could not refuse in plain words. */ -}}
{{- $hasStandbys := gt (int .Values.coordinator.replicas) 1 }}
{{- if and $hasStandbys (not .Values.etcd.urls) }}
{{- fail "standbys need an etcd; set etcd.urls, or coordinator.replicas=1" }}
{{- end }}

{{- /* New pods start before the old one restarts, and would begin with no jobs. */ -}}
{{- $name := print (include "muster.name" .) "-coordinator" }}
{{- $live := lookup "apps/v1" "StatefulSet" .Release.Namespace $name }}
{{- if and $hasStandbys $live (not (contains "MUSTER_ETCD" (toJson $live.spec.template.spec))) }}
{{- fail "the journal must move into etcd before standbys start; upgrade with etcd.urls, coordinator.replicas=1 and --wait, and then add them" }}
{{- end }}

{{- with .Values.autoscaling }}
{{- if and .enabled (not $.Values.scaler.enabled) }}
{{- fail "autoscaling needs the scaler; set scaler.enabled=true" }}
{{- end }}
{{- if and .enabled (not (kindIs "invalid" $.Values.agent.replicas)) }}
{{- fail "autoscaling sets the number of agents; set agent.replicas=null, and use autoscaling.minReplicas" }}
{{- end }}
{{- if gt (int .minReplicas) (int .maxReplicas) }}
{{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas; raise that" }}
{{- end }}
{{- end }}
