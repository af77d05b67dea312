# Prepares a corpus in 64 pods that share only a volume. The pod that finishes last publishes the dataset.
# A pod that is evicted or killed is started again, and goes on from its finished shards.
apiVersion: batch/v1
kind: Job
metadata:
  name: prepare
spec:
  completionMode: Indexed
  completions: 64 # The same number stands after the slash below.
  parallelism: 64
  backoffLimitPerIndex: 3
  template:
    spec:
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: prepare
          image: silo-prep:0.1.0
          args: [text, "/data/crawl/*.jsonl.gz", --out, /data/prepared, --slice, "$(JOB_COMPLETION_INDEX)/64"]
          resources:
            limits: {memory: 1Gi, cpu: "4"}
          securityContext:
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: training-data} # It must be ReadWriteMany, and able to lock files.
