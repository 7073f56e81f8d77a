{{/* Refuses at install time what would otherwise leak a secret, or fail halfway through a repair. */}}
{{- define "fleetmend.checks" -}}
{{- $config := .Values.config -}}
{{- $problems := list -}}

{{- if not ($config.temporal).address -}}
  {{- $problems = append $problems "Set config.temporal.address: pods cannot share the embedded server." -}}
{{- end -}}
{{- if and (ne ($config.mode | default "observe") "observe") (not $config.pools) -}}
  {{- $problems = append $problems (printf "Mode %s needs config.pools." $config.mode) -}}
{{- end -}}
{{- if ($config.gateway).listen -}}
  {{- $problems = append $problems "Remove config.gateway.listen: the chart sets it from listenHost and gateway.port." -}}
{{- end -}}
{{- if and (not (include "fleetmend.exposed" .)) (or ($config.gateway).tls (ne .Values.gateway.service.type "ClusterIP")) -}}
  {{- $problems = append $problems "Set config.gateway.callers: without them the gateway stays on loopback, with no Service or TLS." -}}
{{- end -}}
{{- range $place, $channel := $config.notify -}}
  {{- range $key := list "webhook" "apprise" -}}
    {{- if hasKey $channel $key -}}
      {{- $problems = append $problems (printf "config.notify.%d.%s is a secret, and would be in a ConfigMap. Write %s_file: /secrets/NAME/KEY." $place $key $key) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- /* Helm has made 8 of 010 and true of yes before we see them, and what was typed cannot be had back. */ -}}
{{- $quote := "Put %s in quotes: Helm does not keep such a value as typed, and has read %v." -}}
{{- range $place, $route := $config.routes -}}
  {{- range $label, $given := $route.match -}}
    {{- range $value := ternary $given (list $given) (kindIs "slice" $given) -}}
      {{- if not (or (kindIs "string" $value) (has (lower $label) (list "xid" "err_code"))) -}}
        {{- $problems = append $problems (printf $quote (printf "config.routes.%d.match.%s" $place $label) $value) -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- $texts := "namespace|context|user|command|name|serial|fingerprint|rack|sender|audience|service_account|priority_class|[a-z_]+_(label|feature)" -}}
{{- range regexFindAll (printf "\"(%s)\":(true|false|-?[0-9][0-9.e+]*)" $texts) (toJson (omit $config "routes" "schedules")) -1 -}}
  {{- $pair := splitList ":" . -}}
  {{- $problems = append $problems (printf $quote (printf "the value of %s" (first $pair)) (last $pair)) -}}
{{- end -}}
{{- range concat (.Values.worker.env | default list) (.Values.gateway.env | default list) -}}
  {{- if regexMatch "^(FLEETMEND|TEMPORAL)_" (toString .name) -}}
    {{- $problems = append $problems (printf "The variable %s would change the config behind these checks. Set its key under config." .name) -}}
  {{- end -}}
{{- end -}}

{{- if .Values.rbac.create -}}
  {{- $rbac := .Values.rbac -}}
  {{- if and $rbac.jobs.enabled (eq $rbac.jobs.namespace .Release.Namespace) -}}
    {{- $problems = append $problems "rbac.jobs.namespace must not be the release's: it has to admit privileged pods." -}}
  {{- end -}}
  {{- range $name, $pool := include "fleetmend.localPools" . | fromJson -}}
    {{- $modes := list ($config.mode | default "observe") ($pool.mode | default "auto" | trim | lower) -}}
    {{- $acts := not (has "observe" $modes) -}}
    {{- $lacks := list -}}
    {{- if not $rbac.read -}}
      {{- $lacks = append $lacks "rbac.read=true, since it has `kubernetes`" -}}
    {{- end -}}
    {{- if and $acts (not $rbac.drain) -}}
      {{- $lacks = append $lacks "rbac.drain=true, since its mode is not observe" -}}
    {{- end -}}
    {{- if and (has (($pool.kubernetes).watch_conditions | toString | lower) (list "true" "yes" "on" "1")) (not $rbac.conditions) -}}
      {{- $lacks = append $lacks "rbac.conditions=true, since it has kubernetes.watch_conditions" -}}
    {{- end -}}
    {{- if and ($pool.kubernetes).nvsentinel_actions (not $rbac.nvsentinel) -}}
      {{- $lacks = append $lacks "rbac.nvsentinel=true, since it has kubernetes.nvsentinel_actions" -}}
    {{- end -}}

    {{- if hasKey $pool "ascend" -}}
      {{- if not $rbac.ascend.read -}}
        {{- $lacks = append $lacks "rbac.ascend.read=true, since it has `ascend`" -}}
      {{- end -}}
      {{- if not (or $rbac.ascend.exec ($pool.ascend).shared_storage) -}}
        {{- $lacks = append $lacks "rbac.ascend.exec=true or ascend.shared_storage, to read results" -}}
      {{- end -}}
      {{- if and $acts (not $rbac.ascend.isolate) -}}
        {{- $lacks = append $lacks "rbac.ascend.isolate=true, since its mode is not observe" -}}
      {{- end -}}
    {{- else if $acts -}}
      {{- $onGoogle := not (hasKey $pool "redfish") -}}
      {{- if and $onGoogle (not $rbac.gkeLabel) (ne (($pool.kubernetes).report_via | default "auto" | trim | lower) "api") -}}
        {{- $lacks = append $lacks "rbac.gkeLabel=true on GKE, or elsewhere kubernetes.report_via: api" -}}
      {{- end -}}
      {{- $guest := $pool.guest | default (ternary "ssh" "job" (hasKey ($pool.backup | default dict) "ssh")) | trim | lower -}}
      {{- $backsUp := and $onGoogle (ne (($pool.backup).policy | default "required" | trim | lower) "skip") -}}
      {{- $saves := eq (($pool.drain).empty_dirs | default "block" | trim | lower) "save" -}}
      {{- if and (eq $guest "job") (or $backsUp $saves ($pool.validation).command) (not $rbac.jobs.enabled) -}}
        {{- $lacks = append $lacks "rbac.jobs.enabled=true or backup.ssh, to back up or validate" -}}
      {{- end -}}
    {{- end -}}

    {{- $namespace := (($pool.kubernetes).job).namespace | default $rbac.jobs.namespace -}}
    {{- if and $rbac.jobs.enabled (ne $namespace $rbac.jobs.namespace) -}}
      {{- $lacks = append $lacks (printf "rbac.jobs.namespace=%s, its kubernetes.job.namespace" $namespace) -}}
    {{- end -}}
    {{- range $lacks -}}
      {{- $problems = append $problems (printf "Pool %s needs %s." $name .) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{- if $problems -}}
  {{- fail (printf "\n%s" (join "\n" $problems)) -}}
{{- end -}}
{{- end -}}
