# Headless: the name resolves to every ready replica, and clients balance their calls over them.
# A cluster IP would pin each client to one replica, because gRPC reuses its connection.
apiVersion: v1
kind: Service
metadata:
  name: pointmix
spec:
  clusterIP: None
  ports:
    - name: grpc
      port: 50051
      targetPort: grpc
      appProtocol: grpc
