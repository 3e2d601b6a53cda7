# An overlay: the same memory and Q-network, with no imagination, planning or trials.
q:
  trial_every: 0
imagination:
  share: 0
planner:
  kind: none
