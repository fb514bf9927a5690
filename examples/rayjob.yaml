# One search on Kubernetes, with KubeRay 1.5.1 or later, which tokens need. It has not been applied to a cluster.
#
# The pods go when the job ends, so MLflow, the study and the storage are all outside them. You provide:
#   - an image, from this repository's Dockerfile. It has CUDA 13, so the nodes need NVIDIA's driver 580 or later
#   - a secret `shiftune` with PGPASSWORD, and any MLFLOW_TRACKING_* and AWS_* credentials. Only the head gets it
# Delete the job and apply it again to continue the search.
apiVersion: v1
kind: ConfigMap
metadata:
  name: shiftune-spec
data:
  spec.yaml: |
    name: new-camera
    data:
      source: s3://BUCKET/old-camera
      target: s3://BUCKET/new-camera
    search:
      trials: 60
      concurrency: 8          # the driver cannot see maxReplicas
    resources:
      gpus_per_trial: 1       # nor what a worker will have
    storage: s3://BUCKET/searches
    study: postgresql://shiftune@postgres/studies
    tracking:
      uri: http://mlflow:5000 # start the server with --allowed-hosts mlflow:5000
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: new-camera
spec:
  entrypoint: exec shiftune search /spec/spec.yaml
  runtimeEnvYAML: |
    env_vars:
      RAY_JOB_STOP_WAIT_TIME_S: "90"
  shutdownAfterJobFinishes: true
  backoffLimit: 2 # a new cluster continues the search if the head is lost
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          containers:
            - name: head
              image: &image YOUR_REGISTRY/shiftune:0.1.0
              env: &quiet
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                - {name: RAY_USAGE_STATS_REPORT_URL, value: disabled}
              envFrom:
                - secretRef: {name: shiftune}
              resources:
                limits: {cpu: "4", memory: 16Gi}
              volumeMounts:
                - {name: spec, mountPath: /spec}
          volumes:
            - name: spec
              configMap: {name: shiftune-spec}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                env: *quiet
                resources:
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
