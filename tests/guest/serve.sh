#!/bin/bash
# Runs JOB.sh in the background for each JOB named on the serial port, leaving the results beside it.
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
ulimit -l unlimited -n 65536
ip link set lo up
echo 0 | tee /proc/sys/net/ipv6/conf/{all,default}/accept_dad > /dev/null

port=(/dev/vport*p1)
while read -r job; do
    (
        # shellcheck source=/dev/null
        (echo $BASHPID > "$job.pid" && . "$job.sh") < /dev/null > "$job.out" 2> "$job.err"
        echo $? > "$job.status"
    ) &
done < "${port[0]}"
