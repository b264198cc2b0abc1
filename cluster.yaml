# An autoscaling Ray cluster on AWS, with corert built from this checkout. See docs/clusters.md.
#
#   pip install boto3
#   git archive --format=tar.gz -o /tmp/corert.tar.gz HEAD
#   ray up cluster.yaml
#
# First set the region, and make the two instance profiles with cluster-roles.yaml.
# The head needs iam:PassRole for the workers' role, and both need your bucket.

cluster_name: corert
auth_mode: token
max_workers: 16
upscaling_speed: 4.0
idle_timeout_minutes: 3

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

# Every node runs the same Python and the same Ray.
docker:
  image: rayproject/ray:2.61.0-py311-cpu
  container_name: ray

head_node_type: head
available_node_types:
  head:
    # The head only coordinates, so that workers cannot starve it.
    resources: { CPU: 0 }
    node_config:
      InstanceType: m7i.xlarge
      IamInstanceProfile: { Name: corert-head }
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: { VolumeSize: 150 }
  scorer:
    min_workers: 0
    max_workers: 16
    resources: { CPU: 16 }
    node_config:
      InstanceType: c7a.4xlarge
      # A lost node costs only the parts that it had open.
      InstanceMarketOptions: { MarketType: spot }
      IamInstanceProfile: { Name: corert-worker }
      BlockDeviceMappings: *disk

# corert travels as source, so it need not be on any package index.
file_mounts:
  /tmp/corert/corert.tar.gz: /tmp/corert.tar.gz

setup_commands:
  - command -v g++ || (sudo apt-get update && sudo apt-get install -y g++)
  - pip install /tmp/corert/corert.tar.gz

# The head's autoscaler starts the workers with it.
head_setup_commands:
  - pip install boto3

# `ray up` runs these on machines that belong to this cluster alone.
head_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --head --port=6379 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
