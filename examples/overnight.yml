---
# A rollout to leave alone. docs/tasks/overnight.md explains each rule; all of them work for firmware too.
apiVersion: driver.tenstorrent.com/v1alpha1
kind: TenstorrentDriverPolicy
metadata:
  name: fleet
spec:
  version: 2.8.0
  nodeAffinity: {}
  upgradePolicy:
    maxParallel: 10%
    maxUnavailable: 15%
    perDomain: {topologyKey: topology.kubernetes.io/zone, maxParallel: 2}
    canary: {nodes: 2, soakSeconds: 1800}
    windows:
      - {days: [Fri, Sat], start: "21:00", end: "05:00", timeZone: Europe/Berlin}
    healthGates:
      - name: storage
        stableSeconds: 120
        object: {apiVersion: ceph.rook.io/v1, kind: CephCluster, namespace: rook-ceph, name: rook-ceph}
        expression: status.ceph.health == 'HEALTH_OK'
      - name: no-pages
        prometheus:
          url: http://prometheus.monitoring:9090
          query: absent(ALERTS{severity="critical", alertstate="firing"})
          # secretRef: {name: prometheus-reader}  # for https, a token and an authority
    drain:
      waitForCompletion: {podSelector: app=training, timeoutSeconds: 3600}
