{{- $values := .Values.prometheusRule }}
{{- if $values.enabled }}
{{- $controllers := include "reconciler.controllers" . | fromJsonArray }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "reconciler.metadata" (list . "") | nindent 2 }}
    {{- with $values.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  groups:
    # Each rule keeps the `cluster` label, and merges the replicas of kube-state-metrics.
    - name: talos-reconciler
      rules:
        {{- $sweeps := or .Values.sweep.enabled (include "reconciler.pingSchedule" .) }}
        {{- with and $sweeps (include "reconciler.statusLease" .) }}
        {{- $minutes := int $values.sweepOverdueMinutes }}
        - alert: TalosReconcilerSweepOverdue
          expr: |-
            time() - max by (cluster, lease) (kube_lease_renew_time{lease="{{ . }}"}) > {{ $minutes }} * 60
            or absent_over_time(kube_lease_renew_time{lease="{{ . }}"}[{{ $minutes }}m])
          # The first sweep of a new installation needs a moment.
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: No sweep of talos-reconciler has worked for {{ $minutes }} minutes.
            description: New Nodes may stay tainted. Run `talos-reconciler doctor`.
        {{- end }}
        {{- if has "cloud-node" $controllers }}
        {{- $minutes := int $values.nodeUninitializedMinutes }}
        - alert: TalosReconcilerNodeUninitialized
          expr: max by (cluster, node) (kube_node_spec_taint{key="node.cloudprovider.kubernetes.io/uninitialized"})
          for: {{ $minutes }}m
          labels:
            severity: warning
          annotations:
            summary: A Node has been uninitialized for {{ $minutes }} minutes, and takes no pods.
            description: See the Events of `kubectl describe node {{ "{{ $labels.node }}" }}`.
        {{- end }}
        {{- with and $sweeps (include "reconciler.statusLease" .) }}
        # kube-state-metrics exports a Lease's holder, and not the counts in its annotation.
        - alert: TalosReconcilerNodeFailing
          expr: max by (cluster, lease) (kube_lease_owner{lease="{{ . }}", lease_holder=~".*failed.*"})
          for: {{ int $values.nodeFailingMinutes }}m
          labels:
            severity: warning
          annotations:
            summary: Every sweep for {{ int $values.nodeFailingMinutes }} minutes has failed on a Node or a request.
            description: Run `talos-reconciler reconcile --all --dry-run`, which names them.
        {{- end }}
        {{- with and $sweeps (has "cloud-node" $controllers) (include "reconciler.statusLease" .) }}
        - alert: TalosReconcilerTaintDrift
          expr: max by (cluster, lease) (kube_lease_owner{lease="{{ . }}", lease_holder=~".*taint-drift.*"})
          for: {{ int $values.taintDriftMinutes }}m
          labels:
            severity: warning
          annotations:
            summary: The taints of a Node have differed from the rules' for {{ int $values.taintDriftMinutes }} minutes.
            description: Run `talos-reconciler doctor`, which names the Nodes.
        {{- end }}
        {{- if has "node-csr-approval" $controllers }}
        {{- $minutes := int $values.certificatePendingMinutes }}
        - alert: TalosReconcilerCertificatePending
          expr: |-
            time() - max by (cluster, certificatesigningrequest) (
              kube_certificatesigningrequest_created{signer_name="kubernetes.io/kubelet-serving"}
            ) > {{ $minutes }} * 60
            unless on (cluster, certificatesigningrequest) kube_certificatesigningrequest_condition > 0
          labels:
            severity: warning
          annotations:
            summary: A kubelet has waited {{ $minutes }} minutes for its serving certificate.
            description: See the Events of `kubectl describe csr {{ "{{ $labels.certificatesigningrequest }}" }}`.
        {{- end }}
{{- end }}
