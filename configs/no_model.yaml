# An overlay: the same memory and Q-network, with no imagination and no planning.
imagination:
  share: 0
planner:
  kind: none
