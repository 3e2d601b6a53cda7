# An overlay: the same memory and Q-network, with no imagination or planning.
imagination:
  share: 0
planner:
  kind: none
