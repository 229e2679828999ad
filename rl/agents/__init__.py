"""What an agent is, and one file for each method. DQN, Rainbow and BTR are three configs of `QAgent`."""
