# Prometheus's alerting rules for Turnout. Name this file under `rule_files`.
groups:
  - name: turnout
    rules:
      - alert: TurnoutControllerDown
        # It takes the job's name from what has been scraped before.
        expr: up == 0 and on (job, instance) max_over_time(turnout_build_info[1d])
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The controller on {{ $labels.instance }} does not answer"
          description: Forwarding goes on by the last table, but no backend is checked.

      - alert: TurnoutNotServing
        expr: turnout_healthy == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} asks to be sent no traffic"
          description: It is drained, or has lost its link. `turnout status` says which.

      - alert: TurnoutServiceDown
        expr: turnout_service_up == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.service }} is down on {{ $labels.instance }}"
          description: It has fewer healthy backends than `min_up`.

      - alert: TurnoutBackendDown
        expr: turnout_backend_up == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.backend }} of {{ $labels.service }} is down"
          description: "`turnout status` has the reason, and `turnout doctor` tests its set-up."

      - alert: TurnoutBackendFlapping
        expr: changes(turnout_backend_up[30m]) > 6
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.backend }} of {{ $labels.service }} keeps going down"
          description: The log has each reason.

      - alert: TurnoutDroppingPackets
        # The reasons left out are those that any client can cause.
        expr: rate(turnout_service_drops_total{reason!~"no_flow|too_big|ttl_expired|fragment"}[5m]) > 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.service }} drops packets as {{ $labels.reason }}"
          description: "`turnout capture --drops` shows them."

      - alert: TurnoutFlowTableFilling
        expr: turnout_flow_table_entries / turnout_flow_table_capacity > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The flow table on {{ $labels.instance }} is over half full"
          description: Buckets fill unevenly, so raise `max_flows`.

      - alert: TurnoutChangesWaiting
        expr: turnout_service_waiting_slots > 0 and on (job, instance, service) rate(turnout_service_failed_records_total[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Slots of {{ $labels.service }} cannot move"
          description: The flow table has no room for their flows. Raise `max_flows`.

      - alert: TurnoutLookupFailing
        expr: turnout_service_failed_lookups > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.service }} cannot find its backends"
          description: It keeps the last answer. `turnout status` has the reason.

      - alert: TurnoutDriverLosingFrames
        expr: rate(turnout_interface_driver_errors_total[5m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.counter }} is rising on {{ $labels.instance }}"
          description: The driver loses frames after XDP has sent them. Run `turnout doctor`.

      - alert: TurnoutClusterLost
        expr: turnout_cluster_connected == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has no lease from etcd"
          description: It goes by its own checks, and its `failover` services forward nothing.

      - alert: TurnoutClusterDisagrees
        expr: turnout_cluster_tables_agree == 0 or turnout_cluster_problems > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The members of {{ $labels.cluster }} do not agree"
          description: "`turnout cluster status` says which, and why."

      - alert: TurnoutPeerNotSynced
        expr: turnout_sync_peer_up == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} shares no flows with {{ $labels.peer }}"
          description: Connections may break if they pass between the two. `turnout status` has the reason.
