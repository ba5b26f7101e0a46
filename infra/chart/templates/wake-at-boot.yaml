{{- $api := "" }}
{{- range list "admissionregistration.k8s.io/v1beta1" "admissionregistration.k8s.io/v1" }}
  {{- if $.Capabilities.APIVersions.Has (print . "/MutatingAdmissionPolicy") }}
    {{- $api = . }}
  {{- end }}
{{- end }}
{{- if and $api (include "reconciler.wakes" .) }}
{{- $policy := printf "%s-wake.%s" (include "reconciler.name" .) .Release.Namespace }}
# Labels a Node that has booted, or whose addresses have changed. That brings a wake pod, and the
# reconciler's write removes the label.
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ quote $policy }}
  labels:
    {{- include "reconciler.labels" . | nindent 4 }}
spec:
  # It must never block a kubelet. NodeRestriction lets a kubelet set a label with our prefix.
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [nodes, nodes/status]
        operations: [UPDATE]
  matchConditions:
    # Any other Node would only be skipped again, and Windows could not even start the pod.
    - name: runs-talos
      expression: object.?status.?nodeInfo.?osImage.orValue("").matches("^$|(?i)talos")
    - name: has-external-provider
      expression: object.metadata.?annotations[?"alpha.kubernetes.io/provided-node-ip"].hasValue()
    - name: booted-or-has-new-addresses
      expression: >-
        object.?status.?nodeInfo.?bootID.orValue("") != oldObject.?status.?nodeInfo.?bootID.orValue("")
        || object.metadata.annotations["alpha.kubernetes.io/provided-node-ip"]
        != oldObject.metadata.?annotations[?"alpha.kubernetes.io/provided-node-ip"].orValue("")
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          [JSONPatch{op: "add", path: "/metadata/labels/talos-reconciler~1wake", value: "requested"}]
---
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ quote $policy }}
  labels:
    {{- include "reconciler.labels" . | nindent 4 }}
spec:
  policyName: {{ quote $policy }}
{{- end }}
