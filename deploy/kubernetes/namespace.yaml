apiVersion: v1
kind: Namespace
metadata:
  name: distcat
---
# Whoever reaches a Dask scheduler can run code on its workers. Admit this namespace and the operator only.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: distcat
  namespace: distcat
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: dask-operator
