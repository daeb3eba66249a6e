# Prometheus alert rules for the planner and its nodes.
groups:
  - name: entail
    rules:
      - alert: EntailDataLost
        expr: entail_planner_margin < 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Collection {{ $labels.collection }} has lost more than its code allows. Bring back missing cartridges, and see 'entail status'."
      - alert: EntailMarginReduced
        expr: entail_planner_stripes_short > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Stripes of {{ $labels.collection }} have lost a member, and have not been repaired. See 'entail status'."
      - alert: EntailNoPlanner
        expr: absent(entail_planner_sessions)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No planner is leading, or its metrics cannot be read."
      - alert: EntailNodeDown
        expr: entail_planner_node_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Node {{ $labels.node }} does not answer the planner."
      - alert: EntailNodeCutOff
        expr: entail_planner_silence_seconds > 120
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A node has not heard from any planner."
      - alert: EntailKeyCopyBehind
        expr: entail_planner_key_copies_behind > 0
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: "A copy of the key file is missing, damaged or stale. See 'entail key status'."
      - alert: EntailRedactionPending
        expr: entail_planner_orders_pending > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Some holder of keys has not confirmed a redaction. See 'entail redactions'."
      - alert: EntailCatalogueLags
        expr: entail_planner_lagging > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "The catalogue is older than the cartridges. Run 'entail catch-up'."
      - alert: EntailRecordsNotOnTape
        expr: entail_planner_not_on_tape_records > 0
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: "Tags, policies or orders have not reached tape. Run 'entail flush' to see why."
      - alert: EntailCartridgeMissing
        expr: entail_planner_missing_cartridges > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "A cartridge is neither in a library nor vaulted. See 'entail status'."
      - alert: EntailPickList
        expr: entail_planner_pick_list_cartridges > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A recall is waiting for vaulted cartridges. 'entail status' lists them."
      - alert: EntailFewBlankCartridges
        expr: entail_planner_blank_cartridges < 6
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Fewer than 6 blank cartridges are left."
      - alert: EntailScrubOverdue
        expr: time() - entail_planner_oldest_check_timestamp_seconds > 365 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "A cartridge has gone a year unchecked. Run 'entail scrub'."
      - alert: EntailDriveOutOfService
        expr: entail_drive_in_service == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Drive {{ $labels.drive }} is drained, fenced or absent. See 'entail drive status'."
      - alert: EntailTapeAlert
        expr: entail_tape_alerts_total > (entail_tape_alerts_total offset 1h or 0 * entail_tape_alerts_total)
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Drive {{ $labels.drive }} has raised the TapeAlert {{ $labels.flag }}."
      - alert: EntailDriveNotStreaming
        expr: rate(entail_drive_backhitches_total[15m]) * 60 > 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Drive {{ $labels.drive }} stops and backs up more than once a minute. Run 'entail doctor'."
      - alert: EntailStageFull
        expr: entail_stage_used_bytes / entail_stage_size_bytes > 0.95
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: "A node's stage has been full for hours."
