name: cartpole
num_envs: 16
max_episode_steps: 500
