---
scenario:
  name: kmd
