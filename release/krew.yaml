apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: unwedge
spec:
  shortDescription: Explain and finish stuck deletions
  description: |
    Names the root cause of a pod in Terminating, a namespace that will not go or a
    drain that hangs. Finishes what the kubelet or the runtime could not, and
    releases a pod only with proof from its node that it is dead.
  caveats: |
    Repairs need root on the node, through --via or the agent.
