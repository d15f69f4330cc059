apiVersion: apps/v1
kind: Deployment
metadata:
  name: pointmix
spec:
  # No `replicas`: the autoscaler sets that.
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # they would add variables named POINTMIX_*
      terminationGracePeriodSeconds: 45  # longer than POINTMIX_DRAIN_SECONDS
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: pointmix
      containers:
        - name: pointmix
          image: pointmix:cpu
          args: [serve]
          env:
            - {name: POINTMIX_LISTEN, value: "0.0.0.0:50051"}
            - {name: POINTMIX_HEALTH_PORT, value: "50052"}
            - {name: POINTMIX_METRICS_PORT, value: "9090"}
            - {name: POINTMIX_TLS_CERT, value: /etc/pointmix/tls/tls.crt}
            - {name: POINTMIX_TLS_KEY, value: /etc/pointmix/tls/tls.key}
            - {name: POINTMIX_TOKEN_FILE, value: /etc/pointmix/token/token}
            - {name: POINTMIX_CACHE_MB, value: "1024"}
            - {name: POINTMIX_DRAIN_SECONDS, value: "30"}
            - {name: POINTMIX_LOG_FORMAT, value: json}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: health, containerPort: 50052}
            - {name: metrics, containerPort: 9090}
          # The kubelet's gRPC probes cannot use TLS, so they have a port that serves only health.
          startupProbe:
            grpc: {port: 50052}
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 120  # for compiling kernels, building plans and --warm
          readinessProbe:
            grpc: {port: 50052}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            grpc: {port: 50052, service: liveness}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: "2", memory: 4Gi}
            # Thread pools are sized by the CPU limit, or without one by the node's core count.
            limits: {cpu: "2", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: tls, mountPath: /etc/pointmix/tls, readOnly: true}
            - {name: token, mountPath: /etc/pointmix/token, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: tls
          secret: {secretName: pointmix-tls, defaultMode: 288}  # 0440
        - name: token
          secret: {secretName: pointmix-token, defaultMode: 288}
        - name: scratch
          emptyDir: {sizeLimit: 4Gi}
