# The volume that the pods of cluster/rayjob.yaml share, and a pod for accessing its files.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: jetray
spec:
  accessModes: [ReadWriteMany]  # add storageClassName if the default class lacks this mode
  resources:
    requests: {storage: 300Gi}
---
apiVersion: v1
kind: Pod
metadata:
  name: jetray-shell
spec:
  containers:
    - name: shell
      image: registry.example.org/jetray:0.1.0  # the same image as in cluster/rayjob.yaml
      command: [sleep, infinity]
      resources:
        limits: {cpu: "1", memory: 4Gi}
      volumeMounts:
        - {name: work, mountPath: /work}
  volumes:
    - name: work
      persistentVolumeClaim: {claimName: jetray}
  securityContext:
    runAsNonRoot: true
    runAsUser: 1000
    fsGroup: 1000
    fsGroupChangePolicy: OnRootMismatch
  terminationGracePeriodSeconds: 1
