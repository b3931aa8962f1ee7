# For Prometheus's rule_files. The master's scrape job must be named nostray-master.
groups:
  - name: nostray
    rules:
      - alert: NostrayMasterDown
        expr: up{job="nostray-master"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The master does not answer. Jobs run on, and none starts.
      - alert: NostrayMasterFrozen
        expr: nostray_master_uptime_seconds == nostray_master_uptime_seconds offset 2m
        labels: {severity: critical}
        annotations:
          summary: The master's event loop stands still. Look at its disk and its log.
      - alert: NostrayMasterHalted
        expr: nostray_master_halted == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The master starts no job. `nostray status` says why.
      - alert: NostrayHostsOut
        expr: nostray_master_hosts{state=~"silent|lost|sick|cleaning"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Hosts are {{ $labels.state }}. `nostray hosts` says which and why."
      - alert: NostrayNothingStarts
        expr: >
          nostray_master_tasks{state="waiting"} > 0
          and on (job, instance) nostray_master_slots{state="used"} == 0
          and on (job, instance) increase(nostray_master_runs_dispatched_total[5m]) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Jobs wait while nothing runs. `qstat -j` says what for.
      - alert: NostrayLongWait
        expr: nostray_master_user_longest_wait_seconds > 3 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "A job of {{ $labels.user }} has waited for over three days. `qstat -j` says what for."
      - alert: NostrayJobsInError
        expr: nostray_master_tasks{state="error"} > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Jobs are in Eqw. `qstat -j` says why, and `qmod -cj` clears it.
      - alert: NostrayExecdFrozen
        expr: nostray_execd_uptime_seconds == nostray_execd_uptime_seconds offset 2m
        labels: {severity: warning}
        annotations:
          summary: "The event loop of the execd at {{ $labels.instance }} stands still."
      - alert: NostrayExecdCutOff
        expr: nostray_execd_connected == 0 unless on () up{job="nostray-master"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach the master. Run `nostray doctor` there."
      - alert: NostrayUnkillableProcess
        expr: nostray_execd_stuck_runs > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "SIGKILL has not ended a process on {{ $labels.instance }}. `nostray ps` shows where it waits."
      - alert: NostrayGpuHeldIdle
        expr: nostray_execd_gpu_use_ratio < 0.01 and nostray_execd_gpu_held == 1
        for: 2h
        labels: {severity: info}
        annotations:
          summary: "Job {{ $labels.job_id }} holds GPU {{ $labels.gpu }} on {{ $labels.instance }}, and does not use it."
