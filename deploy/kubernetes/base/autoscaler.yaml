# Geometry and mixing run on the CPU with every engine, so CPU use follows the load.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: pointmix
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: pointmix
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          averageUtilization: 70
  # Scale slowly: a new replica has high CPU use until its cache is warm, and removing a replica
  # discards its cache.
  behavior:
    scaleUp:
      stabilizationWindowSeconds: 120
      policies:
        - type: Pods
          value: 2
          periodSeconds: 120
    scaleDown:
      stabilizationWindowSeconds: 900
      policies:
        - type: Pods
          value: 1
          periodSeconds: 300
