# GPU workers for the cluster of cluster.yaml, whose own workers decode for them. Replace DISTCAT_IMAGE.
apiVersion: kubernetes.dask.org/v1
kind: DaskWorkerGroup
metadata:
  name: distcat-gpu
  namespace: distcat
spec:
  cluster: distcat
  worker:
    replicas: 1
    spec:
      automountServiceAccountToken: false
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: worker
          image: DISTCAT_IMAGE
          args:
            [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "1", --memory-limit, 8GiB, --resources, GPU=1, --no-dashboard]
          envFrom:
            - secretRef: {name: distcat-storage}
          resources:
            requests: {cpu: "2", memory: 8Gi}
            limits: {memory: 8Gi, nvidia.com/gpu: "1"}
          securityContext: {runAsNonRoot: true, allowPrivilegeEscalation: false}
