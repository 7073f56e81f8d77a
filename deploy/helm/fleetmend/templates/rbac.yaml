{{- $rbac := .Values.rbac }}
{{- if $rbac.create }}

{{- if $rbac.read }}
{{ include "fleetmend.grant" (list . "read" "") }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
{{- end }}

{{- if $rbac.drain }}
{{ include "fleetmend.grant" (list . "drain" "") }}
rules:
  # A node under repair is watched, to be cordoned at once if it registers afresh.
  - {apiGroups: [""], resources: [nodes], verbs: [patch, watch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  # On nodes, and on pods whose emptyDir volumes were saved.
  - {apiGroups: [""], resources: [events], verbs: [create]}
{{- end }}

{{- if $rbac.conditions }}
{{ include "fleetmend.grant" (list . "conditions" "") }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [watch]}
{{- end }}
{{- if $rbac.nvsentinel }}
{{ include "fleetmend.grant" (list . "nvsentinel" "") }}
rules:
  - {apiGroups: [nvsentinel.dgxc.nvidia.com], resources: [externalremediationrequests], verbs: [get, list, watch]}
  - {apiGroups: [nvsentinel.dgxc.nvidia.com], resources: [externalremediationrequests/status], verbs: [patch]}
{{- end }}
{{- if $rbac.jobs.enabled }}
{{ include "fleetmend.grant" (list . "jobs" $rbac.jobs.namespace) }}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, get, delete]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  # How far a copy has got.
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  # For `fleetmend doctor`, which reads its Pod Security level. In a Role, this is the one namespace.
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
{{- end }}

{{- if $rbac.ascend.read }}
{{ include "fleetmend.grant" (list . "ascend-read" "cluster-system") }}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
{{ include "fleetmend.grant" (list . "ascend-read" "mindx-dl") }}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [list]}
{{- end }}

{{- if $rbac.ascend.exec }}
{{ include "fleetmend.grant" (list . "ascend-exec" "mindx-dl") }}
rules:
  # A websocket starts with a GET, for which newer servers want both verbs.
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
{{- end }}

{{- if $rbac.ascend.isolate }}
{{ include "fleetmend.grant" (list . "ascend-isolate" "cluster-system") }}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [create, patch]}
{{- end }}

{{- end }}
