# Needs a claim "models" that holds the repository, and a secret "puretrt" with the key "token".
apiVersion: apps/v1
kind: Deployment
metadata:
  name: puretrt
spec:
  selector:
    matchLabels: { app: puretrt }
  template:
    metadata:
      labels: { app: puretrt }
    spec:
      terminationGracePeriodSeconds: 45 # The drain's delay and timeout, and time to free the models.
      containers:
        - name: server
          image: puretrt-server # Replace with where you pushed it.
          args: [--models=/models, "--http=0.0.0.0:8000", "--grpc=0.0.0.0:8001", --drain-delay=5s]
          env:
            - name: PURETRT_SERVER_TOKEN
              valueFrom:
                secretKeyRef: { name: puretrt, key: token }
          ports:
            - { name: http, containerPort: 8000 }
            - { name: grpc, containerPort: 8001 }
          resources:
            requests: { cpu: "4", memory: 8Gi }
            limits: { memory: 8Gi, nvidia.com/gpu: "1" }
          # The server is live while it builds, so it needs no startup probe.
          livenessProbe:
            httpGet: { path: /v2/health/live, port: http }
            periodSeconds: 5
          readinessProbe:
            httpGet: { path: /v2/health/ready, port: http }
            periodSeconds: 2
          securityContext:
            allowPrivilegeEscalation: false
            runAsNonRoot: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: models, mountPath: /models, readOnly: true }
            - { name: cache, mountPath: /cache }
      volumes:
        - name: models
          persistentVolumeClaim: { claimName: models, readOnly: true }
        - name: cache # A shared volume here spares each new pod the builds.
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: puretrt
spec:
  selector: { app: puretrt }
  ports:
    - { name: http, port: 8000, targetPort: http }
    - { name: grpc, port: 8001, targetPort: grpc, appProtocol: kubernetes.io/h2c }
---
# Needs Prometheus to scrape /metrics with the token, and an adapter that sums the metric by pod.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: puretrt
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: puretrt }
  minReplicas: 1
  maxReplicas: 8
  metrics:
    - type: Pods
      pods:
        metric: { name: puretrt_queued_requests }
        target: { type: AverageValue, averageValue: "32" }
  behavior:
    scaleDown: { stabilizationWindowSeconds: 600 }
