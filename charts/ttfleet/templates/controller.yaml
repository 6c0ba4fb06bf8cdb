{{- with include "ttfleet.context" . | fromJson }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Names.controller }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "ttfleet.labels" (list . "controller") | nindent 4 }}
spec:
  replicas: {{ int .Values.controller.replicas }}
  selector:
    matchLabels: {{- include "ttfleet.selector" (list . "controller") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "ttfleet.labels" (list . "controller") | nindent 8 }}
    spec:
      serviceAccountName: {{ .Names.controller }}
      {{- include "ttfleet.managerPod" . | nindent 6 }}
      containers:
        - name: manager
          args:
            - controller
            - --metrics-bind-address=:{{ int .Values.metrics.port }}
            - --health-probe-bind-address=:8081
            {{- if .Values.controller.leaderElection }}
            - --leader-elect
            {{- end }}
            {{- if .Values.observeOnly }}
            - --observe-only
            {{- end }}
            {{- if not .Values.agent.enabled }}
            - --agent-wait=0
            {{- end }}
            {{- range .Values.controller.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- include "ttfleet.managerContainer" . | nindent 10 }}
          ports:
            - {name: metrics, containerPort: {{ int .Values.metrics.port }}}
            - {name: probe, containerPort: 8081}
          {{- /* Generous, because under a CPU limit the probes compete with Ansible. */}}
          livenessProbe:
            httpGet: {path: /healthz, port: probe}
            periodSeconds: 20
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: probe}
            periodSeconds: 5
            timeoutSeconds: 5
{{- end }}
