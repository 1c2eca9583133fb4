apiVersion: apps/v1
kind: Deployment
metadata:
  name: turnstream-api
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: turnstream, app.kubernetes.io/component: api}
  template:
    metadata:
      labels: {app.kubernetes.io/name: turnstream, app.kubernetes.io/component: api}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9090"}
    spec:
      # The preStop pause, then two seconds for ordinary requests. Viewers are released at once.
      terminationGracePeriodSeconds: 15
      automountServiceAccountToken: false
      # These would become TURNSTREAM_* variables.
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, seccompProfile: {type: RuntimeDefault}}
      initContainers:
        # Safe from many pods at once. Pods of the old version accept the newer schema, but
        # those of 0.1.0 must be gone first: see docs/deployment.md.
        - name: migrate
          image: turnstream
          command: [turnstream, migrate]
          envFrom: [{configMapRef: {name: turnstream}}, {secretRef: {name: turnstream}}]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      containers:
        - name: api
          image: turnstream
          command: [turnstream, api, --host, 0.0.0.0, --port, "8000"]
          envFrom: [{configMapRef: {name: turnstream}}, {secretRef: {name: turnstream}}]
          ports: [{name: http, containerPort: 8000}, {name: metrics, containerPort: 9090}]
          # A pod whose login or certificate check fails in Redis stops a rollout here.
          startupProbe:
            httpGet: {path: "/readyz?outages=pass", port: http}
            periodSeconds: 1
            timeoutSeconds: 4
            failureThreshold: 60
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5}
          # Not /readyz: an outage of Redis or the database would empty the Service, and without
          # them a replica still serves history, stops and open streams, or tells clients to retry.
          readinessProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 5, timeoutSeconds: 4}
          lifecycle:
            # Until the load balancer has stopped sending requests here.
            preStop: {sleep: {seconds: 5}}
          resources: {requests: {cpu: 500m, memory: 256Mi}, limits: {memory: 1Gi}}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
---
apiVersion: v1
kind: Service
metadata:
  name: turnstream
spec:
  selector: {app.kubernetes.io/name: turnstream, app.kubernetes.io/component: api}
  ports: [{name: http, port: 80, targetPort: http}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: turnstream-api
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: turnstream, app.kubernetes.io/component: api}
