# For `promtool test rules`, on the chart's PrometheusRule for a release named talos-reconciler.
# Time starts at 0, and the series have the labels that kube-state-metrics gives them.
rule_files: [rules.yaml]
tests:
  - name: sweeps that stop at minute 20, seen by two replicas
    interval: 5m
    input_series:
      - series: kube_lease_renew_time{lease="talos-reconciler", namespace="kube-system", instance="a"}
        values: 0+300x4 1200+0x10
      - series: kube_lease_renew_time{lease="talos-reconciler", namespace="kube-system", instance="b"}
        values: 0+300x4 1200+0x10
      - series: kube_lease_renew_time{lease="worker-1", namespace="kube-node-lease"}
        values: 0+0x15
    alert_rule_test:
      - {eval_time: 49m, alertname: TalosReconcilerSweepOverdue}
      - eval_time: 60m
        alertname: TalosReconcilerSweepOverdue
        exp_alerts: &overdue
          - exp_labels: {lease: talos-reconciler, severity: warning}
            exp_annotations:
              summary: No sweep of talos-reconciler has worked for 30 minutes.
              description: New Nodes may stay tainted. Run `talos-reconciler doctor`.

  - name: a Lease that was never renewed
    interval: 1m
    alert_rule_test:
      - {eval_time: 4m, alertname: TalosReconcilerSweepOverdue}
      - {eval_time: 6m, alertname: TalosReconcilerSweepOverdue, exp_alerts: *overdue}

  - name: one Node that is released, one that is not, and one with another taint
    interval: 1m
    input_series:
      - series: kube_node_spec_taint{node="quick", key="node.cloudprovider.kubernetes.io/uninitialized"}
        values: 1 1 stale
      - series: kube_node_spec_taint{node="stuck", key="node.cloudprovider.kubernetes.io/uninitialized"}
        values: 1+0x15
      - series: kube_node_spec_taint{node="off", key="node.kubernetes.io/unreachable"}
        values: 1+0x15
    alert_rule_test:
      - {eval_time: 9m, alertname: TalosReconcilerNodeUninitialized}
      - eval_time: 11m
        alertname: TalosReconcilerNodeUninitialized
        exp_alerts:
          - exp_labels: {node: stuck, severity: warning}
            exp_annotations:
              summary: A Node has been uninitialized for 10 minutes, and takes no pods.
              description: See the Events of `kubectl describe node stuck`.

  - name: a request that is pending, one that is denied, and one for another signer
    interval: 1m
    input_series:
      - series: kube_certificatesigningrequest_created{certificatesigningrequest="pending", signer_name="kubernetes.io/kubelet-serving"}
        values: 0+0x35
      - series: kube_certificatesigningrequest_condition{certificatesigningrequest="pending", condition="approved"}
        values: 0+0x35
      - series: kube_certificatesigningrequest_created{certificatesigningrequest="denied", signer_name="kubernetes.io/kubelet-serving"}
        values: 0+0x35
      - series: kube_certificatesigningrequest_condition{certificatesigningrequest="denied", condition="approved"}
        values: 0+0x35
      - series: kube_certificatesigningrequest_condition{certificatesigningrequest="denied", condition="denied"}
        values: 1+0x35
      - series: kube_certificatesigningrequest_created{certificatesigningrequest="other", signer_name="example.com/other"}
        values: 0+0x35
    alert_rule_test:
      - {eval_time: 29m, alertname: TalosReconcilerCertificatePending}
      - eval_time: 31m
        alertname: TalosReconcilerCertificatePending
        exp_alerts:
          - exp_labels: {certificatesigningrequest: pending, severity: warning}
            exp_annotations:
              summary: A kubelet has waited 30 minutes for its serving certificate.
              description: See the Events of `kubectl describe csr pending`.

  - name: taints that drift from minute 10 to minute 50, and another installation's for longer
    interval: 1m
    input_series:
      - series: kube_lease_owner{lease="talos-reconciler", namespace="kube-system", lease_holder="talos-reconciler"}
        values: 1+0x9 stale _x39 1+0x10
      - series: kube_lease_owner{lease="talos-reconciler", namespace="kube-system", lease_holder="talos-reconciler/taint-drift"}
        values: _x10 1+0x39 stale
      - series: kube_lease_owner{lease="other", namespace="kube-system", lease_holder="talos-reconciler/taint-drift"}
        values: 1+0x60
    alert_rule_test:
      - {eval_time: 39m, alertname: TalosReconcilerTaintDrift}
      - eval_time: 41m
        alertname: TalosReconcilerTaintDrift
        exp_alerts:
          - exp_labels: {lease: talos-reconciler, severity: warning}
            exp_annotations:
              summary: The taints of a Node have differed from the rules' for 30 minutes.
              description: Run `talos-reconciler doctor`, which names the Nodes.
      - {eval_time: 51m, alertname: TalosReconcilerTaintDrift}

  - name: a Node that fails from minute 10 to minute 50, whether or not taints drift
    interval: 1m
    input_series:
      - series: kube_lease_owner{lease="talos-reconciler", namespace="kube-system", lease_holder="talos-reconciler/taint-drift"}
        values: 1+0x9 stale _x39 1+0x10
      - series: kube_lease_owner{lease="talos-reconciler", namespace="kube-system", lease_holder="talos-reconciler/failed,taint-drift"}
        values: _x10 1+0x19 stale
      - series: kube_lease_owner{lease="talos-reconciler", namespace="kube-system", lease_holder="talos-reconciler/failed"}
        values: _x30 1+0x19 stale
    alert_rule_test:
      - {eval_time: 39m, alertname: TalosReconcilerNodeFailing}
      - eval_time: 41m
        alertname: TalosReconcilerNodeFailing
        exp_alerts:
          - exp_labels: {lease: talos-reconciler, severity: warning}
            exp_annotations:
              summary: Every sweep for 30 minutes has failed on a Node or a request.
              description: Run `talos-reconciler reconcile --all --dry-run`, which names them.
      - {eval_time: 51m, alertname: TalosReconcilerNodeFailing}
