# An InferenceService's storageUri must hold a repository, with a model of the service's name.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: puretrt
spec:
  annotations:
    prometheus.kserve.io/path: /metrics
    prometheus.kserve.io/port: "8080"
  protocolVersions: [v2, grpc-v2]
  supportedModelFormats:
    - { name: onnx, version: "1" }
    - { name: tensorrt }
  containers:
    - name: kserve-container
      image: puretrt-server # Replace with where you pushed it.
      args: [--models=/mnt/models, "--http=0.0.0.0:8080", "--grpc=0.0.0.0:9000"]
      resources:
        requests: { cpu: "4", memory: 8Gi }
        limits: { cpu: "4", memory: 8Gi, nvidia.com/gpu: "1" }
      livenessProbe:
        httpGet: { path: /v2/health/live, port: 8080 }
      readinessProbe:
        httpGet: { path: /v2/health/ready, port: 8080 }
      securityContext:
        allowPrivilegeEscalation: false
        runAsNonRoot: true
        capabilities: { drop: [ALL] }
