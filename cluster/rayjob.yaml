# A study on KubeRay 1.6 or later. Apply cluster/volume.yaml first; see docs/kubernetes.md.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: jetray
spec:
  entrypoint: python jobs/train_all.py
  backoffLimit: 2  # if the job fails or the head is lost, resume the study on a new cluster
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}  # KubeRay generates the token, and gives it to every pod
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 300

    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # so that Ray schedules no work on the driver's pod
      template:
        metadata:
          annotations:
            cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
        spec:
          containers:
            - name: ray
              # ---- Set the image, and choose the study. ----
              image: &image registry.example.org/jetray:0.1.0
              env:
                - {name: JETRAY_CONFIG, value: full}
                - {name: JETRAY_DATA, value: /work/data/JetClass}
                - {name: JETRAY_OUT, value: "/work/runs/$(JETRAY_CONFIG)"}
              resources:
                limits: {cpu: "4", memory: 24Gi}
              volumeMounts: &mounts
                - {name: work, mountPath: /work}
          volumes: &volumes
            - name: work
              persistentVolumeClaim: {claimName: jetray}
          securityContext: &user
            runAsNonRoot: true
            runAsUser: 1000
            fsGroup: 1000
            fsGroupChangePolicy: OnRootMismatch

    # Ray reads each group's CPUs and GPUs from its limits.
    workerGroupSpecs:
      - groupName: cpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        template:
          spec:
            containers:
              - name: ray
                image: *image
                resources:
                  limits: {cpu: "8", memory: 24Gi}
                volumeMounts: *mounts
            volumes: *volumes
            securityContext: *user

      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        template:
          spec:
            containers:
              - name: ray
                image: *image
                resources:
                  limits: {cpu: "4", memory: 24Gi, nvidia.com/gpu: "1"}
                volumeMounts: *mounts
            volumes: *volumes
            securityContext: *user
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
