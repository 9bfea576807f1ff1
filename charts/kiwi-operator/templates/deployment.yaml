apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "kiwi-operator.metadata" . | nindent 2 }}
spec:
  replicas: {{ include "kiwi-operator.replicas" . }}
  # Two releases never overlap. Stores serve while there is no operator.
  strategy:
    type: Recreate
  selector:
    matchLabels:
      {{- include "kiwi-operator.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "kiwi-operator.labelsWith" (list . .Values.podLabels) | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- include "kiwi-operator.fields" . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: kiwi-operator
      securityContext:
        runAsNonRoot: true
        {{- if not .Values.platformAssignsUser }}
        runAsUser: 10001
        runAsGroup: 10001
        {{- end }}
        seccompProfile:
          type: RuntimeDefault
      {{- range $field := list "imagePullSecrets" "priorityClassName" "affinity" "tolerations" "topologySpreadConstraints" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- /* The image has one platform. A label that the user selects by is left to them. */}}
      {{- $selector := deepCopy (.Values.nodeSelector | default dict) }}
      {{- $required := dig "nodeAffinity" "requiredDuringSchedulingIgnoredDuringExecution" dict (.Values.affinity | default dict) }}
      {{- $chosen := toJson (list $selector $required) }}
      {{- range $label, $value := dict "kubernetes.io/os" "linux" "kubernetes.io/arch" "amd64" }}
      {{- if not (regexMatch (printf "\"(beta[.])?%s\"" $label) $chosen) }}
      {{- $_ := set $selector $label $value }}
      {{- end }}
      {{- end }}
      {{- with $selector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      containers:
        - name: operator
          image: {{ include "kiwi-operator.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy | quote }}
          command:
            - kiwi-operator
            - run
            - {{ printf "--sidecar-image=%s" (include "kiwi-operator.image" .) | quote }}
            - --health-url=http://0.0.0.0:8080/healthz
            - --metrics-url=http://0.0.0.0:8081/metrics
            - {{ printf "--lease=%s/kiwi-operator" .Release.Namespace | quote }}
            {{- range .Values.watchNamespaces }}
            - {{ printf "--namespace=%s" . | quote }}
            {{- end }}
            {{- if .Values.rollSidecars }}
            - --roll-sidecars
            {{- end }}
            {{- if .Values.platformAssignsUser }}
            - --platform-assigns-user
            {{- end }}
          ports:
            - name: health
              containerPort: 8080
            - name: metrics
              containerPort: 8081
          startupProbe:
            httpGet:
              path: /healthz
              port: health
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet:
              path: /healthz
              port: health
            periodSeconds: 20
            timeoutSeconds: 10
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            readOnlyRootFilesystem: true
