"""One job across two hosts: network namespaces connected only by a veth pair."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from launch.api import load, run
from launch.cluster.scripts import format_arguments
from tests.launch.sweeps.support import assert_same_run, can_unshare

# The names of the hosts, under /run, stay private to this script.
TWO_HOSTS = """
set -e
mount -t tmpfs tmpfs /run
ip netns add first
ip netns add second
ip link add veth0 netns first type veth peer name veth0 netns second
ip -n first address add 192.0.2.1/24 dev veth0
ip -n second address add 192.0.2.2/24 dev veth0
for host in first second; do
    ip -n $host link set lo up
    ip -n $host link set veth0 addrgenmode none up
done
for host in first second; do
    until ip -n $host link show veth0 | grep -q 'state UP'; do sleep 0.1; done
done
hostname first
ip netns exec first "$@"
ip -n first -json -stats link show veth0 > veth0.json
"""
# A substitute for ssh, which is given -x, the host and a command.
REMOTE_SHELL = """#!/bin/sh
shift 2
exec ip netns exec second unshare --uts --ipc sh -c "hostname second; $*"
"""
NAMESPACES = ("--net", "--mount", "--uts")


@pytest.mark.skipif(
    not (shutil.which("ip") and can_unshare(*NAMESPACES)),
    reason="needs root, network namespaces and iproute2",
)
def test_a_job_across_two_hosts_equals_a_local_run(tmp_path):
    (shell := tmp_path / "remote-shell").write_text(REMOTE_SHELL)
    shell.chmod(0o755)
    launcher = [Path(sys.executable).with_name("mpirun"), "-n", "4", "-iface", "veth0"]
    launcher += ["-hosts", "192.0.2.1:2,192.0.2.2:2", "-launcher", "ssh", "-launcher-exec", shell]
    options = {"scene": "jsm1", "length": 128, "nodes": 4, "max_iterations": 10}
    arguments = list(format_arguments(options))
    program = [sys.executable, "-m", "launch", *arguments, "--out=run", "--no-report"]
    process = subprocess.run(
        ["unshare", *NAMESPACES, "sh", "-c", TWO_HOSTS, "sh", *launcher, *program],
        cwd=tmp_path,
        env=os.environ | {"MPIEXEC_TIMEOUT": "100"},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert process.returncode == 0, process.stderr
    result = load(tmp_path / "run")
    assert_same_run(result, run(**options))
    crossing = sum(row.bytes for row in result.traffic if row.source < 2 <= row.target)
    veth0 = json.loads((tmp_path / "veth0.json").read_text())[0]
    assert veth0["stats64"]["tx"]["bytes"] > crossing > 0
