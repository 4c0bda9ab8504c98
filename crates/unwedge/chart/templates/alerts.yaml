{{- if .Values.runbook }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: unwedge
  namespace: {{ .Release.Namespace | quote }}
spec:
  selector: {matchLabels: {app.kubernetes.io/name: unwedge-controller}}
  podMetricsEndpoints: [{port: metrics}]
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: unwedge
  namespace: {{ .Release.Namespace | quote }}
spec:
  groups:
    - name: unwedge
      rules:
        - alert: DeletionStuck
          expr: max by (cause) (unwedge_stuck_objects) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: A deletion is stuck. `unwedge why -A` says more.
            runbook_url: {{ print .Values.runbook "#\u007b\u007b$labels.cause\u007d\u007d" | quote }}
        - alert: UnwedgeRepairsFailing
          expr: sum by (result) (increase(unwedge_repairs_total{result!="succeeded"}[30m])) > 0
          labels: {severity: warning}
          annotations:
            summary: A repair has failed or was withheld. The Events of the stuck object say why.
            runbook_url: {{ .Values.runbook | quote }}
        - alert: UnwedgeHasNoLeader
          expr: (max(unwedge_leader) or vector(0)) == 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: No controller is watching for stuck deletions.
{{- end }}
