apiVersion: apps/v1
kind: Deployment
metadata:
  name: kiwi-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "kiwi-operator.labels" . | nindent 4 }}
spec:
  # One at a time. Stores keep serving, and reshards go on, while there is none.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      {{- include "kiwi-operator.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "kiwi-operator.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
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
      {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "affinity" "tolerations" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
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
            {{- if .Values.platformAssignsUser }}
            - --platform-assigns-user
            {{- end }}
          ports:
            - name: health
              containerPort: 8080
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
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            readOnlyRootFilesystem: true
