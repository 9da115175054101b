#!/usr/bin/env bash
# Prepare where there is a network, then queue the training. Submit it again, and it resumes.
#
#     adapt run recipes/kannada.yaml --until embeddings
#     sbatch recipes/launch/slurm.sh recipes/kannada.yaml
#
# Submit from the checkout, with its environment active, on a file system that all nodes share.
#
#SBATCH --job-name=adapt
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=24:00:00
# Five minutes before the limit, SIGTERM makes the run save and stop.
#SBATCH --signal=TERM@300
set -euo pipefail

# Or the launcher kills its ranks 30 seconds into their save.
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=280

leader=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)

# SLURM_NODEID differs by node, so it is expanded there.
srun bash -c 'exec accelerate launch --machine_rank "$SLURM_NODEID" "$@"' launch \
    --config_file "${LAUNCH_CONFIG:-recipes/launch/ddp.yaml}" \
    --num_machines "$SLURM_NNODES" \
    --num_processes $((SLURM_NNODES * SLURM_GPUS_ON_NODE)) \
    --main_process_ip "$leader" \
    --main_process_port $((20000 + SLURM_JOB_ID % 10000)) \
    adapt/train.py "$@"
