# @package _global_
# A network small enough to train on a CPU.
network:
  name: small
  normalize_input: true   # Subtract the warm-up's per-pixel mean and divide by 4 deviations, or more if it grows. false: bytes to [0, 1].
  still_gain: 1.0         # Less damps what the frames of a stack share, so that moving things stand out.
  convolutions:           # For each image. null: fitted to its size.
    - {channels: 32, kernel: 6, stride: 6, padding: 0}
    - {channels: 32, kernel: 3, stride: 2, padding: 1}
  impala_channels: []     # In their place, a residual stage for each of these.
  spectral_norm: false    # In the residual convolutions, or without those in the plain ones.
  vector_units: [256]     # For vectors, such as RAM.
  hidden_units: 256
  shared_hidden: true     # One plain hidden layer. false: one in each output stream, noisy if the stream is.
  encoder: {}             # Your nn.Module in place of the input, convolutions and vector units: {_target_: module.Name}.
