# RBAC cannot say "its own node", so this does. A proof is worth no more than its writer.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: unwedge
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [unwedge.dev], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [nodereports, repairs/status]}
  variables:
    - name: node
      expression: "request.resource.resource == 'repairs' ? object.spec.node : object.metadata.name"
    - name: isAgentPod
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:unwedge-agent'
  validations:
    - message: only a node's own agent may write its report and its results
      expression: >-
        request.userInfo.username == 'unwedge-agent:' + variables.node || (variables.isAgentPod &&
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [variables.node])
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: unwedge
spec:
  policyName: unwedge
  validationActions: [Deny]
---
# For the users of `why`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: unwedge-reader
rules:
  - {apiGroups: [unwedge.dev], resources: [nodereports], verbs: [get, list]}
