"""Storage for experience: the replay, rollouts, and the records that they hold."""
