#!/bin/sh
# Rolls a driver and firmware over a lab, twice. Usage: demo.sh FOLDER
set -eu
lab=${1:?give a folder for the lab}
examples=$(dirname "$0")

step() { printf '\n== %s\n' "$*"; }
rollout() {
    ttfleet rollout -f "$examples/fleet.yml" --log "$lab/rollout.log" -- -e '{"ttfleet_services": ["tt-workload"]}'
}

step "Starting a lab: four Kubernetes nodes with devices, one without, and two hosts outside the cluster"
ttfleet lab down "$lab" >/dev/null 2>&1 || true
ttfleet lab up "$lab" --nodes 4 --plain-nodes 1 --bare-hosts 2 >/dev/null
trap 'ttfleet lab down "$lab" >/dev/null' EXIT
trap 'exit 130' INT TERM
. "$lab/env"

# Workloads that hold the devices, under a disruption budget.
kubectl apply -f "$examples/workload.yml" >/dev/null
kubectl rollout status deployment/inference --timeout 120s >/dev/null
for host in bare-0001 bare-0002; do on-host "$host" systemctl start tt-workload; done

step "ttfleet inventory"
ttfleet inventory

step "ttfleet rollout -f examples/fleet.yml"
rollout

step "The same again, which changes nothing"
rollout

step "To try your own policy or a fault, see docs/tutorial.md"
