---
scenario:
  name: rollout
