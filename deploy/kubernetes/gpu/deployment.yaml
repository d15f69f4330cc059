apiVersion: apps/v1
kind: Deployment
metadata:
  name: pointmix
spec:
  # Stop an old pod before starting a new one, so that an update does not wait for a spare GPU.
  strategy:
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: pointmix
          image: pointmix:gpu
          env:
            - {name: POINTMIX_DEVICE, value: cuda}  # so that a broken driver is an error
          resources:
            requests: {cpu: "4", memory: 8Gi, nvidia.com/gpu: "1"}
            limits: {cpu: "4", memory: 8Gi, nvidia.com/gpu: "1"}
