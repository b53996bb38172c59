# The store that the replicas of kubernetes.yaml share. It keeps nothing on disk.
# password=$(openssl rand -hex 24)
# kubectl create secret generic callwright-store --from-literal=password=$password \
#     --from-literal=url=valkey://:$password@callwright-store:6379
# kubectl apply -f deploy/kubernetes.valkey.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: callwright-store
spec:
  replicas: 1
  strategy: { type: Recreate } # two at once would each hold half of the entries
  selector:
    matchLabels: { app: callwright-store }
  template:
    metadata:
      labels: { app: callwright-store }
    spec:
      containers:
        - name: valkey
          image: valkey/valkey:9.1.0
          command: [valkey-server]
          args:
            - --requirepass
            - $(PASSWORD)
            - --save
            - ""
            # callwright bounds the entries' age, and leaves their size to the server.
            - --maxmemory
            - 384mb
            - --maxmemory-policy
            - allkeys-lru
          env:
            - name: PASSWORD
              valueFrom:
                secretKeyRef: { name: callwright-store, key: password }
          ports:
            - { name: valkey, containerPort: 6379 }
          readinessProbe:
            tcpSocket: { port: valkey }
          resources:
            requests: { cpu: 100m, memory: 512Mi }
            limits: { memory: 512Mi }
          securityContext:
            runAsUser: 10001
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
---
apiVersion: v1
kind: Service
metadata:
  name: callwright-store
spec:
  selector: { app: callwright-store }
  ports:
    - { name: valkey, port: 6379, targetPort: valkey }
