# srun -N2 -n4 --mpi=pmix --environment=redis-pod.yaml sh -c './allreduce | report'
# brolga logs JOBID redis
# Each node's ranks report to its Redis, which saves to $SCRATCH/reports when the step ends.
apiVersion: v1
kind: Pod
metadata:
  name: allreduce
spec:
  containers:
    - name: ranks
      image: localhost:5000/mpi
      labels: {run.sarus.join: "true"}
      workingDir: /opt/mpi
      volumeMounts:
        - {name: socket, mountPath: /run/redis}
        - {name: scripts, mountPath: /usr/local/bin/report, subPath: report}
    - name: redis
      image: localhost:5000/redis
      # A socket, as a port would be open to the node's other users.
      command: [redis-server, --port, "0", --unixsocket, /run/redis/socket]
      args: [--dbfilename, $(SLURM_JOB_ID)-$(SLURMD_NODENAME).rdb]
      workingDir: /reports
      readinessProbe:
        exec:
          command: [redis-cli, -s, /run/redis/socket, ping]
      volumeMounts:
        - {name: socket, mountPath: /run/redis}
        - {name: reports, mountPath: /reports}
  volumes:
    - name: socket
      emptyDir: {medium: Memory}
    - name: reports
      hostPath:
        path: ${SCRATCH}/reports
        type: DirectoryOrCreate
    - name: scripts
      configMap: {name: scripts, defaultMode: 0755}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: scripts
data:
  report: |
    #!/usr/bin/python3
    """Appends each line of its input to the list "reports" in this node's Redis."""
    import socket
    import sys

    with socket.socket(socket.AF_UNIX) as redis:
        redis.connect("/run/redis/socket")
        replies = redis.makefile()
        for line in sys.stdin.read().splitlines():
            redis.sendall(f'RPUSH reports "{line}"\r\n'.encode())
            print(f"{line} (report {int(replies.readline()[1:])} on this node)")
