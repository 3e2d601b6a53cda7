# The paper's baseline: its agent with no world model.
include: paper
model:
  kind: none
imagination:
  share: 0
