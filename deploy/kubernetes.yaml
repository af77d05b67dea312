# Prepares in an init container, then trains. The output is on a volume that outlives the pod,
# so after an eviction or a kill the same job goes on from its finished shards.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  template:
    spec:
      restartPolicy: OnFailure
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
      initContainers:
        - name: prepare
          image: silo-prep:0.1.0
          args: [text, /data/train.jsonl.gz, --out, /data/prepared, --max-length, "512"]
          resources:
            limits: {memory: 512Mi, cpu: "2"}
          securityContext:
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: data, mountPath: /data}
      containers:
        - name: train
          image: your-training-image
          env:
            - {name: SILO_DATA, value: /data/prepared}
          volumeMounts:
            - {name: data, mountPath: /data, readOnly: true}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: training-data}
