#!/bin/bash
# Runs in the guest once it has booted. The host saves the machine while this waits for a line, and
# every run resumes there, with that line as its shell command.
set -euo pipefail

systemctl is-system-running --wait
python3 -m pytest --version # for the page cache, which is saved too
sync

exec 3<>/dev/virtio-ports/host
echo ready >&3
# The port reads as empty until the host has connected.
until read -r command <&3; do
	sleep 0.05
done

# A port can be opened only once, so without the pipe /dev/stdout would be busy.
set +e
{
	bash -c "$command"
	printf '\0guest-exit %d\n' $?
} </dev/null 2>&1 3>&- | cat >&3
