---
apiVersion: driver.tenstorrent.com/v1alpha1
kind: TenstorrentDriverPolicy
metadata:
  name: fleet
spec:
  version: 2.8.0
  nodeAffinity: {}  # every host with a Tenstorrent device
  upgradePolicy:
    maxParallel: 2
---
apiVersion: firmware.tenstorrent.com/v1alpha1
kind: TenstorrentFirmwarePolicy
metadata:
  name: fleet
spec:
  version: 19.8.0
  nodeAffinity: {}
  upgradePolicy:
    maxParallel: 2
