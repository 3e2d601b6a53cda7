# An overlay: the same encoder and Q-network, with no imagination and no planning.
imagination:
  share: 0
planner:
  kind: none
