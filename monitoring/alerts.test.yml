# For 'promtool test rules'. Each alert must fire on one series, and not on a healthy one.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series: [{series: 'entail_planner_margin{collection="a"}', values: '-1x60'}]
    promql_expr_test: [{expr: 'count(ALERTS{alertname="EntailDataLost", alertstate="firing"})', eval_time: 55m, exp_samples: [{value: 1}]}]
  - interval: 1m
    input_series: [{series: 'entail_planner_margin{collection="a"}', values: '0x60'}]
    promql_expr_test: [{expr: 'count(ALERTS{alertname="EntailDataLost", alertstate="firing"})', eval_time: 55m, exp_samples: []}]
  - interval: 1m
    input_series: [{series: 'entail_planner_stripes_short{collection="a"}', values: '3x90'}]
    promql_expr_test: [{expr: 'count(ALERTS{alertname="EntailMarginReduced", alertstate="firing"})', eval_time: 80m, exp_samples: [{value: 1}]}]
  - interval: 1m
    input_series: [{series: 'entail_planner_stripes_short{collection="a"}', values: '0x90'}]
    promql_expr_test: [{expr: 'count(ALERTS{alertname="EntailMarginReduced", alertstate="firing"})', eval_time: 80m, exp_samples: []}]
  - interval: 1m
    input_series: [{series: 'entail_planner_sessions', values: '_x60'}]
    promql_expr_test: [{expr: 'count(ALERTS{alertname="EntailNoPlanner", alertstate="firing"})', eval_time: 55m, exp_samples: [{value: 1}]}]
  - interval: 1m
    input_series: [{series: 'entail_planner_sessions', values: '0x60'}]
    promql_expr_test: [{expr: 'count(ALERTS{alertname="EntailNoPlanner", alertstate="firing"})', eval_time: 55m, exp_samples: []}]
  - interval: 1m
    input_series: [{series: 'entail_planner_node_up{node="a"}', values: '0x60'}]
    promql_expr_test: [{expr: 'count(ALERTS{alertname="EntailNodeDown", alertstate="firing"})', eval_time: 55m, exp_samples: [{value: 1}]}]
  - interval: 1m
    input_series: [{series: 'entail_planner_node_up{node="a"}', values: '1x60'}]
    promql_expr_test: [{expr: 'count(ALERTS{alertname="EntailNodeDown", alertstate="firing"})', eval_time: 55m, exp_samples: []}]
  - interval: 1m
    input_series: [{series: 'entail_planner_silence_seconds', values: '200x60'}]
    promql_expr_test: [{expr: 'count(ALERTS{alertname="EntailNodeCutOff", alertstate="firing"})', eval_time: 55m, exp_samples: [{value: 1}]}]
  - interval: 1m
    input_series: [{series: 'entail_planner_silence_seconds', values: '1x60'}]
    promql_expr_test: [{expr: 'count(ALERTS{alertname="EntailNodeCutOff", alertstate="firing"})', eval_time: 55m, exp_samples: []}]
  - interval: 1m
    input_series: [{series: 'entail_planner_key_copies_behind', values: '1x60'}]
    promql_expr_test: [{expr: 'count(ALERTS{alertname="EntailKeyCopyBehind", alertstate="firing"})', eval_time: 55m, exp_samples: [{value: 1}]}]
  - interval: 1m
    input_series: [{series: 'entail_planner_key_copies_behind', values: '0x60'}]
    promql_expr_test: [{expr: 'count(ALERTS{alertname="EntailKeyCopyBehind", alertstate="firing"})', eval_time: 55m, exp_samples: []}]
  - interval: 1m
    input_series: [{series: 'entail_planner_orders_pending', values: '1x90'}]
    promql_expr_test: [{expr: 'count(ALERTS{alertname="EntailRedactionPending", alertstate="firing"})', eval_time: 80m, exp_samples: [{value: 1}]}]
  - interval: 1m
    input_series: [{series: 'entail_planner_orders_pending', values: '0x90'}]
    promql_expr_test: [{expr: 'count(ALERTS{alertname="EntailRedactionPending", alertstate="firing"})', eval_time: 80m, exp_samples: []}]
  - interval: 1m
    input_series: [{series: 'entail_planner_lagging', values: '1x60'}]
    promql_expr_test: [{expr: 'count(ALERTS{alertname="EntailCatalogueLags", alertstate="firing"})', eval_time: 55m, exp_samples: [{value: 1}]}]
  - interval: 1m
    input_series: [{series: 'entail_planner_lagging', values: '0x60'}]
    promql_expr_test: [{expr: 'count(ALERTS{alertname="EntailCatalogueLags", alertstate="firing"})', eval_time: 55m, exp_samples: []}]
  - interval: 1m
    input_series: [{series: 'entail_planner_not_on_tape_records', values: '2x400'}]
    promql_expr_test: [{expr: 'count(ALERTS{alertname="EntailRecordsNotOnTape", alertstate="firing"})', eval_time: 390m, exp_samples: [{value: 1}]}]
  - interval: 1m
    input_series: [{series: 'entail_planner_not_on_tape_records', values: '0x400'}]
    promql_expr_test: [{expr: 'count(ALERTS{alertname="EntailRecordsNotOnTape", alertstate="firing"})', eval_time: 390m, exp_samples: []}]
  - interval: 1m
    input_series: [{series: 'entail_planner_missing_cartridges', values: '1x90'}]
    promql_expr_test: [{expr: 'count(ALERTS{alertname="EntailCartridgeMissing", alertstate="firing"})', eval_time: 80m, exp_samples: [{value: 1}]}]
  - interval: 1m
    input_series: [{series: 'entail_planner_missing_cartridges', values: '0x90'}]
    promql_expr_test: [{expr: 'count(ALERTS{alertname="EntailCartridgeMissing", alertstate="firing"})', eval_time: 80m, exp_samples: []}]
  - interval: 1m
    input_series: [{series: 'entail_planner_pick_list_cartridges', values: '1x60'}]
    promql_expr_test: [{expr: 'count(ALERTS{alertname="EntailPickList", alertstate="firing"})', eval_time: 55m, exp_samples: [{value: 1}]}]
  - interval: 1m
    input_series: [{series: 'entail_planner_pick_list_cartridges', values: '0x60'}]
    promql_expr_test: [{expr: 'count(ALERTS{alertname="EntailPickList", alertstate="firing"})', eval_time: 55m, exp_samples: []}]
  - interval: 1m
    input_series: [{series: 'entail_planner_blank_cartridges', values: '5x90'}]
    promql_expr_test: [{expr: 'count(ALERTS{alertname="EntailFewBlankCartridges", alertstate="firing"})', eval_time: 80m, exp_samples: [{value: 1}]}]
  - interval: 1m
    input_series: [{series: 'entail_planner_blank_cartridges', values: '6x90'}]
    promql_expr_test: [{expr: 'count(ALERTS{alertname="EntailFewBlankCartridges", alertstate="firing"})', eval_time: 80m, exp_samples: []}]
  - interval: 1m
    input_series: [{series: 'entail_planner_oldest_check_timestamp_seconds', values: '-31600000x90'}]
    promql_expr_test: [{expr: 'count(ALERTS{alertname="EntailScrubOverdue", alertstate="firing"})', eval_time: 80m, exp_samples: [{value: 1}]}]
  - interval: 1m
    input_series: [{series: 'entail_planner_oldest_check_timestamp_seconds', values: '-30000000x90'}]
    promql_expr_test: [{expr: 'count(ALERTS{alertname="EntailScrubOverdue", alertstate="firing"})', eval_time: 80m, exp_samples: []}]
  - interval: 1m
    input_series: [{series: 'entail_drive_in_service{drive="a"}', values: '0x60'}]
    promql_expr_test: [{expr: 'count(ALERTS{alertname="EntailDriveOutOfService", alertstate="firing"})', eval_time: 55m, exp_samples: [{value: 1}]}]
  - interval: 1m
    input_series: [{series: 'entail_drive_in_service{drive="a"}', values: '1x60'}]
    promql_expr_test: [{expr: 'count(ALERTS{alertname="EntailDriveOutOfService", alertstate="firing"})', eval_time: 55m, exp_samples: []}]
  - interval: 1m
    input_series: [{series: 'entail_tape_alerts_total{drive="a", flag="a"}', values: '1x60'}]
    promql_expr_test: [{expr: 'count(ALERTS{alertname="EntailTapeAlert", alertstate="firing"})', eval_time: 55m, exp_samples: [{value: 1}]}]
  - interval: 1m
    input_series: [{series: 'entail_tape_alerts_total{drive="a", flag="a"}', values: '0x60'}]
    promql_expr_test: [{expr: 'count(ALERTS{alertname="EntailTapeAlert", alertstate="firing"})', eval_time: 55m, exp_samples: []}]
  - interval: 1m
    input_series: [{series: 'entail_drive_backhitches_total{drive="a"}', values: '0+5x90'}]
    promql_expr_test: [{expr: 'count(ALERTS{alertname="EntailDriveNotStreaming", alertstate="firing"})', eval_time: 55m, exp_samples: [{value: 1}]}]
  - interval: 1m
    input_series: [{series: 'entail_drive_backhitches_total{drive="a"}', values: '7x90'}]
    promql_expr_test: [{expr: 'count(ALERTS{alertname="EntailDriveNotStreaming", alertstate="firing"})', eval_time: 55m, exp_samples: []}]
  - interval: 1m
    input_series: [{series: 'entail_stage_used_bytes', values: '99x400'}, {series: entail_stage_size_bytes, values: 100x400}]
    promql_expr_test: [{expr: 'count(ALERTS{alertname="EntailStageFull", alertstate="firing"})', eval_time: 390m, exp_samples: [{value: 1}]}]
  - interval: 1m
    input_series: [{series: 'entail_stage_used_bytes', values: '50x400'}, {series: entail_stage_size_bytes, values: 100x400}]
    promql_expr_test: [{expr: 'count(ALERTS{alertname="EntailStageFull", alertstate="firing"})', eval_time: 390m, exp_samples: []}]
