apiVersion: v2
name: unwedge
description: Explains and finishes stuck deletions from inside the cluster
version: 0.1.0
appVersion: 0.1.0
# The admission policy needs the node's name in a service account's token.
kubeVersion: ">=1.30.0-0"
