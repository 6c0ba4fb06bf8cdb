---
# Each set of hosts that are cabled together is drained, upgraded and returned as one, so its job is disturbed once.
apiVersion: driver.tenstorrent.com/v1alpha1
kind: TenstorrentDriverPolicy
metadata:
  name: fleet
spec:
  version: 2.8.0
  nodeAffinity: {}
  upgradePolicy:
    groupBy: tenstorrent.com/fabric.group
---
apiVersion: firmware.tenstorrent.com/v1alpha1
kind: TenstorrentFirmwarePolicy
metadata:
  name: fleet
spec:
  version: 19.8.0
  nodeAffinity: {}
  upgradePolicy:
    groupBy: tenstorrent.com/fabric.group
