"""The Q-learner, the world models and the policy. Nothing here knows the simulator."""
