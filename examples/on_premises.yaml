# A Ray cluster for shiftune on your own machines, each with SSH, rsync and Python 3.11 or later.
# It passes Ray's schema, and has not been launched. From the checkout:
#   ray up examples/on_premises.yaml
#   ray attach examples/on_premises.yaml -p 8265 -p 5000     # tunnels to Ray's dashboard and to MLflow
#
# `ray up` stops any Ray that runs on these machines. Searches and MLflow's store stay in the head's home folder.
cluster_name: shiftune
auth_mode: token

provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]

auth:
  ssh_user: YOUR_USER
  ssh_private_key: ~/.ssh/YOUR_KEY # without a passphrase. `ray up` copies it to the head, which starts the workers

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
    export MLFLOW_TRACKING_URI=http://127.0.0.1:5000
    export MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI= MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false
    export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled
    export PATH=$HOME/shiftune-venv/bin:$PATH
    END
  - grep -q shiftune.env ~/.bashrc || sed -i '1i . ~/shiftune.env' ~/.bashrc
  - python3 -m venv ~/shiftune-venv
  - ~/shiftune-venv/bin/pip install --constraint ~/checkout/constraints.txt "$HOME/checkout[cluster]"
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - >-
    . ~/shiftune.env;
    nohup mlflow server --host 127.0.0.1 --workers 1 --backend-store-uri "sqlite:///$HOME/mlflow.db"
    --serve-artifacts --artifacts-destination "$HOME/mlflow-artifacts" >> ~/mlflow.log 2>&1 &
    sleep 1
  - . ~/shiftune.env; ray stop
  # The newer autoscaler counts the head as one of the workers, and so would leave a machine out.
  - >-
    . ~/shiftune.env; ulimit -n 65536; export RAY_enable_autoscaler_v2=0;
    ray start --head --port=6379 --num-cpus=0 --num-gpus=0 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - . ~/shiftune.env; ray stop
  - . ~/shiftune.env; ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
