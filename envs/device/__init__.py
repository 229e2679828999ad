"""What envs and learners both need of a machine: its cores and memory, CUDA streams, and a trace of operators."""
