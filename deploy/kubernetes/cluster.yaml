# A Dask cluster for the Dask operator. Replace DISTCAT_IMAGE: see docs/deploy.md.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: distcat
  namespace: distcat
spec:
  worker:
    replicas: 8
    spec:
      automountServiceAccountToken: false
      containers:
        - name: worker
          image: DISTCAT_IMAGE
          # The operator sets DASK_WORKER_NAME and the scheduler's address.
          args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "1", --memory-limit, 4GiB, --no-dashboard]
          envFrom:
            - secretRef: {name: distcat-storage}
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext: {runAsNonRoot: true, allowPrivilegeEscalation: false}
  scheduler:
    spec:
      automountServiceAccountToken: false
      containers:
        - name: scheduler
          image: DISTCAT_IMAGE
          args: [dask, scheduler, --port, "8786", --dashboard-address, ":8787"]
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          readinessProbe:
            httpGet: {port: http-dashboard, path: /health}
            periodSeconds: 5
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 4Gi}
          securityContext: {runAsNonRoot: true, allowPrivilegeEscalation: false}
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: distcat
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, protocol: TCP, port: 8786, targetPort: tcp-comm}
        - {name: http-dashboard, protocol: TCP, port: 8787, targetPort: http-dashboard}
