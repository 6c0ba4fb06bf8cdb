#!/bin/sh
# Rolls a driver and firmware over a lab, twice. Usage: demo.sh FOLDER
set -eu
lab=${1:?give a folder for the lab}
examples=$(dirname "$0")
export ANSIBLE_DISPLAY_SKIPPED_HOSTS=false ANSIBLE_DISPLAY_OK_HOSTS=false

step() { printf '\n== %s\n' "$*"; }
rollout() {
    ansible-playbook ttfleet.tenstorrent.rollout -e "policy='$examples/fleet.yml'" -e '{"ttfleet_services": ["tt-workload"]}'
}

step "A lab: four nodes with devices, one without, and two hosts outside the cluster"
ttfleet lab down "$lab" 2>/dev/null || true
ttfleet lab up "$lab" --nodes 4 --plain-nodes 1 --bare-hosts 2
trap 'ttfleet lab down "$lab"' EXIT
trap 'exit 130' INT TERM
. "$lab/env"

step "Workloads that hold the devices, under a disruption budget"
kubectl apply -f "$examples/workload.yml"
kubectl rollout status deployment/inference --timeout 120s
for host in bare-0001 bare-0002; do on-host "$host" systemctl start tt-workload; done

step "The rollout"
rollout
kubectl get nodes -L driver.tenstorrent.com/kmd-version -L firmware.tenstorrent.com/fw-version

step "The same again, which changes nothing"
rollout

step "To try your own policy or a fault, see docs/lab.md"
