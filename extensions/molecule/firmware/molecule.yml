---
scenario:
  name: firmware
