# A whole copy of the model on each GPU: the fastest way, while the model fits.
#
#     accelerate launch --config_file recipes/launch/ddp.yaml --num_processes 4 adapt/train.py RECIPE
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 2
rdzv_backend: static
mixed_precision: 'no'  # adapt chooses by the hardware
