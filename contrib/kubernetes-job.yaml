# Tests NIXL between two pods. This Job has not been run on Kubernetes.
#
# Create the secret first:
#     kubectl create secret generic ucxdiag --from-literal=token="$(openssl rand -hex 16)"
# Give the pods the server's own RDMA resources, namespaces and UCX_* variables, or the result
# will not be the server's.
apiVersion: v1
kind: Service
metadata: {name: ucxdiag}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {job-name: ucxdiag}
---
apiVersion: batch/v1
kind: Job
metadata: {name: ucxdiag}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  template:
    spec:
      subdomain: ucxdiag
      restartPolicy: Never
      containers:
      - name: ucxdiag
        image: IMAGE  # the server's, with ucxdiag added
        command: [sh, -c, 'RANK=$JOB_COMPLETION_INDEX exec ucxdiag matrix --preset quick']
        env:
        - {name: WORLD_SIZE, value: "2"}
        - {name: MASTER_ADDR, value: ucxdiag-0.ucxdiag}
        - {name: MASTER_PORT, value: "29500"}
        - {name: UCXDIAG_JOIN_SECONDS, value: "600"}
        - name: UCXDIAG_TOKEN
          valueFrom: {secretKeyRef: {name: ucxdiag, key: token}}
        resources:
          limits: {nvidia.com/gpu: 1}
