{{- if not .Values.token.existingSecret }}
{{- $live := lookup "v1" "Secret" .Release.Namespace (include "muster.tokenSecret" .) }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "muster.metadata" (list . "token") | nindent 2 }}
  annotations:
    # The journal outlives the release too, and in etcd it cannot be read without the token.
    helm.sh/resource-policy: keep
data:
  token: {{ dig "data" "token" (randAlphaNum 64 | b64enc) $live | quote }}
{{- end }}
