# No traffic to or from a sandbox that was not granted the network.
# It is the cluster's network plug-in that enforces this, and some do not.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: remote-runtime-deny-all
spec:
  podSelector:
    matchLabels:
      remote-runtime/network: denied
  policyTypes: [Ingress, Egress]
