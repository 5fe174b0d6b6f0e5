# A jetray cluster on AWS. Deploy infra/aws.yaml first; docs/aws.md has every step.
# From the root of the clone:  ray up cluster/aws.yaml

# ---- Set the region and the bucket, and choose the study. --------------------------------------

provider:
  region: us-east-1
  type: aws
  cache_stopped_nodes: false

head_setup_commands:
  - |
    cat > ~/jetray.env <<'END'
    bucket=your-bucket
    export JETRAY_CONFIG=full
    export JETRAY_DATA=s3://$bucket/data/JetClass
    export JETRAY_OUT=s3://$bucket/runs/$JETRAY_CONFIG
    END

# ---- The rest needs no changes. -----------------------------------------------------------------

  - |
    set -e
    region=$(python3 -c 'import json, sys; print(json.load(sys.stdin)["provider"]["region"])' \
      < ~/ray_bootstrap_config.yaml)
    cat >> ~/jetray.env <<END
    export AWS_REGION=$region AWS_DEFAULT_REGION=$region
    export MLFLOW_TRACKING_URI=http://127.0.0.1:5000
    export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled
    export PATH=$HOME/jetray/.venv/bin:\$PATH
    END
  # Set the variables in the shells of `ray attach`, `ray exec` and `ray down`.
  - grep -qs jetray.env ~/.bashrc || echo 'source ~/jetray.env' >> ~/.bashrc

cluster_synced_files: [~/jetray.env]  # copied from the head to each worker

cluster_name: jetray  # the head's IAM role permits only cluster names that begin with jetray
auth:
  ssh_user: ubuntu
auth_mode: token  # `ray up` copies ~/.ray/auth_token to the head, and the head to each worker

max_workers: 64  # the total over all node types
upscaling_speed: 64
idle_timeout_minutes: 10

# The stack's launch templates give each node its image, role and security group. Ray reads the
# workers' CPUs and GPUs from their instance types.
head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # so that Ray schedules no work on the driver's node
    node_config:
      LaunchTemplate: {LaunchTemplateName: jetray-head, Version: $Latest}
      InstanceType: m7i.2xlarge
      MetadataOptions: &imdsv2 {HttpTokens: required, HttpPutResponseHopLimit: 1}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs:
            <<: &encrypted {VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}
            VolumeSize: 400  # GiB; JetClass is downloaded here before its upload to the bucket

  cpu:
    min_workers: 0
    max_workers: 2
    node_config: &worker
      LaunchTemplate: {LaunchTemplateName: jetray-worker, Version: $Latest}
      InstanceType: m7i.4xlarge
      MetadataOptions: *imdsv2
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {<<: *encrypted, VolumeSize: 150}

  gpu:
    min_workers: 0
    max_workers: 8
    node_config:
      <<: *worker
      InstanceType: g6e.2xlarge
      InstanceMarketOptions: {MarketType: spot}

# Mount only the required paths, because Ray hashes every file of a mount, even excluded files.
file_mounts:
  ~/jetray/jetray: jetray
  ~/jetray/jobs: jobs
  ~/jetray/pyproject.toml: pyproject.toml
  ~/jetray/constraints.txt: constraints.txt
  ~/jetray/README.md: README.md
  ~/jetray/LICENSE: LICENSE
rsync_exclude: [__pycache__]

setup_commands:
  # constraints.txt also pins uv, whose version determines the Python release that it downloads.
  - |
    set -e
    cd ~/jetray
    test -x ~/.uv/bin/uv || python3 -m pip install --quiet --target ~/.uv -c constraints.txt uv
    test -x .venv/bin/python || ~/.uv/bin/uv venv --python 3.14 .venv
    ~/.uv/bin/uv pip install --python .venv --compile-bytecode -c constraints.txt -e '.[aws]'

head_start_ray_commands:
  # systemd restarts MLflow if it exits. At shutdown, systemd stops MLflow before the network, so
  # that MLflow can upload a final snapshot.
  - |
    set -e
    source ~/jetray.env
    sudo systemctl stop jetray-mlflow 2> /dev/null || true
    sudo systemd-run --unit=jetray-mlflow --collect --uid="$(id -u)" \
      --property=After=network-online.target --property=KillMode=mixed \
      --property=Restart=always --property=RestartSec=5 \
      --setenv=AWS_DEFAULT_REGION="$AWS_REGION" \
      ~/jetray/.venv/bin/jetray mlflow-server "s3://${bucket:?}/mlflow"
    curl --silent --fail --retry 60 --retry-delay 2 --retry-connrefused \
      "$MLFLOW_TRACKING_URI/health" ||
      { sudo journalctl --unit=jetray-mlflow --lines=20 --no-pager; exit 1; }
  - &stop_earlier_ray source ~/jetray.env && ray stop
  # Jobs inherit the working directory and the environment variables of `ray start`.
  - |
    set -e
    source ~/jetray.env
    cd ~/jetray
    ulimit -n hard
    ray start --head --port=6379 --dashboard-host=127.0.0.1 \
      --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - *stop_earlier_ray
  - |
    set -e
    source ~/jetray.env
    cd ~/jetray
    ulimit -n hard
    ray start --address="$RAY_HEAD_IP:6379"
