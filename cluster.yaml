# A Ray cluster for shiftune on AWS: a head that runs no trials, and spot GPU workers that scale from zero.
# It passes Ray's schema. No cloud launch has been tried. docs/clusters.md has the steps.
#
# Set YOUR_BUCKET below to an S3 bucket in this region, or the head does not start. Searches and MLflow's store
# are kept there, so they outlive `ray down`, and the next `ray up` has them. One folder serves one cluster.
#
# Set ImageId below to your region's Ubuntu 24.04 with NVIDIA's driver. The head's role cannot look it up:
#   aws ssm get-parameter --region us-east-1 --query Parameter.Value --name \
#     /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
#
# Only SSH is open. From the checkout:
#   ray up cluster.yaml
#   ray attach cluster.yaml -p 8265 -p 5000     # tunnels to Ray's dashboard and to MLflow
cluster_name: shiftune
max_workers: 8
upscaling_speed: 8
idle_timeout_minutes: 5
auth_mode: token # `ray up` copies ~/.ray/auth_token to the nodes

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # so that no trial runs here
    node_config:
      InstanceType: m6i.xlarge
      ImageId: &image YOUR_AMI
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 4, GPU: 1} # a search reads these, to know what it can ask for before any worker exists
    node_config:
      InstanceType: g5.xlarge
      ImageId: *image
      BlockDeviceMappings: *disk
      InstanceMarketOptions: {MarketType: spot}
      # Ray gives only the head a role that reaches S3. Without one here, checkpoints go through the head.
      # To pass a role on, the head's own needs iam:PassRole.
      # IamInstanceProfile: {Name: ray-autoscaler-v1}

# shiftune is on no package index, so it is installed from this checkout.
file_mounts:
  ~/checkout/models: ./models
  ~/checkout/tuner: ./tuner
  ~/checkout/pyproject.toml: ./pyproject.toml
  ~/checkout/constraints.txt: ./constraints.txt
  ~/checkout/README.md: ./README.md
rsync_exclude: ["**/__pycache__"]

setup_commands:
  - |
    cat > ~/shiftune.env <<'END'
    export RECORDS=s3://YOUR_BUCKET/shiftune
    export MLFLOW_BACKEND_STORE_URI=sqlite:///$HOME/mlflow.db MLFLOW_ARTIFACTS_DESTINATION=$RECORDS/mlflow
    export SHIFTUNE_STUDY=sqlite:///$HOME/studies.db SHIFTUNE_STORAGE=$RECORDS/searches
    export MLFLOW_TRACKING_URI=http://127.0.0.1:5000
    export MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI= MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false
    export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled
    export PATH=$HOME/venv/bin:$PATH
    END
    cat > ~/litestream.yml <<'END'
    dbs:
      - {path: $HOME/mlflow.db, replica: {url: $RECORDS/mlflow.db}}
      - {path: $HOME/studies.db, replica: {url: $RECORDS/studies.db}}
    END
  - grep -q shiftune.env ~/.bashrc || sed -i '1i . ~/shiftune.env' ~/.bashrc
  - sudo apt-get update -q && sudo apt-get install -qy python3.12-venv
  - python3.12 -m venv ~/venv
  - ~/venv/bin/pip install --constraint ~/checkout/constraints.txt "$HOME/checkout[cluster]"
head_setup_commands:
  # Litestream copies each change of the two SQLite files to the bucket, within about a second.
  - >-
    curl -fsSLo /tmp/litestream.deb
    https://github.com/benbjohnson/litestream/releases/download/v0.5.10/litestream-0.5.10-linux-x86_64.deb
    && sudo dpkg -i /tmp/litestream.deb
worker_setup_commands: []

head_start_ray_commands:
  # Only the driver, on this node, talks to MLflow. The server passes artifacts on to their store.
  - >-
    . ~/shiftune.env;
    for name in mlflow studies; do
    litestream restore -config ~/litestream.yml -if-db-not-exists -if-replica-exists ~/$name.db || exit 1; done;
    nohup flock -n ~/litestream.lock litestream replicate -config ~/litestream.yml >> ~/litestream.log 2>&1 &
    sleep 1
  - >-
    . ~/shiftune.env;
    nohup mlflow server --host 127.0.0.1 --workers 1 --backend-store-uri "$MLFLOW_BACKEND_STORE_URI"
    --serve-artifacts --artifacts-destination "$MLFLOW_ARTIFACTS_DESTINATION" >> ~/mlflow.log 2>&1 &
    sleep 1
  - . ~/shiftune.env; ray stop
  - >-
    . ~/shiftune.env; ulimit -n 65536;
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - . ~/shiftune.env; ray stop
  - . ~/shiftune.env; ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
