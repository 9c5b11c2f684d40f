# A Ray cluster for Poet; docs/operations.md says which secret it needs. Replace `image` with your registry's name for it.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: poet
spec:
  rayVersion: 2.61.0
  authOptions:
    mode: token  # KubeRay makes the token, and gives it to every pod
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams:
      num-cpus: "0"  # the head only drives: it holds the workspace, and runs `dvc repro` or the flows
    template:
      spec:
        securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
        containers:
          - name: ray
            image: poet:latest
            envFrom: [{secretRef: {name: poet-s3}}, {secretRef: {name: poet-tracking}}]
            resources:
              requests: {cpu: "4", memory: 16Gi}
              limits: {memory: 16Gi}
            volumeMounts: [{name: workspace, mountPath: /workspace}]
        volumes:
          - name: workspace
            persistentVolumeClaim: {claimName: poet-workspace}
  workerGroupSpecs:
    - groupName: cpu
      replicas: 2
      rayStartParams: {}
      template:
        spec:
          securityContext: {runAsNonRoot: true, runAsUser: 1000}
          containers:
            - name: ray
              image: poet:latest
              envFrom: [{secretRef: {name: poet-s3}}]
              resources:
                limits: {cpu: "8", memory: 32Gi}
    - groupName: gpu
      replicas: 0  # with any, extraction and training run on these
      rayStartParams: {}
      template:
        spec:
          securityContext: {runAsNonRoot: true, runAsUser: 1000}
          containers:
            - name: ray
              image: poet:latest
              envFrom: [{secretRef: {name: poet-s3}}]
              resources:
                limits: {cpu: "8", memory: 64Gi, nvidia.com/gpu: "1"}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: poet-workspace
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 200Gi}
