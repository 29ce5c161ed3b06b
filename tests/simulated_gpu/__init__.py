"""A simulated GPU, on which whole jobs take their CUDA branches and compute real values.

Every tensor is really on the CPU, and a tag on its storage says where a GPU run would have it.
Code outside torch sees "cuda". torch itself sees the CPU, so DDP, FSDP, the fused optimizers and
GradScaler run unchanged, and gloo stands in for NCCL.

It finds tensors on the wrong device, host tensors in NCCL collectives, CUDA after a fork, and host
syncs inside a training step. It cannot see races between streams, NCCL's own failures, memory use,
the limits of CUDA kernels, CUDA's autocast lists, torch.compile, or Python inside a backward pass.

Tests use `support.SimulatedGpu`.
"""
