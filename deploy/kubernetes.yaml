# kubectl create secret generic callwright --from-literal=api-key=YOUR_KEY
# kubectl apply -f deploy/kubernetes.yaml
# For more than one replica, set up kubernetes.valkey.yaml first.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: callwright
spec:
  replicas: 1
  selector:
    matchLabels: { app: callwright }
  template:
    metadata:
      labels: { app: callwright }
      annotations: { kubectl.kubernetes.io/default-container: callwright }
    spec:
      enableServiceLinks: false # their CALLWRIGHT_* variables would be taken for settings
      terminationGracePeriodSeconds: 45
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.35.0
          args:
            - ibm-granite/granite-4.0-350m
            - --host=127.0.0.1 # only the sidecar can reach it
            - --port=8000
            - --enable-tokenizer-info-endpoint
            - --enable-prompt-tokens-details
          startupProbe:
            exec: &vllm-health
              command:
                - python3
                - -c
                - import urllib.request as u; u.urlopen("http://127.0.0.1:8000/health")
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            exec: *vllm-health
            periodSeconds: 30
            timeoutSeconds: 10
          lifecycle:
            preStop: # outlives the sidecar's running turns
              exec: { command: [sleep, "37"] }
          resources:
            requests: { cpu: "2", memory: 8Gi }
            limits: { memory: 16Gi, nvidia.com/gpu: "1" }
          volumeMounts:
            - { name: shm, mountPath: /dev/shm }

        - name: callwright
          image: callwright:0.1.0 # build deploy/Dockerfile, and push it where the cluster can pull
          args: [serve, --backend=http://127.0.0.1:8000, --log-format=json]
          env:
            - name: CALLWRIGHT_API_KEY
              valueFrom:
                secretKeyRef: { name: callwright, key: api-key }
            - name: CALLWRIGHT_STORE # without this secret, each pod has a store of its own
              valueFrom:
                secretKeyRef: { name: callwright-store, key: url, optional: true }
          ports:
            - { name: http, containerPort: 8484 }
          livenessProbe:
            httpGet: { path: /health, port: http }
            initialDelaySeconds: 5
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /ready, port: http }
            timeoutSeconds: 6
          lifecycle:
            preStop: # until the Service has stopped sending new requests
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: 250m, memory: 192Mi }
            # For one worker, with the default max_bytes_in_flight and store_bytes.
            limits: { cpu: "1", memory: 512Mi }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: shm, emptyDir: { medium: Memory } }
        - { name: tmp, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: callwright
spec:
  selector: { app: callwright }
  sessionAffinity: ClientIP # a conversation's prefix cache is in one pod
  ports:
    - { name: http, port: 8484, targetPort: http }
