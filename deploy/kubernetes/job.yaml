# The driver. Replace DISTCAT_IMAGE and DISTCAT_BUCKET: see docs/deploy.md.
apiVersion: batch/v1
kind: Job
metadata:
  name: distcat
  namespace: distcat
spec:
  backoffLimit: 6  # The same command resumes, so another try loses no finished work.
  podFailurePolicy:
    rules:
      - action: FailJob  # Status 2 is a wrong call or setting, and 3 is `distcat cancel`. Neither is tried again.
        onExitCodes: {containerName: driver, operator: In, values: [2, 3]}
      - action: Ignore  # An eviction or a preemption uses up no try.
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      containers:
        - name: driver
          image: DISTCAT_IMAGE
          args:
            - distcat
            - run
            - s3://DISTCAT_BUCKET/photos
            - -o
            - s3://DISTCAT_BUCKET/run
            - --scheduler
            - tcp://distcat-scheduler:8786
          envFrom:
            - secretRef: {name: distcat-storage}
          resources:
            requests: {cpu: "1", memory: 8Gi}
            limits: {memory: 8Gi}
          securityContext: {runAsNonRoot: true, allowPrivilegeEscalation: false}
